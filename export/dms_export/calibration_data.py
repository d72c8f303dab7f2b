"""Network inputs and reference faces, extracted from the user's images with the device's own cropping code."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from dms_export.image_sampling import sample_images
from edge.array_types import Floats, Image
from edge.autotune.input_recorder import InputRecorder, RecordedInputs
from edge.bundle.manifest import Bundle, load_bundle
from edge.bundle.sessions import SessionFactory
from edge.errors import DmsError
from edge.geometry import rotation
from edge.geometry.camera import Camera
from edge.geometry.crop import Crop
from edge.perception.face_finder import FaceFinder

_MIN_FACE_COUNT = 16
_MAX_REFERENCE_FACE_COUNT = 24
# This rotation is large enough to reveal the signs of yaw and pitch, and small enough for a frontal-face model.
_PREFERRED_OFF_AXIS_DEG = 25.0
_SPLIT_BLOCK_COUNT = 8


class ReferenceFace(NamedTuple):
    """A face as measured by the bundled face network. The convention check uses it as ground truth."""

    image: Image
    box: Crop
    points_px: Floats
    view_rotation: Floats

    @property
    def off_axis_deg(self) -> float:
        return rotation.compute_off_axis_deg(self.view_rotation)


class CropSplit(NamedTuple):
    """One network's inputs, divided into those that calibrate its variants and those that measure their drift."""

    calibration: list[Image]
    held_out: list[Image]


@dataclass
class CalibrationData:
    image_count: int = 0
    reference_faces: list[ReferenceFace] = field(default_factory=list)
    """The faces that are most suitable for the convention check, best first."""
    recorded_inputs: list[RecordedInputs] = field(default_factory=list)
    """The networks' inputs for each image in which the new bundle found a face."""

    def split_crops(self, role: str) -> CropSplit:
        """Split the inputs of the `role` network in half.

        The halves take alternate blocks of consecutive images, because adjacent video frames are nearly identical.
        """
        face_count = len(self.recorded_inputs)
        if face_count < _MIN_FACE_COUNT:
            raise DmsError(
                f"the new networks find a face in only {face_count} of the {self.image_count} images; expected at "
                f"least {_MIN_FACE_COUNT}, which the bundled networks do find. Check that their training finished."
            )
        split = CropSplit(calibration=[], held_out=[])
        for index, inputs in enumerate(self.recorded_inputs):
            block_index = index * _SPLIT_BLOCK_COUNT // face_count
            crops = split.held_out if block_index % 2 else split.calibration
            crops.extend(inputs[role])
        return split


def read_calibration_data(image_paths: Sequence[Path], bundle: Bundle) -> CalibrationData:
    """Sample `image_paths`, and record the inputs that the networks of `bundle` receive for each image."""
    data = CalibrationData()
    recorder = InputRecorder(bundle)
    reference_finder = FaceFinder(load_bundle(), SessionFactory().open)
    face_count = 0
    for image in sample_images(image_paths):
        data.image_count += 1
        if inputs := recorder.record_inputs(image):
            data.recorded_inputs.append(inputs)
        camera = Camera.from_default_fov(image.shape[1], image.shape[0])
        if measurement := reference_finder.find_primary_face(image, camera):
            face_count += 1
            prediction = measurement.prediction
            box = reference_finder.get_face_box(prediction)
            data.reference_faces.append(ReferenceFace(image, box, prediction.points_px, prediction.view_rotation))
            data.reference_faces.sort(key=lambda face: abs(face.off_axis_deg - _PREFERRED_OFF_AXIS_DEG))
            del data.reference_faces[_MAX_REFERENCE_FACE_COUNT:]
    if face_count < _MIN_FACE_COUNT:
        raise DmsError(
            f"only {face_count} of the {data.image_count} images from {', '.join(map(str, image_paths))} contain a "
            f"face; expected at least {_MIN_FACE_COUNT}. Add more with --images, preferably several hundred."
        )
    return data
