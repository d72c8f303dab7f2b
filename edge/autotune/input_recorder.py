"""Records the input tensors that each network receives for an image, to calibrate and validate variants."""

from collections import defaultdict

from edge.array_types import Image
from edge.backends.base import Session, Tensors
from edge.bundle.manifest import Bundle, Model, NetworkEntry
from edge.bundle.sessions import SessionFactory
from edge.geometry.camera import Camera
from edge.perception.face_finder import FaceFinder

RecordedInputs = dict[str, list[Image]]  # keyed by role


class InputRecorder:
    def __init__(self, bundle: Bundle) -> None:
        self._inputs: RecordedInputs = defaultdict(list)
        self._sessions = SessionFactory()
        self._finder = FaceFinder(bundle, self._open_recording_session)

    def record_inputs(self, image: Image) -> RecordedInputs:
        """Return the inputs of each network for `image`, or an empty dictionary if it contains no face."""
        self._inputs.clear()
        camera = Camera.from_default_fov(image.shape[1], image.shape[0])
        if (measurement := self._finder.find_primary_face(image, camera)) is None:
            return {}
        if self._finder.embedder:
            self._finder.embedder.compute_embedding(image, self._finder.get_face_box(measurement.prediction))
        # Also record a crop that misses the face, because a variant must still reject such crops.
        self._finder.track_face(image, camera, measurement.prediction.next_crop.make_subcrop(0.9, 0.2, 1))
        return dict(self._inputs)

    def _open_recording_session(self, model: Model[NetworkEntry]) -> Session:
        return _RecordingSession(self._sessions.open(model), self._inputs, model.role)


class _RecordingSession:
    def __init__(self, session: Session, recorded_inputs: RecordedInputs, role: str) -> None:
        self.inputs = session.inputs
        self.outputs = session.outputs
        self._session = session
        self._recorded_inputs = recorded_inputs
        self._role = role

    def run(self, inputs: Tensors) -> Tensors:
        self._recorded_inputs[self._role] += inputs.values()
        return self._session.run(inputs)
