in vec3 neutral_position;
out vec4 output_color;

void main() { output_color = vec4(neutral_position, 1.0); }
