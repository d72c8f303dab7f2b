"""The Face Mesh worker: it reads BGR images from standard input and writes their 3D meshes, in pixels.

MediaPipe's interpreter runs this file as a script. This project is not installed there, and this directory comes first
on `sys.path`, so no module in it may have the name of a standard library module.
"""

import os
import struct
import sys

import numpy as np

REQUEST_HEADER = struct.Struct("<II")
"""The image's height and width. Its uint8 pixels follow."""
RESPONSE_HEADER = struct.Struct("<I")
"""The number of faces. Their float32 vertices follow."""
VERTEX_COUNT = 468


def serve_requests(max_face_count: int) -> None:
    # Libraries print to standard output, so responses use a duplicate of it, and it is redirected to standard error.
    response_stream = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    import mediapipe

    face_mesh = mediapipe.solutions.face_mesh.FaceMesh(static_image_mode=True, max_num_faces=max_face_count)
    while header := sys.stdin.buffer.read(REQUEST_HEADER.size):
        height, width = REQUEST_HEADER.unpack(header)
        bgr = np.frombuffer(sys.stdin.buffer.read(3 * height * width), np.uint8).reshape(height, width, 3)
        faces = face_mesh.process(np.ascontiguousarray(bgr[..., ::-1])).multi_face_landmarks or []
        meshes = [
            [(vertex.x * width - 0.5, vertex.y * height - 0.5, vertex.z * width) for vertex in face.landmark]
            for face in faces
        ]
        response_stream.write(RESPONSE_HEADER.pack(len(meshes)) + np.array(meshes, np.float32).tobytes())
        response_stream.flush()


if __name__ == "__main__":
    serve_requests(int(sys.argv[1]))
