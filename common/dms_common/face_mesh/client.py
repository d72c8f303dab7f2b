"""The client of the Face Mesh worker process, for still images."""

from pathlib import Path

import numpy as np

from dms_common.face_mesh import worker
from dms_common.face_mesh.environment import ensure_mediapipe_python
from dms_common.worker_process import WorkerProcess
from edge.array_types import Floats, Image
from edge.fileio.images import to_bgr

# Symmetric pairs of vertices: the outer eye corners, the mouth corners and the sides of the face.
_LEFT_VERTEX_INDICES = [33, 61, 234]
_RIGHT_VERTEX_INDICES = [263, 291, 454]
# These two vertices are vertically aligned in MediaPipe's canonical face model.
_FOREHEAD_VERTEX_INDEX = 10
_CHIN_VERTEX_INDEX = 152

_MESH_BYTES = worker.VERTEX_COUNT * 3 * np.dtype(np.float32).itemsize


class FaceMeshClient(WorkerProcess):
    def __init__(self, max_face_count: int, python_path: Path | None = None) -> None:
        """Start the worker with the interpreter at `python_path`. Without one, install MediaPipe on first use."""
        command = [str(python_path or ensure_mediapipe_python()), worker.__file__, str(max_face_count)]
        super().__init__("MediaPipe", command)

    def find_meshes(self, image: Image) -> Floats:
        """Return the meshes in `image`, with shape (faces, 468, 3), in pixels. z points away from the camera."""
        response = self.send_request(worker.REQUEST_HEADER.pack(*image.shape[:2]) + to_bgr(image).tobytes())
        if not (header := response.read(worker.RESPONSE_HEADER.size)):
            raise self.kill_and_build_error()
        (face_count,) = worker.RESPONSE_HEADER.unpack(header)
        payload = response.read(face_count * _MESH_BYTES)
        return np.frombuffer(payload, np.float32).reshape(face_count, worker.VERTEX_COUNT, 3).astype(float)


def compute_head_axes(mesh: Floats) -> list[float]:
    """Return the x and y axes of the head in `mesh`, concatenated as a 6D rotation representation."""
    x_axis = (mesh[_RIGHT_VERTEX_INDICES] - mesh[_LEFT_VERTEX_INDICES]).sum(axis=0)
    y_axis = mesh[_CHIN_VERTEX_INDEX] - mesh[_FOREHEAD_VERTEX_INDEX]
    return [*x_axis, *y_axis]
