// The outputs of surface.vert. VARYING is `out` there, and `in` in the fragment shaders.

VARYING vec3 ambient_light;
VARYING vec2 key_light;  // diffuse and specular factors of key_color
VARYING vec4 surface_albedo;
VARYING vec2 surface_coordinates;
VARYING float surface_pattern;
VARYING vec3 shadow_coordinates;
VARYING vec3 model_position;
VARYING vec3 vehicle_position;
VARYING vec3 vehicle_normal;
