uniform float curliness;

void main() {
    vec2 strand = surface_coordinates;
    vec4 locks = sample_noise(strand * mix(vec2(0.17, 0.014), vec2(0.16), curliness));
    vec4 strands = sample_noise(vec2(strand.x + 5.0 * locks.b, strand.y) * mix(vec2(0.9, 0.02), vec2(0.55), curliness));
#if HAIR_TIPS
    // surface_pattern is the length that remains. `discard` disables early depth tests, so only the tips use it.
    float tip_noise = locks.g + strands.g;
    if (surface_pattern < mix(9.0, 3.5, curliness) * (min(tip_noise * tip_noise, 2.9) - 0.4)) discard;
#endif
    float brightness = (0.45 + 1.1 * locks.r) * (0.55 + 0.9 * strands.r);
    write_surface(select_spectrum(surface_albedo) * brightness, brightness * brightness, OTHER);
}
