// Vertex inputs, in the column order of meshes.py, and their transform to vehicle axes.

layout(location = 0) in vec3 position;
layout(location = 1) in vec3 normal;
layout(location = 2) in vec4 albedo;
layout(location = 3) in vec2 coordinates;
layout(location = 4) in vec4 properties;  // head weight, ambient visibility, gloss, pattern

uniform mat4 model_to_vehicle;
uniform vec4 neck_rotation;  // axis, and angle in radians
uniform mat4 vehicle_to_shadow;

vec3 rotate_neck(vec3 vector) {
    float angle = neck_rotation.w * properties.x;
    vec3 axis = neck_rotation.xyz;
    return mix(axis * dot(axis, vector), vector, cos(angle)) + cross(axis, vector) * sin(angle);
}

vec3 compute_vehicle_position() {
    return (model_to_vehicle * vec4(NECK_PIVOT_MM + rotate_neck(position - NECK_PIVOT_MM), 1.0)).xyz;
}
