"""A camera profile with every section, written by release 0.4.0."""

import pytest
import yaml
from msgspec.structs import asdict

from edge import FaceTracker
from edge.geometry import rotation
from edge.profiles.profile import read_profile, write_profile
from tests.support import ROOT

PROFILE_PATH = ROOT / "tests/fixtures/release_0_4_0/camera_profile.yaml"
FACE_NETWORK_SHA256 = "9c755cd1589ffab2ac9219172f8bdb56637b6ef8f10d4d1399828f554ddb84be"


def test_read_profile_returns_stored_lens():
    camera = read_profile(PROFILE_PATH).camera
    assert camera.size_px == (640, 480)
    assert camera.matrix.tolist() == [[520.5, 0, 321.25], [0, 519.75, 238.5], [0, 0, 1]]
    assert camera.distortion_model == "plumb_bob"
    assert camera.distortion.tolist() == [-0.1, 0.02, 0.001, -0.002, 1e-7]
    assert camera.measured


def test_read_profile_returns_stored_sections():
    profile = read_profile(PROFILE_PATH)
    assert profile.identity == "usb:046d:0825:AB12:00.0"
    assert asdict(profile.capture_mode) == {"width_px": 640, "height_px": 480, "fps": 30}
    assert asdict(profile.lens_quality) == {
        "views": 20,
        "rms_px": 0.2,
        "held_out_px": 0.21,
        "uncertainty_deg": 0.1,
        "focal_uncertainty_percent": 0.15,
        "coverage": 0.8,
    }
    assert asdict(profile.mount) == {"yaw_deg": -28, "pitch_deg": 11, "roll_deg": 2, "measured_from": "board"}
    assert asdict(profile.driver) == {"side": "left", "region": (0.3, 0.05, 0.95, 1)}


def test_read_profile_returns_stored_correction():
    correction = read_profile(PROFILE_PATH).correction
    assert correction.models == {"face": FACE_NETWORK_SHA256}
    assert correction.samples == 25
    assert asdict(correction.yaw) == {"gain": 1.2, "offset_deg": -3, "error_before_deg": 4.1, "error_after_deg": 1}
    assert asdict(correction.pitch) == {"gain": 0.9, "offset_deg": 2.5, "error_before_deg": 3.2, "error_after_deg": 1.1}
    assert asdict(correction.roll) == {
        "gain": 1.05,
        "offset_deg": -0.5,
        "error_before_deg": 1.4,
        "error_after_deg": 0.9,
    }


def test_write_profile_after_read_keeps_every_value(tmp_path):
    write_profile(path := tmp_path / PROFILE_PATH.name, read_profile(PROFILE_PATH))
    assert yaml.safe_load(path.read_text()) == yaml.safe_load(PROFILE_PATH.read_text())


def test_tracker_with_shipped_models_applies_stored_correction(front):
    face = FaceTracker(PROFILE_PATH, backend="onnxruntime", precision="fp32").update(front, 0)
    yaw_deg, pitch_deg, roll_deg = rotation.to_vss_deg(rotation.from_vss_deg(-28, 11, 2) @ face.rotation)
    assert face.vehicle_angles_deg == pytest.approx((1.2 * yaw_deg - 3, 0.9 * pitch_deg + 2.5, 1.05 * roll_deg - 0.5))
