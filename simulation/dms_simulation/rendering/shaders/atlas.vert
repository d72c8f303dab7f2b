// Draws the head at its texture coordinates.

out vec3 neutral_position;

void main() {
    neutral_position = position;
    gl_Position = vec4(2.0 * coordinates - 1.0, 0.0, 1.0);
}
