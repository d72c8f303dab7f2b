"""From meshes to images: the OpenGL renderer and the image sensor model."""
