"""A wizard draft that release 0.4.0 wrote from synthetic captures must open with nothing lost."""

import shutil

import msgspec
import numpy as np
import pytest

from dms_calibration.boards.board import parse_board
from dms_calibration.wizard.draft import ProfileDraft
from dms_calibration.wizard.session import WizardSession, get_session_path, resume_session, save_session
from edge.geometry.camera import Camera
from edge.profiles.profile import Profile
from tests.support import ROOT

FIXTURE_PATH = ROOT / "tests/fixtures/release_0_4_0/camera.yaml.wizard.json"
MODEL_CHECKSUMS = {"face": "0123456789abcdef"}


@pytest.fixture
def profile_path(tmp_path):
    path = tmp_path / "camera.yaml"
    shutil.copy(FIXTURE_PATH, get_session_path(path))
    return path


@pytest.fixture
def session(profile_path):
    return resume_session(
        get_session_path(profile_path), WizardSession((640, 480), None, MODEL_CHECKSUMS, parse_board())
    )


def test_resume_session_from_release_0_4_0_reads_every_field(session):
    assert session.size_px == (640, 480)
    assert session.identity == "http://127.0.0.1/video.mjpg"
    assert session.models == MODEL_CHECKSUMS
    assert session.board == parse_board("charuco:7x5", square_mm=30, marker_mm=22, dictionary="DICT_5X5_250")
    assert session.step == "correction"
    assert [len(corners) for corners in session.views] == [24] * 6
    assert session.driver.side == "left"
    assert session.driver.region == (0.341, 0.142, 0.847, 0.892)
    assert session.driver_placed
    assert not session.saved

    method, mount_reading = session.mount
    assert method == "board"
    assert mount_reading.angles_deg == pytest.approx((19.79128, -10.41940, 0.59015), abs=1e-5)
    assert mount_reading.point_px == (380, 230)
    assert mount_reading.ray == pytest.approx((0.103920, -0.010234), abs=1e-6)
    assert mount_reading.lens_measured
    assert session.any_head.angles_deg == pytest.approx((50.43348, 5.01634, 5.96744), abs=1e-5)

    targets = [target for target, _ in session.samples]
    assert [target.yaw_deg for target in targets] == [-40] * 3 + [-20] * 3 + [20] * 3 + [40] * 3
    assert [target.pitch_deg for target in targets] == [-15, 0, 15] * 4
    assert [target.name for target in targets] == ["rétroviseur"] + [""] * 11


def test_save_session_after_resuming_release_0_4_0_keeps_every_value(session, tmp_path):
    save_session(tmp_path / "copy.json", session)
    assert msgspec.json.decode((tmp_path / "copy.json").read_bytes()) == msgspec.json.decode(FIXTURE_PATH.read_bytes())


def test_profile_draft_from_release_0_4_0_derives_same_profile(session, profile_path):
    result = ProfileDraft(profile_path, Profile(Camera.from_default_fov(640, 480)), session).result
    profile = result.profile
    assert result.notes == []
    expected_matrix = np.array([[519.33, 0, 326.16], [0, 520.65, 235.31], [0, 0, 1]])
    assert profile.camera.matrix == pytest.approx(expected_matrix, abs=0.05)
    assert profile.lens_quality.views == 6
    assert profile.mount.yaw_deg == pytest.approx(-20, abs=0.02)
    assert profile.mount.pitch_deg == pytest.approx(10, abs=0.02)
    assert profile.mount.roll_deg == pytest.approx(3, abs=0.02)
    assert profile.mount.measured_from == "board"
    assert profile.driver == session.driver
    assert profile.correction.samples == 12
    assert profile.correction.yaw.gain == pytest.approx(1.2, abs=0.001)
    assert profile.correction.yaw.offset_deg == pytest.approx(2, abs=0.02)
    assert profile.correction.pitch.gain == pytest.approx(1.1, abs=0.001)
    assert profile.correction.roll is None
