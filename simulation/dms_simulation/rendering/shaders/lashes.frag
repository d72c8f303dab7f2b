uniform float lash_length;
uniform float lash_density;

void main() {
    float is_upper = surface_pattern;
    float remaining = clamp(1.0 - surface_coordinates.y / (lash_length * mix(0.5, 1.0, is_upper)), 0.0, 1.0);
    float strands = 0.25 + 1.5 * sample_noise(vec2(surface_coordinates.x * 38.0, 0.5)).r;
    float opacity = min(lash_density * mix(0.2, 0.8, is_upper) * remaining * strands, 0.95);
    vec3 albedo = select_spectrum(vec4(0.015, 0.012, 0.01, 0.05));
    output_color = vec4(encode_radiance(albedo * (ambient_light + 0.5 * key_color)), 1.0) * opacity;
    write_mask(0.0, opacity);
}
