uniform float scenery_brightness;

void main() {
    output_color = vec4(encode_radiance(select_spectrum(surface_albedo) * scenery_brightness), 1.0);
    write_mask(OTHER, 1.0);
}
