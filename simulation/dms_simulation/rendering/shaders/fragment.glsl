// Outputs and shading shared by the fragment shaders. Colours have premultiplied alpha.

layout(location = 0) out vec4 output_color;
#if WRITE_MASK
layout(location = 1) out vec4 output_mask;
#endif

// Red is the region. Green and blue start at 1, and are multiplied by what the translucent layers let through.
void write_mask(float region, float opacity) {
#if WRITE_MASK
    output_mask = vec4(region / 255.0, vec2(step(0.5, region)), opacity);
#endif
}

float compute_key_visibility() {
#if HARD_SHADOWS
    return textureLod(shadow_map, shadow_coordinates, 0.0) * compute_band_visibility(shadow_coordinates.xy);
#else
    return 1.0;
#endif
}

void write_surface(vec3 albedo, float specular_scale, float region) {
    vec2 key = key_light * compute_key_visibility();
    output_color = vec4(encode_radiance(albedo * (ambient_light + key_color * key.x)
        + key_color * key.y * specular_scale), 1.0);
    write_mask(region, 1.0);
}

// Four independent noise values from 0 to 1, with features one unit across.
vec4 sample_noise(vec2 coordinates) { return textureLod(noise_texture, coordinates / NOISE_SIZE, 0.0); }
