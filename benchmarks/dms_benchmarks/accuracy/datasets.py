"""Dataset readers for labels.jsonl and for the published formats of AFLW2000, 300W, WFLW and BIWI."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dms_common.labels import LABELS_FILE, MAX_LABELS_BYTES, Label, read_labels
from dms_common.landmark_layouts import LAYOUTS
from edge.errors import DmsError
from edge.fileio.readers import IMAGE_SUFFIXES, read_text
from edge.geometry import rotation
from edge.system.extras import require_extra

log = logging.getLogger(__name__)

_MAX_ANGLE_DEG = 99  # the standard evaluation protocol excludes images with a larger angle
_MAX_ANNOTATION_BYTES = 1 << 20
_WFLW_TEST_LIST_FILE = "list_98pt_rect_attr_test.txt"
_WFLW_NUMERIC_FIELD_COUNT = 2 * 98 + 4 + 6  # points, box and attributes
_BIWI_HEAD_RADIUS_MM = 90


class Dataset(NamedTuple):
    image_directory: Path
    """The directory to which each `Label.image` is relative."""
    labels: list[Label]


def read_dataset(directory: Path) -> Dataset | None:
    """Return the dataset in `directory`, or None if it is not a single dataset in a supported format."""
    if (directory / LABELS_FILE).is_file():
        return Dataset(directory, read_labels(directory))
    if any(directory.glob(f"*/{LABELS_FILE}")):
        return None
    if (directory / "WFLW_images").is_dir():
        return Dataset(directory / "WFLW_images", list(_read_wflw_labels(directory)))
    for pattern, read_label in (
        ("*.mat", _read_aflw2000_label),
        ("**/*.pts", _read_300w_label),
        ("**/frame_*_pose.txt", _read_biwi_label),
    ):
        if annotation_paths := sorted(path for path in directory.glob(pattern) if not path.name.startswith(".")):
            all_labels = [read_label(path, directory) for path in annotation_paths]
            labels = [label for label in all_labels if max(map(abs, label.pose or [0])) <= _MAX_ANGLE_DEG]
            if excluded_count := len(all_labels) - len(labels):
                log.info("%s: excluding %d images with an angle over %d°", directory, excluded_count, _MAX_ANGLE_DEG)
            return Dataset(directory, labels)
    return None


def _read_aflw2000_label(path: Path, dataset_directory: Path) -> Label:
    require_extra("plots", "scipy")
    from scipy.io import loadmat

    with _wrap_parse_errors(path, "AFLW2000's Pose_Para and pt3d_68"):
        variables = loadmat(path)
        pitch_deg, yaw_deg, roll_deg = np.degrees(variables["Pose_Para"][0, :3]).tolist()
        points_px = variables["pt3d_68"][:2].T.reshape(68, 2) - 1  # MATLAB coordinates are 1-based
    return Label(
        image=_find_image(path, dataset_directory),
        pose=(yaw_deg, pitch_deg, roll_deg),
        points_3d_projected=points_px.tolist(),
    )


def _read_300w_label(path: Path, dataset_directory: Path) -> Label:
    text = read_text(path, _MAX_ANNOTATION_BYTES)
    with _wrap_parse_errors(path, "68 points between { and }"):
        point_text = text.partition("{")[2].partition("}")[0]
        points_px = _parse_floats(point_text).reshape(68, 2) - 1  # MATLAB coordinates are 1-based
    return Label(image=_find_image(path, dataset_directory), points=points_px.tolist())


def _read_wflw_labels(dataset_directory: Path) -> Iterator[Label]:
    list_path = next(dataset_directory.glob(f"WFLW_annotations/**/{_WFLW_TEST_LIST_FILE}"), None)
    if list_path is None:
        raise DmsError(f"{dataset_directory} has no {_WFLW_TEST_LIST_FILE}. Extract WFLW_annotations into it.")
    for line_number, line in enumerate(read_text(list_path, MAX_LABELS_BYTES).splitlines(), start=1):
        if not line.strip():
            continue
        with _wrap_parse_errors(f"{list_path}, line {line_number}", "98 points, a box, six attributes and a file name"):
            *fields, image_name = line.split(maxsplit=_WFLW_NUMERIC_FIELD_COUNT)
            field_pairs = _parse_floats(" ".join(fields)).reshape(_WFLW_NUMERIC_FIELD_COUNT // 2, 2)
        yield Label(image=image_name.strip(), points=field_pairs[LAYOUTS["wflw"].ibug_indices].tolist())


def _read_biwi_label(path: Path, dataset_directory: Path) -> Label:
    """Convert a pose from the depth camera's axes to a view rotation, relative to the color camera's line of sight."""
    with _wrap_parse_errors(path, "a rotation matrix and a position"):
        pose_rows = _parse_floats(read_text(path, _MAX_ANNOTATION_BYTES)).reshape(4, 3)
    head_to_depth = pose_rows[:3]
    position_in_depth_mm = pose_rows[3]
    calibration_path = path.with_name("rgb.cal")
    with _wrap_parse_errors(calibration_path, "a camera matrix, distortion coefficients, a rotation and a translation"):
        values = _parse_floats(read_text(calibration_path, _MAX_ANNOTATION_BYTES))
        camera_matrix = values[:9].reshape(3, 3)
        depth_to_color = values[13:22].reshape(3, 3)
        translation_mm = values[22:25].reshape(3)
    position_mm = depth_to_color @ position_in_depth_mm + translation_mm
    ray = position_mm / position_mm[2]
    x_px, y_px, _ = camera_matrix @ ray
    radius_px = camera_matrix[0, 0] * _BIWI_HEAD_RADIUS_MM / position_mm[2]
    return Label(
        image=_find_image(path.with_stem(path.stem.removesuffix("_pose") + "_rgb"), dataset_directory),
        pose=rotation.to_aflw_deg(rotation.align_z_to_ray(*ray[:2]).T @ depth_to_color @ head_to_depth),
        box=(x_px - radius_px, y_px - radius_px, x_px + radius_px, y_px + radius_px),
    )


def _parse_floats(text: str) -> Any:
    values = np.array(text.split(), float)
    if not np.isfinite(values).all():
        raise ValueError("a value is not finite")
    return values


def _find_image(path: Path, dataset_directory: Path) -> str:
    """Return the image that has the same directory and stem as `path`, relative to `dataset_directory`."""
    for suffix in (*IMAGE_SUFFIXES, *map(str.upper, IMAGE_SUFFIXES)):
        if (image_path := path.with_suffix(suffix)).is_file():
            return str(image_path.relative_to(dataset_directory))
    raise DmsError(f"image not found: expected {path.with_suffix('.jpg')} or .png. Extract the complete dataset.")


@contextmanager
def _wrap_parse_errors(location: Path | str, expected_content: str) -> Iterator[None]:
    try:
        yield
    except DmsError:
        raise
    except Exception:  # scipy raises many exception types for a corrupt file
        raise DmsError(
            f"{location}: invalid content; expected {expected_content}. Extract the dataset again."
        ) from None
