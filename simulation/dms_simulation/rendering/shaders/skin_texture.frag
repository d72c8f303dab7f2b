// Paints one person's skin, lips, brows, beard and scalp. Positions are the neutral face's, in head axes and mm.

uniform sampler2D position_map;
uniform sampler2D hairline_map;
uniform vec3 noise_offset;
uniform vec4 skin_albedo;
uniform vec4 lip_albedo;
uniform vec4 hair_albedo;
uniform float age;
uniform float freckles;
uniform float eye_makeup;
uniform float eyelid_crease;
uniform float brow_half_width;
uniform float brow_density;
uniform vec3 beard_density;  // upper lip, chin, cheeks
uniform float scalp_density;

out vec4 output_color;

vec4 sample_noise(vec3 point, vec2 feature_size) {
    vec2 projected = vec2(point.x + 0.8 * sign(point.x) * max(point.z + 10.0, 0.0) * min(abs(point.x) / 40.0, 1.0),
        point.y + 0.5 * point.z * clamp((point.y - 20.0) / 100.0, -1.0, 1.0));
    return textureLod(noise_texture, (projected + noise_offset.xy) / feature_size / NOISE_SIZE, 0.0) - 0.5;
}

float compute_blob(vec2 offset, vec2 size) { return exp(-dot(offset / size, offset / size)); }

float compute_line(float offset, float width) { return max(1.0 - abs(offset) / width, 0.0); }

