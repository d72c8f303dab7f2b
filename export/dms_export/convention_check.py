"""The convention check: on rotated and mirrored real faces, a network's outputs must match its declared conventions."""

from collections.abc import Sequence

from dms_export.calibration_data import ReferenceFace
from dms_export.convention_search import ConventionSearch
from dms_export.conventions import to_option_name
from dms_export.external_model import ExternalModel
from dms_export.reference_views import (
    compute_error_ratio,
    describe_error,
    describe_invalid_gain,
    extract_inputs,
    make_reference_views,
)
from edge.autotune.drift import compute_outputs
from edge.backends.onnx_runtime import OnnxRuntimeSession
from edge.bundle.writer import NewNetwork
from edge.errors import DmsError
from edge.perception.external_networks import ROTATION_DECODERS
from edge.perception.face_network import POINTS_OUTPUT

# The signs of yaw and pitch can be checked only on faces that are rotated away from the camera.
_MIN_ROTATED_FACE_COUNT = 3
_MIN_OFF_AXIS_DEG = 15.0


def check_native_network(network: NewNetwork, faces: Sequence[ReferenceFace]) -> dict[str, str]:
    """Check a network whose manifest entry defines its conventions, and raise DmsError if it fails.

    Return the fields for the report and the manifest, which are empty if `network` outputs no points or rotation.
    """
    margin = network.description.get("crop_margin")
    if margin is None:
        return {}
    entry = network.entry
    views = make_reference_views(faces)
    inputs = extract_inputs(views, margin, entry.input.width_px, entry.input.is_color)
    error_descriptions = []
    for meaning, outputs in compute_outputs(OnnxRuntimeSession(network.graphs["fp32"]), entry, inputs).items():
        if meaning == POINTS_OUTPUT or meaning in ROTATION_DECODERS:
            error_ratio = compute_error_ratio(meaning, outputs, views, margin)
            error_description = describe_error(meaning, error_ratio)
            if not error_ratio <= 1:  # The negation also rejects NaN.
                raise DmsError(
                    f"the {network.role} network fails the convention check: {error_description}. Check that its "
                    "training finished, and that the points and poses in its labels follow docs/training.md."
                )
            error_descriptions.append(error_description)
    return {"check": "; ".join(error_descriptions)} if error_descriptions else {}


def check_external_model(model: ExternalModel, faces: Sequence[ReferenceFace]) -> dict[str, str]:
    """Check the declared conventions of `model`, and return the fields for the report and the manifest.

    Raise DmsError if the check fails. If other conventions would pass, the message names their options.
    """
    if model.role == "pose":
        _require_rotated_faces(model, faces)
    views = make_reference_views(faces)
    search = ConventionSearch(model, views)
    declared = model.conventions
    best = search.find_best_conventions()
    declared_error_ratio = search.compute_error_ratio(declared)
    best_error_ratio = search.compute_error_ratio(best)
    meaning = model.make_output_mapping(declared).meaning
    error_description = describe_error(meaning, declared_error_ratio)

    if best != declared and best_error_ratio <= 1:
        suggested_options = " ".join(best.list_changed_options(declared))
        raise DmsError(
            f"{model.path} fails the convention check: {error_description}. The suggested fix is "
            f"`{suggested_options}`, with which {describe_error(meaning, best_error_ratio)}."
        )
    if not declared_error_ratio <= 1:  # The negation also rejects NaN.
        option_names = ", ".join(map(to_option_name, model.applicable_fields))
        raise DmsError(
            f"{model.path} fails the convention check: {error_description}, and no common convention fixes that. "
            f"Check that the model is trained, and set {option_names} to match its training code."
        )
    if gain_description := describe_invalid_gain(meaning, search.compute_outputs(declared), views, declared.margin):
        raise DmsError(
            f"{model.path} fails the convention check: {gain_description}. No common convention fixes that. "
            "Rescale the outputs in the model's graph, or check that the model is trained."
        )
    return {"check": error_description}


def _require_rotated_faces(model: ExternalModel, faces: Sequence[ReferenceFace]) -> None:
    rotated_face_count = sum(face.off_axis_deg > _MIN_OFF_AXIS_DEG for face in faces)
    if rotated_face_count < _MIN_ROTATED_FACE_COUNT:
        raise DmsError(
            f"cannot check the angle signs of {model.path}: only {rotated_face_count} of the faces are rotated more "
            f"than {_MIN_OFF_AXIS_DEG:.0f}° from the camera; expected at least {_MIN_ROTATED_FACE_COUNT}. "
            "Add --images of heads rotated by 20° to 40°."
        )
