// Projection through the lens, and lighting. Triangles are a few pixels wide, so lighting each vertex is enough,
// and costs a software rasteriser much less than lighting each fragment.

uniform mat4 vehicle_to_camera;
uniform vec4 projection;  // scale and offset from rays at z = 1 to normalised device coordinates
uniform vec4 radial_numerator;
uniform vec3 radial_denominator;
uniform vec2 tangential;
uniform float is_fisheye;
uniform float max_ray_radius;
uniform float shadow_softness;
uniform float gloss_scale;
uniform float depth_offset;  // along the line of sight, so it changes only the depth test

const float NEAR_MM = 40.0;
const float FAR_MM = 20000.0;

// OpenCV's lens models. Past max_ray_radius the scale is constant, so that clipping still works.
vec2 distort(vec3 point) {
    float lateral = max(length(point.xy), 1e-6);
    float radius = min(lateral / max(point.z, 1e-6), max_ray_radius);
    float argument = mix(radius, atan(radius), is_fisheye);
    float square = argument * argument;
    vec4 powers = vec4(square, square * square, square * square * square, square * square * square * square);
    float scale = argument / radius * (1.0 + dot(radial_numerator, powers))
        / (1.0 + dot(radial_denominator, powers.xyz));
    vec2 ray = point.xy * (radius / lateral);
    vec2 decentering = 2.0 * ray.x * ray.y * tangential + tangential.yx * (radius * radius + 2.0 * ray * ray);
    return point.xy * scale + decentering * point.z;
}

float compute_soft_shadow(vec3 center) {
    vec3 step_size = vec3(shadow_softness / SHADOW_EXTENT_MM, 0.4 * shadow_softness / SHADOW_EXTENT_MM, 0.0);
    return 0.25 * (textureLod(shadow_map, center + step_size, 0.0) + textureLod(shadow_map, center - step_size, 0.0)
        + textureLod(shadow_map, center + step_size.yxz * vec3(-1, 1, 0), 0.0)
        + textureLod(shadow_map, center + step_size.yxz * vec3(1, -1, 0), 0.0));
}

void main() {
    vec3 point = compute_vehicle_position();
    vec3 in_camera = (vehicle_to_camera * vec4(point, 1.0)).xyz;
    in_camera += depth_offset * normalize(in_camera);
    float depth = (in_camera.z * (FAR_MM + NEAR_MM) - 2.0 * FAR_MM * NEAR_MM) / (FAR_MM - NEAR_MM);
    gl_Position = vec4(distort(in_camera) * projection.xy + projection.zw * in_camera.z, depth, in_camera.z);

    vec3 unit_normal = mat3(model_to_vehicle) * rotate_neck(normal);
    vec3 to_camera = normalize(camera_position - point);
    vec3 to_key = key_position - point;
    float falloff = min(dot(key_position, key_position) / dot(to_key, to_key), 3.0);
    to_key = normalize(to_key);
    shadow_coordinates = (vehicle_to_shadow * vec4(point + unit_normal * (1.8 + 0.8 * shadow_softness)
        + (HARD_SHADOWS == 1 ? 2.5 : 7.0) * to_key, 1.0)).xyz;

    // Wrapped diffuse light stands for scattering under the skin and for the size of a window.
    float wrap = 0.08 + 0.025 * shadow_softness;
    float facing = dot(unit_normal, to_key);
    float diffuse = max(facing + wrap, 0.0) / (1.0 + wrap);
    float highlight = pow(max(dot(unit_normal, normalize(to_key + to_camera)), 1e-4), 12.0);
    float specular = properties.z * gloss_scale * (0.035 * highlight + 0.09 * pow(highlight, 4.0))
        * clamp(4.0 * facing, 0.0, 1.0);
    key_light = vec2(diffuse, specular) * falloff * mix(properties.y, 1.0, 0.55);
#if !HARD_SHADOWS
    key_light *= compute_soft_shadow(shadow_coordinates);
#endif
    ambient_light = compute_ambient_light(unit_normal) * properties.y;
    surface_albedo = albedo;
    surface_coordinates = coordinates;
    surface_pattern = properties.w;
    model_position = position;
    vehicle_position = point;
    vehicle_normal = unit_normal;
}