void main() {
    vec3 point = texelFetch(position_map, ivec2(gl_FragCoord.xy), 0).xyz;
    float x = abs(point.x);
    float y = point.y;
    float is_front = smooth_step(25.0, 5.0, point.z);
    vec4 coarse = sample_noise(point, vec2(19.0));
    vec4 medium = sample_noise(point, vec2(4.5));
    vec4 fine = sample_noise(point, vec2(1.1));
    vec4 strands = sample_noise(point + vec3(2.0 * medium.a, 0, 0), vec2(0.8, 3.5));

    vec4 albedo = skin_albedo * (1.0 + vec4(1, 1, 1, 0.4)
        * ((0.16 + 0.14 * age) * coarse.r + (0.08 + 0.14 * age) * medium.r) + 0.13 * fine.r);
    float redness = compute_blob(vec2(x - 42.0, y - 34.0), vec2(22.0)) + compute_blob(vec2(x, y - 34.0), vec2(15.0))
        + smooth_step(74.0, 84.0, x);
    albedo.gb *= 1.0 - 0.2 * noise_offset.z * redness - 0.12 * coarse.g;
    float spots = freckles * smooth_step(0.15, 0.35, fine.g + 0.5 * medium.g)
        * compute_blob(vec2(x, y - 20.0), vec2(60.0, 40.0));
    albedo.rgb *= 1.0 - 0.35 * spots - 0.5 * smooth_step(0.8, 0.88, medium.b + coarse.b);

    // Around the eyes: darker skin, the crease, the lash line and make-up.
    float across = x - 31.5;
    float above_lashes = -y - 3.6 + 0.034 * across * across;
    float in_eye_width = smooth_step(18.0, 12.0, abs(across)) * is_front;
    float orbit = compute_blob(vec2(across + 3.0, y - 2.0), vec2(19.0, 13.0)) * is_front;
    albedo *= 1.0 - vec4(0.9, 1, 0.95, 0.55) * orbit * (0.12 + 0.25 * noise_offset.z * noise_offset.z + 0.12 * age);
    albedo *= 1.0 - 0.35 * eyelid_crease * compute_line(above_lashes - 3.8, 1.1) * in_eye_width;
    albedo *= 1.0 - (0.5 + 0.4 * eye_makeup) * compute_line(above_lashes, 1.3 + eye_makeup)
        * smooth_step(15.5, 12.0, abs(across - 1.0)) * is_front;
    albedo *= 1.0 - (0.12 + 0.6 * eye_makeup) * compute_line(y - 6.2 + 0.022 * across * across, 1.2)
        * smooth_step(14.0, 10.0, abs(across)) * is_front;
    albedo.rgb *= 1.0 - 0.5 * eye_makeup * compute_line(above_lashes - 2.0, 7.0) * in_eye_width;

    // Wrinkles: the forehead, under and beside the eyes, and from the nose to the mouth.
    float wrinkles = pow(0.501 + 0.5 * sin(0.62 * y + 0.002 * x * x + 3.0 * coarse.a), 6.0)
        * compute_blob(vec2(x, y + 48.0), vec2(45.0, 15.0));
    wrinkles += compute_line(y - 15.0 + 0.025 * across * across, 1.8) * in_eye_width;
    wrinkles += 0.8 * pow(0.501 + 0.5 * sin(16.0 * atan(y, x - 38.0)), 3.0)
        * compute_blob(vec2(x - 54.0, y - 2.0), vec2(6.0, 9.0));
    wrinkles += 1.2 * compute_line(x - 20.0 - 15.0 * sqrt(max(y - 38.0, 0.0) / 38.0), 2.6)
        * compute_line(y - 57.0, 24.0);
    albedo *= 1.0 - 0.38 * age * wrinkles * is_front;
    albedo *= 1.0 - 0.75 * compute_blob(vec2(x - 9.0, y - 40.0), vec2(4.5, 4.0)) * smooth_step(-39.0, -33.0, point.z)
        * is_front;

    // The lips' borders pass through landmarks 48 to 59.
    float lip_x = x / 25.3;
    float lip_top = 60.3 + 10.9 * pow(lip_x, 3.0) + 0.9 * compute_line(x, 5.0);
    float lip_bottom = 79.8 - 8.6 * pow(lip_x, 2.6);
    float lips = smooth_step(-0.9, 0.9, min(y - lip_top, lip_bottom - y)) * is_front;
    albedo = mix(albedo, lip_albedo * (1.0 + 0.3 * strands.g) * (1.0 - 0.45 * compute_line(y - 69.7, 1.8)), lips);

    // The brows follow landmarks 17 to 26.
    float brow_x = x - 33.0;
    float brow_offset = y + 25.3 - (brow_x < 0.0 ? 0.0075 : 0.0155) * brow_x * brow_x;
    float brow_width = brow_half_width * mix(1.15, 0.45, smooth_step(28.0, 60.0, x));
    float brow_strands = sample_noise(vec3(point.x, y + 0.45 * x * smooth_step(55.0, 15.0, x), 0.0), vec2(3.5, 0.7)).r;
    float brows = smooth_step(1.6, -1.2, abs(brow_offset) - brow_width + 2.0 * brow_strands)
        * smooth_step(7.0, 15.0, x) * smooth_step(61.0, 54.0, x) * is_front;
    vec4 facial_hair = min(hair_albedo, 0.6 * hair_albedo + 0.02);
    albedo = mix(albedo, min(facial_hair, 0.35 * skin_albedo),
        clamp(brows * brow_density * (0.85 + 0.9 * brow_strands), 0.0, 0.95));

    float ragged = 6.0 * medium.g + 5.0 * strands.b;
    float moustache = smooth_step(-1.5, 2.0, y - 50.5 - 0.012 * x * x + 0.3 * ragged)
        * smooth_step(32.0, 27.0, x + 0.4 * ragged) * smooth_step(75.0, 68.0, y) * is_front;
    float above_neck = smooth_step(158.0, 135.0, y + 0.75 * point.z + 0.25 * x + ragged)
        * smooth_step(52.0, 40.0, point.z);
    float chin = smooth_step(34.0, 26.0, x + ragged)
        * smooth_step(-2.0, 5.0, y - 86.0 + 18.0 * smooth_step(16.0, 28.0, x) + 6.0 * compute_line(x, 8.0));
    float cheeks = smooth_step(-6.0, 8.0, y - mix(64.0, 12.0, pow(smooth_step(20.0, 78.0, x), 1.6)) + ragged)
        * smooth_step(22.0, 32.0, x);
    float beard = max(moustache * beard_density.x, above_neck * max(chin * beard_density.y, cheeks * beard_density.z));
    beard *= smooth_step(0.5, -1.5, min(y - lip_top, lip_bottom - y));
    albedo = mix(albedo, facial_hair * (1.0 + 1.4 * strands.r),
        clamp(beard * (1.0 + 1.1 * mix(fine.b, strands.a, beard)), 0.0, 0.97));

    float azimuth = atan(x, SKULL_CENTER_MM.z - point.z) / 3.14159265;
    float hairline = textureLod(hairline_map, vec2(azimuth, 0.5), 0.0).r;
    float is_ear = smooth_step(75.0, 78.0, x) * step(-9.0, y) * step(44.0, point.z);
    float scalp = smooth_step(-3.0, 6.0, hairline - y + ragged) * (1.0 - is_ear) * scalp_density;
    albedo = mix(albedo, hair_albedo * (0.8 + 1.2 * strands.r), clamp(scalp * (1.0 + 0.6 * fine.a), 0.0, 1.0));

    output_color = sqrt(max(albedo, 0.0));
}
