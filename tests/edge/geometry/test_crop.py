import math

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.bundle.manifest import load_bundle
from edge.geometry import landmarks
from edge.geometry.crop import Crop, LocalDistortion

rolls_rad = st.floats(-math.pi, math.pi)


@given(rolls_rad, st.floats(60, 500), st.floats(-0.3, 0.3), st.floats(-0.3, 0.3))
def test_extract_pixels_spot_appears_at_its_crop_coordinates(roll_rad, side_px, x, y):
    crop = Crop(400.3, 390.7, side_px, roll_rad, LocalDistortion(1.2, 0.1, 0.0, 1 / 1.2, 3e-4, -2e-4))
    x_px, y_px = crop.to_image_point(x, y)
    rows, columns = np.ogrid[:800, :800]
    image = (255 * np.exp(-((columns - x_px) ** 2 + (rows - y_px) ** 2) / (side_px / 20) ** 2)).astype(np.uint8)
    moments = cv2.moments(crop.extract_pixels(image, 112))
    centroid_px = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    assert (centroid_px + 0.5) / 112 - 0.5 == pytest.approx((x, y), abs=0.001)
    assert crop.to_image(np.array([x, y])) == pytest.approx((x_px, y_px))
    assert crop.from_image(np.array([x_px, y_px])) == pytest.approx((x, y), abs=1e-9)


@given(rolls_rad)
def test_from_points_rotated_points_give_same_square(roll_rad):
    points = Crop(50, 70, 100, roll_rad).to_image(np.array([[-0.3, -0.5], [0.3, 0.5], [0.1, 0.0]]))
    crop = Crop.from_points(points, roll_rad, margin=1.3)
    assert crop.x_px == pytest.approx(50)
    assert crop.y_px == pytest.approx(70)
    assert crop.side_px == pytest.approx(130)


@given(rolls_rad, st.floats(450, 550))
def test_extract_pixels_large_crop_averages_sensor_noise(roll_rad, side_px):
    noisy_image = np.random.default_rng(0).normal(128, 20, (800, 800)).astype(np.uint8)
    # The mean of four pixels halves the standard deviation of 20. One bilinear sample would leave two thirds.
    assert Crop(400.3, 390.7, side_px, roll_rad).extract_pixels(noisy_image, 96).std() < 11


def test_extract_pixels_color_and_grey_inputs_agree():
    bgr = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
    crop = Crop(100, 100, 150, 0.3)
    difference = cv2.absdiff(
        crop.extract_pixels(bgr, 112), crop.extract_pixels(cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY), 112)
    )
    assert difference.max() <= 2


def test_mirror_order_pairs_symmetric_landmarks():
    face_mm = load_bundle().mean_face_mm
    assert sorted(landmarks.MIRROR_ORDER) == list(range(68))
    assert face_mm[landmarks.MIRROR_ORDER] * (-1, 1, 1) == pytest.approx(face_mm)
    assert np.abs(face_mm[[0, 17, 36, 48], 0]).min() > 20
