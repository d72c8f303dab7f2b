"""A profile's `edge_dms` section: its format, its lookup, and its effect on the tracker."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml

from edge import DmsError, FaceTracker
from edge.bundle.manifest import load_bundle
from edge.capture import open_source
from edge.geometry import rotation
from edge.geometry.camera import Camera
from edge.geometry.vehicle import AxisCorrection, Correction, DriverRegion, Mount
from edge.monitoring.engine import DriverState
from edge.outputs.jsonl import build_frame_record
from edge.profiles.lookup import find_profile, get_pose_model_checksums, load_profile_for_source, select_profile_path
from edge.profiles.profile import CaptureMode, LensQuality, Profile, read_profile, write_profile
from tests.support import make_pinhole_matrix, transform_image

URL = "rtsp://cam.example/live"
FULL_PROFILE = Profile(
    Camera("cab", 640, 480, make_pinhole_matrix(520), np.array([-0.1, 1e-7, 0, 0, 0])),
    URL,
    CaptureMode(640, 480, 30),
    LensQuality(20, 0.2, 0.21, 0.1, 0.15, 0.8),
    Mount(-28, 11, 2, "board"),
    DriverRegion("left", (0.3, 0, 1, 1)),
    Correction(get_pose_model_checksums(load_bundle()), 25, yaw=AxisCorrection(1.2, -3, 4.1, 1.0)),
)
# FULL_PROFILE in format version 1.
VERSION_1_YAML = """
image_width: 640
image_height: 480
camera_matrix: {rows: 3, cols: 3, data: [520.0, 0.0, 319.5, 0.0, 520.0, 239.5, 0.0, 0.0, 1.0]}
distortion_model: plumb_bob
distortion_coefficients: {rows: 1, cols: 5, data: [-0.1, 1.0e-07, 0.0, 0.0, 0.0]}
edge_dms:
  format_version: 1
  camera_identity: rtsp://cam.example/live
  capture_mode: {width_px: 640, height_px: 480, fps: 30}
  lens_quality: {views: 20, rms_px: 0.2, held_out_px: 0.21, uncertainty_deg: 0.1, focal_uncertainty_percent: 0.15,
    coverage: 0.8}
  mount: {yaw_deg: -28, pitch_deg: 11, roll_deg: 2, measured_from: board}
  driver: {side: left, region: [0.3, 0, 1, 1]}
  correction:
    models: {face: FACE}
    samples: 25
    yaw: {gain: 1.2, offset_deg: -3, error_before_deg: 4.1, error_after_deg: 1.0}
