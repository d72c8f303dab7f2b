"""The parametric head: its file, its topology, and the deformation of its face and eyes."""
