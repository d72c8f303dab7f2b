"""Hard-negative mining: find the background crops to which the face network gives the highest confidence."""

import numpy as np
import torch
from numpy.random import Generator

from dms_training.augment import sample_crop
from dms_training.data import CROP_MARGIN, DataSplit
from dms_training.networks.face import FaceNet
from edge.array_types import Image
from edge.geometry.crop import Crop, LocalDistortion
from edge.perception.face_network import decode_prediction

# An image index, then a crop's x, y, side, roll and mirror sign. It is a plain tuple so that a checkpoint can store it.
BackgroundRegion = tuple[int, float, float, float, float, float]

_KEPT_FRACTION = 0.03
_TRACKING_PASS_COUNT = 3
_BATCH_SIZE = 64


class HardNegativeMiner:
    """Searches scenes with no face, and the backgrounds of wide face images: empty seats, windows and belts."""

    def __init__(self, split: DataSplit) -> None:
        wide_faces = [
            face for face in split.faces if face.image.shape[1] > 2 * face.crop.side_px and not face.other_boxes_px.size
        ]
        # Subsample the wide images so that they do not outnumber the scenes.
        wide_faces = wide_faces[:: len(wide_faces) // max(len(split.scenes), 50) + 1]
        self._images = split.scenes + [face.image for face in wide_faces]
        self._face_crops = [None] * len(split.scenes) + [face.crop for face in wide_faces]

    def resolve_region(self, region: BackgroundRegion) -> tuple[Image, Crop]:
        image_index, x_px, y_px, side_px, roll_rad, mirror_sign = region
        return self._images[image_index], Crop(x_px, y_px, side_px, roll_rad, LocalDistortion(xx=mirror_sign))

    def mine_regions(self, network: FaceNet, rng: Generator, candidate_count: int) -> list[BackgroundRegion]:
        """Score random regions, then track the highest-scoring ones with `network`, as the tracker would."""
        if not self._images:
            return []
        kept_count = int(_KEPT_FRACTION * candidate_count) + 1
        regions = []
        for image_index in rng.integers(len(self._images), size=candidate_count).tolist():
            crop = sample_crop(rng, self._images[image_index], min_side_ratio=0.07, max_side_ratio=0.6)
            regions.append((image_index, crop.x_px, crop.y_px, crop.side_px, crop.roll_rad, crop.distortion.xx))
        scored: list[tuple[float, BackgroundRegion]] = []
        for _ in range(1 + _TRACKING_PASS_COUNT):
            results = self._score_regions(network, list(filter(self._is_background, regions)))
            hardest = sorted(results, reverse=True)[:kept_count]
            scored += [(logit, region) for logit, region, _ in hardest]
            regions = [next_region for _, _, next_region in hardest]
        return [region for _, region in sorted(scored, reverse=True)[:kept_count]]

    def _is_background(self, region: BackgroundRegion) -> bool:
        face_crop = self._face_crops[region[0]]
        _, crop = self.resolve_region(region)
        return face_crop is None or crop.compute_distance_px(face_crop) > 0.45 * (face_crop.side_px + crop.side_px)

    @torch.no_grad()
    def _score_regions(
        self, network: FaceNet, regions: list[BackgroundRegion]
    ) -> list[tuple[float, BackgroundRegion, BackgroundRegion]]:
        """Return, for each of `regions`, its face logit, the region, and the region that the tracker would use next."""
        device = next(network.parameters()).device
        results = []
        for start in range(0, len(regions), _BATCH_SIZE):
            batch = regions[start : start + _BATCH_SIZE]
            crops = [self.resolve_region(region) for region in batch]
            pixels = np.array([crop.extract_pixels(image, network.crop_px)[None] for image, crop in crops])
            outputs = network(torch.from_numpy(pixels).to(device))
            arrays = (outputs[name].cpu().numpy() for name in ("points", "rotation", "confidence"))
            for region, (_, crop), points, rotation_6d, logit in zip(batch, crops, *arrays, strict=True):
                image_index, *_, mirror_sign = region
                next_crop = decode_prediction(crop, points, rotation_6d, logit, CROP_MARGIN).next_crop
                next_geometry = (next_crop.x_px, next_crop.y_px, next_crop.side_px, next_crop.roll_rad)
                results.append((logit.item(), region, (image_index, *next_geometry, mirror_sign)))
        return results
