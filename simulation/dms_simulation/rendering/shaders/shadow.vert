// Depth from the key light, in an orthographic projection.

void main() {
    gl_Position = vec4(2.0 * (vehicle_to_shadow * vec4(compute_vehicle_position(), 1.0)).xyz - 1.0, 1.0);
}
