uniform float is_mouth;

void main() {
    float pattern = sample_noise(surface_coordinates * vec2(0.16, 0.09)).r - 0.5;
    write_surface(select_spectrum(surface_albedo) * (1.0 + surface_pattern * pattern), 1.0,
        mix(OTHER, MOUTH, is_mouth));
}
