"""Writes a video with the results drawn on each frame."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from edge.array_types import Floats, Image
from edge.capture import Frame
from edge.face import EyeState, Face
from edge.fileio.images import to_bgr
from edge.fileio.video_writer import write_video
from edge.geometry import landmarks
from edge.monitoring.engine import DriverState
from edge.monitoring.events import WARNING
from edge.outputs import FrameSink
from edge.outputs.terminal import describe_angles, describe_driver, describe_eyes

_BgrColor = tuple[int, int, int]

_WHITE = (255, 255, 255)
_GREY = (160, 160, 160)
_RED = (70, 70, 255)
_GREEN = (110, 230, 90)
_BLUE = (255, 150, 50)
_YELLOW = (60, 220, 255)
_EYE_COLORS: dict[EyeState, _BgrColor] = {"open": _GREEN, "closed": _RED, "unseen": _GREY}
_SUBPIXEL_BITS = 4
_MAX_FILLED_GAP_S = 10.0


@contextmanager
def open_overlay_output(path: Path, fps: float, first_frame: Frame) -> Iterator[FrameSink]:
    # Encoders require an even width and height.
    height_px, width_px = (side + side % 2 for side in first_frame.image.shape[:2])
    with write_video(path, fps, (width_px, height_px)) as append_frame:
        next_index = 0
        last_image = _letterbox_image(first_frame.image, width_px, height_px)

        def write_frame(frame: Frame, face: Face | None, state: DriverState) -> None:
            nonlocal next_index, last_image
            index = round(frame.t_s * fps)
            # The output frame rate is fixed, so gaps longer than jitter are filled to preserve the timing.
            if index > next_index + 1:
                for _ in range(min(index - next_index, round(_MAX_FILLED_GAP_S * fps))):
                    append_frame(last_image)
                next_index = index
            last_image = _letterbox_image(annotate_frame(frame, face, state), width_px, height_px)
            append_frame(last_image)
            next_index += 1

        yield write_frame


def annotate_frame(frame: Frame, face: Face | None, state: DriverState) -> Image:
    """Return a BGR copy of `frame` with `face` and `state` drawn on it."""
    image = to_bgr(frame.image)
    if state.alerts:
        _draw_banner(image, describe_driver(state).upper(), _RED if state.level >= WARNING else _YELLOW)
    if face is None:
        _draw_caption(image, [f"{frame.t_s:.2f} s   no face"])
        return image
    draw_face(image, face)
    details = f"{frame.t_s:.2f} s   {describe_eyes(face)}   {np.linalg.norm(face.position_mm) / 10:.0f} cm"
    details += f"   {state.zone.replace('_', ' ')}" if state.zone else ""
    _draw_caption(image, [describe_angles(face).replace("°", ""), details])
    return image


def draw_face(image: Image, face: Face) -> None:
    size_px = float(np.ptp(face.landmarks, axis=0).max())
    thickness = max(1, round(size_px / 250))

    def draw_line(points_px: Floats, color: _BgrColor, closed: bool = False, weight: int = 1) -> None:
        fixed_point = (points_px * (1 << _SUBPIXEL_BITS)).round().astype(np.int32)
        cv2.polylines(image, [fixed_point], closed, color, thickness * weight, cv2.LINE_AA, _SUBPIXEL_BITS)

    for outline in landmarks.OPEN_OUTLINES:
        draw_line(face.landmarks[outline], _WHITE)
    for outline in landmarks.LIPS:
        draw_line(face.landmarks[outline], _WHITE, closed=True)
    for outline, state, iris_px in zip(landmarks.EYE_SLICES, face.eye_states, face.irises, strict=True):
        draw_line(face.landmarks[outline], _EYE_COLORS[state], closed=True)
        if state == "open":
            draw_line(np.array([iris_px, iris_px]), _YELLOW, weight=3)
    # The axes use the view rotation, because that is how they appear from the camera's position.
    nose_px = face.landmarks[30]
    for axis, color in (((0.3, 0, 0), _RED), ((0, -0.3, 0), _GREEN), ((0, 0, -0.7), _BLUE)):
        draw_line(np.array([nose_px, nose_px + size_px * (face.view_rotation @ axis)[:2]]), color, weight=2)


def _draw_caption(image: Image, lines: list[str]) -> None:
    scale = min(image.shape[1] / 760, image.shape[0] / 800)
    line_height_px = max(1, round(36 * scale))
    top_px = max(0, image.shape[0] - line_height_px * len(lines) - line_height_px // 3)
    image[top_px:] //= 3
    for number, text in enumerate(lines, start=1):
        origin = (line_height_px // 3, top_px + number * line_height_px - line_height_px // 8)
        cv2.putText(image, text, origin, cv2.FONT_HERSHEY_SIMPLEX, scale, _WHITE, max(1, round(scale)), cv2.LINE_AA)


def _draw_banner(image: Image, text: str, color: _BgrColor) -> None:
    scale = min(image.shape[1] / 760, image.shape[0] / 800)
    image[: round(48 * scale)] = color
    origin = round(12 * scale), round(35 * scale)
    cv2.putText(image, text, origin, cv2.FONT_HERSHEY_SIMPLEX, scale, (0, 0, 0), max(1, round(2 * scale)), cv2.LINE_AA)


def _letterbox_image(image: Image, width_px: int, height_px: int) -> Image:
    """Downscale `image` if necessary and pad it to the given size, because a directory's images can differ in size."""
    scale = min(width_px / image.shape[1], height_px / image.shape[0])
    if scale < 1:
        size = max(1, int(image.shape[1] * scale)), max(1, int(image.shape[0] * scale))
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    return cv2.copyMakeBorder(image, 0, height_px - image.shape[0], 0, width_px - image.shape[1], cv2.BORDER_CONSTANT)
