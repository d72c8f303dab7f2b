// Ray-traces the eye of head/eyes.py. The mesh only supplies the fragments between the eyelids.

uniform float eye_index;
uniform vec3 eye_center;
uniform vec3 optical_axis;
uniform vec4 iris_albedo;
uniform float sclera_brightness;
uniform float limbus_radius;
uniform vec4 upper_eyelid;  // in head axes: the centre's x and y, the half width, and the corners' y
uniform float pupil_radius;
uniform float pupil_glow;
uniform float shadow_softness;

void main() {
    vec3 view = normalize(vehicle_position - camera_position);
    vec3 to_key = normalize(key_position - vehicle_position);

    vec3 from_cornea = vehicle_position - eye_center - CORNEA_CENTER_MM * optical_axis;
    vec3 closest = from_cornea - view * dot(from_cornea, view);
    float discriminant = CORNEA_RADIUS_MM * CORNEA_RADIUS_MM - dot(closest, closest);
    vec3 hit = closest - view * sqrt(max(discriminant, 0.0));
    vec3 cornea_normal = normalize(hit);
    float hit_height = dot(hit, optical_axis);
    float hit_radius = length(hit - hit_height * optical_axis);
    float on_cornea = step(0.0, discriminant) * step(0.0, hit_height)
        * smooth_step(limbus_radius + 0.35, limbus_radius - 0.35, hit_radius);

    vec3 refracted = refract(view, cornea_normal, 1.0 / CORNEA_REFRACTIVE_INDEX);
    float iris_height = IRIS_PLANE_MM - CORNEA_CENTER_MM;
    vec3 on_iris = hit + refracted * (iris_height - hit_height) / min(dot(refracted, optical_axis), -1e-3)
        - iris_height * optical_axis;
    float iris_radius = length(on_iris);
    float in_pupil = smooth_step(pupil_radius + 0.2, pupil_radius - 0.2, iris_radius);
    vec4 fibers = sample_noise(on_iris.xy / max(iris_radius, 0.1) * 7.0 + 0.25 * iris_radius + 30.0 * eye_index);
    vec3 iris = select_spectrum(iris_albedo) * (0.65 + 0.7 * fibers.r)
        * (1.0 - 0.55 * smooth_step(limbus_radius - 1.6, limbus_radius, iris_radius));
    iris = mix(iris, vec3(0.004 + pupil_glow), in_pupil);

    float across = (model_position.x - upper_eyelid.x) / upper_eyelid.z;
    float toward_corner = min(across * across, 1.0);
    vec3 sclera = select_spectrum(mix(vec4(0.74, 0.69, 0.64, 0.66), vec4(0.62, 0.42, 0.37, 0.58), toward_corner))
        * mix(sclera_brightness, 0.62 + 0.35 * sclera_brightness, is_infrared);
    float below_eyelid_mm = model_position.y - mix(upper_eyelid.y, upper_eyelid.w, toward_corner);
    float shade = (0.3 + 0.7 * smooth_step(-0.5, 3.5, below_eyelid_mm)) * (1.0 - 0.35 * toward_corner);

    vec3 sclera_normal = normalize(vehicle_position - eye_center + 4.0 * optical_axis);
    vec3 diffuse_normal = normalize(mix(sclera_normal, optical_axis, 0.8 * on_cornea));
    // surface.vert's soft shadow is part of key_light, and this mesh's normals face the light.
    float key_visibility = compute_key_visibility() * smooth_step(0.0, 0.3, key_light.x);
    vec3 light = 0.7 * compute_ambient_light(diffuse_normal)
        + key_color * key_visibility * (0.1 + 0.75 * max(dot(diffuse_normal, to_key), 0.0));
    vec3 radiance = mix(sclera, iris, on_cornea) * light * shade;

    vec3 reflected = reflect(view, cornea_normal);
    float glint_radius = 0.16 + 0.012 * shadow_softness;
    float glint = smooth_step(glint_radius, 0.5 * glint_radius, distance(reflected, to_key));
    float window = smooth_step(0.75, 0.9, dot(reflected, fill_direction));
    radiance += on_cornea * shade * (key_color * key_visibility * glint * 5.0 / (1.0 + shadow_softness)
        + 0.06 * window * fill_color);

    output_color = vec4(encode_radiance(radiance), 1.0);
    write_mask(eye_index + (on_cornea < 0.5 ? LEFT_SCLERA : in_pupil < 0.5 ? LEFT_IRIS : LEFT_PUPIL), 1.0);
}
