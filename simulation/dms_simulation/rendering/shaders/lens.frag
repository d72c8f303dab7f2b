// A spectacle lens: its tint, the reflection of the windows, and the glare of the key light. It does not refract.

uniform vec2 transmittance;  // visible and infrared
uniform vec3 reflectance;
uniform float glare_radius_rad;
uniform float scenery_brightness;

void main() {
    vec3 view = normalize(vehicle_position - camera_position);
    vec3 unit_normal = normalize(vehicle_normal);
    vec3 reflected = reflect(view, unit_normal);
    float fresnel = 1.0 + 6.0 * pow(1.0 - min(abs(dot(view, unit_normal)), 0.999), 4.0);
    float window = smooth_step(0.2, 0.1, reflected.y) * smooth_step(-0.6, -0.5, reflected.y)
        * smooth_step(0.4, 0.2, reflected.z);
    window *= smooth_step(0.25, 0.7, sample_noise(reflected.xy * vec2(5.0, 8.0) + 20.0).r);
    float glare_distance = distance(reflected, normalize(key_position - vehicle_position)) / glare_radius_rad;
    float glare = 70.0 * exp(-2.0 * glare_distance * glare_distance) + 1.0 / (1.0 + glare_distance * glare_distance);
    vec3 tint = select_spectrum(vec4(reflectance, reflectance.g));
    vec3 reflection = tint * fresnel * (window * scenery_brightness + key_color * glare * compute_key_visibility());

    // Light crosses the lens twice, and the framebuffer has gamma 2: it is scaled by the transmittance once.
    float transmitted = mix(transmittance.x, transmittance.y, is_infrared);
    // The reflection is added as it would be to a face of typical radiance behind the lens.
    vec3 behind = 0.2 * transmitted * transmitted * (compute_ambient_light(unit_normal) + 0.5 * key_color);
    vec3 added = min(encode_radiance(behind + reflection), 1.0) - encode_radiance(behind);
    float veil = clamp(reflection.g / (behind.g + reflection.g + 1e-5), 0.0, 1.0);
    output_color = vec4(max(added, 0.0), 1.0 - transmitted * (1.0 - 0.7 * veil * veil));
    output_color.rgb += 0.7 * veil * veil * encode_radiance(behind);
    write_mask(0.0, 1.0 - smooth_step(0.1, 0.45, transmitted) * smooth_step(0.95, 0.55, veil));
}