""".replace("FACE", FULL_PROFILE.correction.models["face"])


def make_tracker(profile):
    return FaceTracker(profile, backend="onnxruntime", precision="fp32")


def test_write_profile_writes_ros_keys_and_extension_section(tmp_path):
    write_profile(path := tmp_path / "cab.yaml", FULL_PROFILE)
    written = yaml.safe_load(path.read_text())
    assert written.items() >= yaml.safe_load(VERSION_1_YAML).items()
    assert len(written["rectification_matrix"]["data"]) == 9
    assert len(written["projection_matrix"]["data"]) == 12


def test_read_profile_version_1_returns_every_section(tmp_path):
    (path := tmp_path / "cab.yaml").write_text(VERSION_1_YAML)
    assert vars(replace(read_profile(path), camera=None)) == vars(replace(FULL_PROFILE, camera=None))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format_version: 1", "format_version: 2\n  novelty: 1", "Upgrade edge-dms"),
        ("  mount:", "  mounting:", "unknown field `mounting`"),
        ("gain: 1.2", "gain: 12", "correction.yaw.gain"),
        ("yaw_deg: -28", "yaw_deg: .nan", "mount.yaw_deg"),
        ("[0.3, 0, 1, 1]", "[1, 0, 0.3, 1]", "x0, y0, x1, y1"),
    ],
)
def test_read_profile_invalid_extension_key_raises_with_key(tmp_path, old, new, message):
    (tmp_path / "cab.yaml").write_text(VERSION_1_YAML.replace(old, new))
    with pytest.raises(DmsError, match=message):
        read_profile(tmp_path / "cab.yaml")


def test_write_profile_changed_content_backs_up_each_version(tmp_path):
    path = tmp_path / "cab.yaml"
    backup_paths = [write_profile(path, replace(FULL_PROFILE, mount=Mount(yaw_deg, 0, 0))) for yaw_deg in (1, 2, 2, 3)]
    assert [backup and read_profile(backup).mount.yaw_deg for backup in backup_paths] == [None, 1, None, 2]


@pytest.fixture
def profile_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("DMS_PROFILES", str(tmp_path))
    return tmp_path


def test_load_profile_empty_directory_returns_none(profile_directory):
    assert load_profile_for_source(URL) is None


def test_load_profile_several_files_selects_by_camera_identity(profile_directory, caplog):
    write_profile(path := select_profile_path(URL), replace(FULL_PROFILE, mount=None))
    write_profile(path, FULL_PROFILE)  # this leaves a backup, which the search must ignore
    write_profile(profile_directory / "rear.yaml", replace(FULL_PROFILE, identity="nvarguscamerasrc:1"))
    (profile_directory / "corrupt.yaml").write_text("[")
    assert load_profile_for_source("rtsp://admin:hunter2@cam.example/live").mount == FULL_PROFILE.mount
    assert "corrupt.yaml" in caplog.text
    assert load_profile_for_source("nvarguscamerasrc sensor-id=1 ! nvvidconv").camera.name.endswith("rear.yaml")


def test_load_profile_path_for_other_camera_raises(tmp_path):
    write_profile(tmp_path / "rear.yaml", replace(FULL_PROFILE, identity="nvarguscamerasrc:1"))
    with pytest.raises(DmsError, match="is for the camera nvarguscamerasrc:1, but this is rtsp"):
        load_profile_for_source(URL, tmp_path / "rear.yaml")


def test_find_profile_duplicate_identity_raises(profile_directory):
    write_profile(select_profile_path(URL), FULL_PROFILE)
    write_profile(profile_directory / "copy.yaml", FULL_PROFILE)
    with pytest.raises(DmsError, match="Remove one"):
        find_profile(URL)


def test_find_profile_corrupt_file_of_requested_camera_raises(profile_directory):
    select_profile_path(URL).write_text("[")
    write_profile(profile_directory / "copy.yaml", FULL_PROFILE)
    with pytest.raises(DmsError, match="not valid YAML"):
        find_profile(URL)


def test_find_profile_prefers_user_directory_to_system_directory(tmp_path, monkeypatch):
    monkeypatch.delenv("DMS_PROFILES")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setattr("edge.profiles.lookup.SYSTEM_DIRECTORY", tmp_path / "etc")
    user_path = select_profile_path(URL)
    assert user_path.parent == tmp_path / "edge-dms/cameras"
    for path in (tmp_path / "etc" / user_path.name, user_path):
        path.parent.mkdir(parents=True)
        assert select_profile_path(URL).parent == tmp_path / "etc"
        write_profile(path, FULL_PROFILE)
        assert find_profile(URL) == path


def test_open_source_v4l2_requests_profile_capture_size(monkeypatch):
    requested_properties = {}

    class AbsentCamera:
        def __init__(self, *_):
            self.set = requested_properties.__setitem__
            self.isOpened = lambda: False

    monkeypatch.setattr(cv2, "VideoCapture", AbsentCamera)
    with pytest.raises(DmsError, match="cannot open"):
        open_source("/dev/null", size_px=FULL_PROFILE.capture_size_px)
    assert requested_properties == {cv2.CAP_PROP_FRAME_WIDTH: 640, cv2.CAP_PROP_FRAME_HEIGHT: 480}


def test_tracker_with_profile_applies_mount_then_correction(front):
    face_without_mount = make_tracker(Profile(FULL_PROFILE.camera)).update(front, 0)
    face = make_tracker(FULL_PROFILE).update(front, 0)
    assert face_without_mount.vehicle_rotation is None
    assert build_frame_record(0, face_without_mount, DriverState())["face"]["vehicle_yaw_deg"] is None
    assert face.rotation == pytest.approx(face_without_mount.rotation)
    yaw_deg, pitch_deg, roll_deg = rotation.to_vss_deg(rotation.from_vss_deg(-28, 11, 2) @ face_without_mount.rotation)
    assert face.vehicle_angles_deg == pytest.approx((1.2 * yaw_deg - 3, pitch_deg, roll_deg))


def test_tracker_rescaled_frame_keeps_vehicle_angles(front):
    tracker = make_tracker(FULL_PROFILE)
    small, large = (tracker.update(image, 0) for image in (front, cv2.resize(front, (1280, 960))))
    assert large.vehicle_angles_deg == pytest.approx(small.vehicle_angles_deg, abs=1.5)


def test_tracker_different_aspect_ratio_raises(front):
    tracker = make_tracker(FULL_PROFILE)
    tracker.update(front, 0)
    with pytest.raises(DmsError, match="another aspect ratio"):
        tracker.update(front[:360], 1)


def test_tracker_correction_for_other_models_is_ignored(front, caplog):
    tracker = make_tracker(
        replace(FULL_PROFILE, correction=Correction({"face": "0" * 64}, yaw=AxisCorrection(1.5, 10)))
    )
    face = tracker.update(front, 0)
    assert "fitted with other models" in caplog.text
    assert face.vehicle_rotation == pytest.approx(FULL_PROFILE.mount.camera_to_vehicle @ face.rotation)


def test_tracker_with_driver_region_selects_face_inside_it(front):
    def make_cabin_image(*faces):
        """Compose an image from one (x_px, scale) pair per face."""
        images = [transform_image(front, scale, (x_px - 320, 0))[0] for x_px, scale in faces]
        return np.choose(
            np.argmax([cv2.absdiff(image, np.full_like(image, front[0, 0])) for image in images], 0), images
        )

    def get_center_x_px(face):
        return face and round(face.box[::2].mean() / 20) * 20

    tracker = make_tracker(replace(FULL_PROFILE, driver=DriverRegion("left", (0.65, 0, 1, 1))))
    driver = (540, 0.5)
    passenger = (240, 0.9)
    assert get_center_x_px(tracker.update(make_cabin_image(passenger), 0)) is None
    assert [get_center_x_px(face) for face in tracker.detect(make_cabin_image(driver, passenger))] == [540, 240]
    assert get_center_x_px(tracker.update(make_cabin_image(driver, passenger), 0.1)) == 540
    assert get_center_x_px(tracker.update(make_cabin_image(passenger), 0.2)) is None
    # A face that leaves the region is tracked until another face is in it.
    for index, leaning_px in enumerate(range(540, 290, -10)):
        assert tracker.update(make_cabin_image((leaning_px, 0.5)), 1 + index / 30)
    assert get_center_x_px(tracker.update(make_cabin_image((300, 0.5), driver), 1.9)) == 540
