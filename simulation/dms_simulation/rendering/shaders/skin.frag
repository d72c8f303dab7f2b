uniform sampler2D skin_texture;

void main() {
    vec4 texel = textureLod(skin_texture, surface_coordinates, 0.0);
    vec4 albedo = texel * texel;
    vec4 fields = surface_albedo;  // positive in each eye's and the mouth's ellipse; then the head weight
    float region = fields.x > 0.0 ? LEFT_EYELIDS : fields.y > 0.0 ? RIGHT_EYELIDS : fields.z > 0.0 ? MOUTH
        : fields.w > 0.999 ? HEAD : NECK;
    // Hair and pores are dark in the infrared whatever the skin tone, and reflect less.
    write_surface(select_spectrum(albedo), min(5.0 * albedo.a * albedo.a, 1.6), region);
}
