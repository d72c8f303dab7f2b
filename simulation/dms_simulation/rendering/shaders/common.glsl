// Declarations shared by every shader. Lengths are in millimetres, and positions in vehicle axes.

uniform vec3 camera_position;
uniform float is_infrared;
uniform vec3 key_position;
uniform vec3 key_color;
uniform vec3 fill_direction;
uniform vec3 fill_color;
uniform vec3 sky_color;
uniform vec3 ground_color;
uniform vec3 shadow_band;
uniform sampler2DShadow shadow_map;
uniform sampler2D noise_texture;

// smoothstep that also allows start > end, which GLSL leaves undefined.
float smooth_step(float start, float end, float value) { return smoothstep(0.0, 1.0, (value - start) / (end - start)); }

vec3 select_spectrum(vec4 albedo) { return mix(albedo.rgb, albedo.aaa, is_infrared); }

vec3 compute_ambient_light(vec3 normal) {
    float facing_fill = 0.5 + 0.5 * dot(normal, fill_direction);
    return mix(sky_color, ground_color, 0.5 + 0.5 * normal.y) + fill_color * facing_fill * facing_fill;
}

// Fraction of the key light that passes the cab's pillar or roof, at shadow map coordinates.
float compute_band_visibility(vec2 shadow_uv) {
    float distance_mm = dot((shadow_uv - 0.5) * SHADOW_EXTENT_MM, vec2(sin(shadow_band.x), -cos(shadow_band.x)));
    float inside_mm = min(distance_mm + shadow_band.y, shadow_band.z - distance_mm - shadow_band.y);
    return clamp(0.5 - inside_mm / 7.0, 0.0, 1.0);
}

// Gamma 2, with a soft knee towards saturation.
vec3 encode_radiance(vec3 radiance) { return sqrt(radiance / (0.85 + 0.25 * radiance)); }
