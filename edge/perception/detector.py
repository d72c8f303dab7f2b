"""Proposes face crops in a whole image. It runs to acquire a face, and is not needed to track one."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from edge.array_types import Floats, Image
from edge.bundle.manifest import DetectorEntry, Model
from edge.bundle.sessions import SessionOpener
from edge.fileio.images import to_grey
from edge.geometry.crop import Crop
from edge.perception.network import Network

# The channels are the face logit; x and y from the cell's center, in crop sides; the log of the side in cells;
# and the cosine and sine of the roll.
GRID_OUTPUT = "face_crop_grid"
# The same channels, but with one logit for each 45° roll class instead of the cosine and sine.
ROTATED_GRID_OUTPUT = "face_crop_grid_with_8_rolls"
ROLL_CLASS_COUNT = 8


@dataclass(frozen=True)
class ProposalThresholds:
    """The conditions under which grid cells become proposals."""

    # This is low, because the face network verifies every proposal.
    min_logit: float = -1.6
    low_confidence_logit: float = -0.6
    high_confidence_logit: float = 1.0
    # The best few low-confidence proposals occasionally find a difficult face. The others only add latency.
    max_low_confidence_count: int = 3
    # A second roll is proposed if its probability is above this fraction of the best roll's.
    min_second_roll_odds: float = 0.03
    # Cells describe one face if their centers are within this fraction of a side, and their sides within this ratio.
    max_merge_distance: float = 0.35
    max_merge_side_ratio: float = 2.0


PROPOSAL_THRESHOLDS = ProposalThresholds()
MIN_LOGIT = PROPOSAL_THRESHOLDS.min_logit

# The limit on an image's width after downscaling, in widths of the network's input.
_MAX_WIDTH_IN_WINDOWS = 8
# An image that is this much wider than the network's input is downscaled to fit, which saves a second window.
_SINGLE_WINDOW_ASPECT_TOLERANCE = 1.05
_MIN_UPRIGHT_COSINE = math.cos(math.radians(30))
# On a blurred or partly occluded face, the detector often proposes only a part of the face.
_ENLARGEMENT_FACTOR = 1.4


class Proposal(NamedTuple):
    """The first stage of a progressive calibration (Shi et al.). The face network rejects or refines it."""

    crops: tuple[Crop, ...]  # one for each plausible roll, the most likely first
    logit: float

    @property
    def is_high_confidence(self) -> bool:
        return self.logit > PROPOSAL_THRESHOLDS.high_confidence_logit

    @property
    def is_low_confidence(self) -> bool:
        return self.logit < PROPOSAL_THRESHOLDS.low_confidence_logit

    @property
    def enlarged_crops(self) -> tuple[Crop, ...]:
        """The crops to retry with when none of `crops` is verified as a face."""
        return tuple(_enlarge_crop(crop) for crop in self.crops)


class Detector:
    def __init__(self, model: Model[DetectorEntry], open_session: SessionOpener) -> None:
        entry = model.entry
        self._height_px = entry.input.height_px
        self._width_px = entry.input.width_px
        self._stride_px = entry.stride_px
        self._has_roll_classes = ROTATED_GRID_OUTPUT in entry.outputs.values()
        meaning = ROTATED_GRID_OUTPUT if self._has_roll_classes else GRID_OUTPUT
        channel_count = 4 + (ROLL_CLASS_COUNT if self._has_roll_classes else 2)
        shape = (1, channel_count, self._height_px // self._stride_px, self._width_px // self._stride_px)
        self._network = Network(model, open_session, 1, {meaning: shape})

    def propose_faces(self, image: Image, mirrored: bool = False) -> list[Proposal]:
        """Return approximate crops for each likely face, the most likely first.

        With `mirrored`, the network runs on the flipped image, where it can find faces that it otherwise misses.
        The crops are always in the coordinates of `image`.
        """
        # A portrait image is rotated by 90°, so that it fills the network's input as a landscape image does.
        is_rotated = self._has_roll_classes and image.shape[0] > image.shape[1]
        downscaled = self._downscale_image(image, is_rotated)
        scale_x = image.shape[1] / downscaled.shape[1]
        scale_y = image.shape[0] / downscaled.shape[0]
        pixels = cv2.rotate(downscaled, cv2.ROTATE_90_COUNTERCLOCKWISE) if is_rotated else downscaled
        pixels = pixels[:, ::-1] if mirrored else pixels
        roll_offset_rad = math.pi / 2 if is_rotated else 0.0
        height_px, width_px = pixels.shape
        cells = np.concatenate([self._detect_cells(pixels, left_px) for left_px in self._list_window_offsets(width_px)])

        proposals = []
        for logit, x, y, side, *roll_channels in _merge_cells(cells):
            if mirrored:
                x = width_px - 1 - x
            if is_rotated:
                x, y = height_px - 1 - y, x
            x_px = (x + 0.5) * scale_x - 0.5
            y_px = (y + 0.5) * scale_y - 0.5
            rolls_rad = [roll_offset_rad + (-roll if mirrored else roll) for roll in self._decode_rolls(roll_channels)]
            crops = tuple(Crop(x_px, y_px, side * scale_y, roll_rad) for roll_rad in _add_upright_roll(rolls_rad))
            proposals.append(Proposal(crops, logit))
            low_confidence_count = sum(proposal.is_low_confidence for proposal in proposals)
            if low_confidence_count == PROPOSAL_THRESHOLDS.max_low_confidence_count:
                break
        return proposals

    def _downscale_image(self, image: Image, is_rotated: bool) -> Image:
        """Return `image` in grey, scaled so that it fits the network's input height after any rotation."""
        height_px, width_px = image.shape[:2]
        rotated_height_px = width_px if is_rotated else height_px
        rotated_width_px = height_px if is_rotated else width_px
        max_aspect_ratio = _SINGLE_WINDOW_ASPECT_TOLERANCE * self._width_px / self._height_px
        window_count = 1 if rotated_width_px / rotated_height_px <= max_aspect_ratio else _MAX_WIDTH_IN_WINDOWS
        scale = min(self._height_px / rotated_height_px, self._width_px * window_count / rotated_width_px)
        size_px = max(1, round(width_px * scale)), max(1, round(height_px * scale))
        # Four samples per output pixel alias little more than a full average, at a cost independent of the image size.
        interpolation = cv2.INTER_NEAREST if scale < 1 / 3 else cv2.INTER_LINEAR
        supersampled = to_grey(cv2.resize(image, (2 * size_px[0], 2 * size_px[1]), interpolation=interpolation))
        return cv2.resize(supersampled, size_px, interpolation=cv2.INTER_AREA)

    def _list_window_offsets(self, width_px: int) -> list[int]:
        """Return the left edges of half-overlapping windows that cover `width_px`."""
        last_offset_px = max(0, width_px - self._width_px)
        return [*range(0, last_offset_px, self._width_px // 2), last_offset_px]

    def _detect_cells(self, pixels: Image, left_px: int) -> Floats:
        """Return rows of logit, x, y, side and roll channels for the window at `left_px`, in `pixels` coordinates."""
        content = pixels[:, left_px : left_px + self._width_px]
        window = np.zeros((self._height_px, self._width_px), np.uint8)
        window[: content.shape[0], : content.shape[1]] = content
        grid = self._network.run(window)[0][0]
        rows, columns = np.nonzero(grid[0] > PROPOSAL_THRESHOLDS.min_logit)
        cells = grid[:, rows, columns].astype(float)
        cells[3] = np.exp(cells[3]) * self._stride_px
        cells[1:3] = cells[1:3] * cells[3] + (np.array([columns, rows]) + 0.5) * self._stride_px - 0.5
        cells[1] += left_px
        return cells.T

    def _decode_rolls(self, roll_channels: list[float]) -> list[float]:
        """Return the plausible rolls in radians, the most likely first."""
        if self._has_roll_classes:
            return _decode_roll_classes(roll_channels)
        cosine, sine = roll_channels
        return [math.atan2(sine, cosine)]


def _is_upright(roll_rad: float) -> bool:
    return math.cos(roll_rad) > _MIN_UPRIGHT_COSINE


def _add_upright_roll(rolls_rad: list[float]) -> list[float]:
    """Add a roll of 0 unless `rolls_rad` has one near it, because most cameras are upright."""
    return rolls_rad if any(map(_is_upright, rolls_rad)) else [*rolls_rad, 0.0]


def _enlarge_crop(crop: Crop) -> Crop:
    roll_rad = 0.0 if _is_upright(crop.roll_rad) else crop.roll_rad
    return Crop(crop.x_px, crop.y_px, _ENLARGEMENT_FACTOR * crop.side_px, roll_rad)


def _decode_roll_classes(logits: list[float]) -> list[float]:
    """Return the roll of the best class in radians, and that of the best non-adjacent class if it is plausible."""
    max_logit = max(logits)
    odds = [math.exp(logit - max_logit) for logit in logits]

    def interpolate_roll_rad(index: int) -> float:
        previous, current, following = (odds[(index + step) % ROLL_CLASS_COUNT] for step in (-1, 0, 1))
        return (index + (following - previous) / (previous + current + following)) * math.tau / ROLL_CLASS_COUNT

    best_index = max(range(ROLL_CLASS_COUNT), key=odds.__getitem__)
    non_adjacent_indices = ((best_index + step) % ROLL_CLASS_COUNT for step in range(2, ROLL_CLASS_COUNT - 1))
    second_index = max(non_adjacent_indices, key=odds.__getitem__)
    if odds[second_index] > PROPOSAL_THRESHOLDS.min_second_roll_odds:
        return [interpolate_roll_rad(best_index), interpolate_roll_rad(second_index)]
    return [interpolate_roll_rad(best_index)]


def _merge_cells(cells: Floats) -> Iterator[list[float]]:
    """Yield one row per face, in descending order of logit: its cells' highest logit, then their weighted mean."""
    max_ratio = PROPOSAL_THRESHOLDS.max_merge_side_ratio
    cells = cells[np.argsort(-cells[:, 0])]
    while len(cells):
        _, x, y, side = cells[0, :4]
        is_near = np.hypot(cells[:, 1] - x, cells[:, 2] - y) < PROPOSAL_THRESHOLDS.max_merge_distance * side
        is_same_face = is_near & (cells[:, 3] > side / max_ratio) & (cells[:, 3] < side * max_ratio)
        is_same_face[0] = True
        weights = np.exp(cells[is_same_face, 0] - cells[0, 0])
        yield [cells[0, 0], *(weights @ cells[is_same_face, 1:] / weights.sum()).tolist()]
        cells = cells[~is_same_face]
