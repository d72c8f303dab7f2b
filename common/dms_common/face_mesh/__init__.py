"""MediaPipe Face Mesh, run as a subprocess in a virtual environment of its own."""
