"""Tests the wizard without a browser, by passing rendered frames directly to its frame handler."""

import time

import cv2
import msgspec
import numpy as np
import pytest

from dms_calibration.boards.view import BoardView
from dms_calibration.lens.view_similarity import estimate_placement
from dms_calibration.wizard.access import is_loopback
from dms_calibration.wizard.app import create_app
from dms_calibration.wizard.draft import ProfileDraft
from dms_calibration.wizard.frame_handler import WizardFrameHandler
from dms_calibration.wizard.guide import suggest_next_view
from dms_calibration.wizard.session import WizardSession, get_session_path, resume_session
from edge import DmsError
from edge.capture import Frame
from edge.geometry import rotation
from edge.geometry.camera import Camera
from edge.profiles.profile import Profile, read_profile
from tests.calibration import scenes
from tests.calibration.scenes import CHARUCO, CHESSBOARD, PINHOLE
from tests.calibration.stream import serve_network_camera
from tests.calibration.wizard_process import request_state, serve_wizard
from tests.support import run_calibrate, wait_until

NEW_SESSION = WizardSession(PINHOLE.size_px, None, {}, CHARUCO)


class WizardHarness:
    def __init__(self, path, tracker, base_profile=None, token=None):
        self.draft = ProfileDraft(
            path,
            base_profile or Profile(Camera.from_default_fov(*PINHOLE.size_px)),
            resume_session(get_session_path(path), NEW_SESSION),
        )
        self.frame_handler = WizardFrameHandler(self.draft, tracker)
        self.client = create_app(self.draft, self.frame_handler, token).test_client()
        self._t_s = 0

    def post_action(self, action, **values):
        return self.client.post("/state", json={"action": action, **values})

    def process_images(self, images):
        """Process `images` at 10 fps, and return the resulting state."""
        for image in images:
            self._t_s = max(self._t_s, time.monotonic()) + 0.1
            self.frame_handler.process_frame(Frame(image, self._t_s))
        return self.client.get("/state").json

    def measure_pose(self, image, purpose, **values):
        assert self.post_action("measure", purpose=purpose, **values).status_code == 200
        self._t_s = 0
        return self.process_images([image] * 13)

    def calibrate_lens(self, lens=PINHOLE, seed=0):
        for view in scenes.generate_views(lens, 14, seed):
            self.draft.add_view(view)
        self.draft.update_lens()


@pytest.fixture
def start_wizard(tmp_path, tracker):
    return lambda **options: WizardHarness(tmp_path / "cab.yaml", tracker, **options)


def test_lens_step_captures_only_still_sharp_new_views(start_wizard):
    wizard = start_wizard()
    wizard.post_action("board", name="chessboard:9x6")
    first, second, third = (
        scenes.render_board(PINHOLE, CHESSBOARD, pose) for pose in scenes.generate_poses(PINHOLE, CHESSBOARD, 3)
    )
    assert wizard.process_images([first] * 6)["lens"]["views"] == 0  # the board step captures nothing
    wizard.post_action("go", step="lens")
    state = wizard.process_images(np.roll(first, 4 * (index % 3), axis=1) for index in range(9))
    assert state["lens"]["views"] == 0
    assert state["hint"]["text"] == "Hold it still"
    assert wizard.process_images([first] * 12)["lens"]["views"] == 1
    assert "similar view is already captured" in wizard.post_action("capture").text
    blurred = cv2.GaussianBlur(second, (0, 0), 2.3)
    state = wizard.process_images([blurred] * 6)
    assert state["lens"]["views"] == 1
    assert "blurred" in state["hint"]["text"]
    assert wizard.post_action("capture").json["lens"]["views"] == 2
    assert wizard.process_images([third] * 6)["lens"]["views"] == 3
    assert cv2.imdecode(np.frombuffer(wizard.client.get("/frame.jpg").data, np.uint8), 1).shape == (480, 640, 3)


def get_hint_text(views):
    return suggest_next_view(views, [estimate_placement(view, PINHOLE.size_px) for view in views], PINHOLE.camera).text


def test_suggest_next_view_with_empty_zone_requests_that_zone():
    views = scenes.generate_views(PINHOLE, 80)
    views_outside_top_left = [view for view in views if (view.points_px / (640, 480)).max(axis=1).min() > 0.34]
    assert get_hint_text(views_outside_top_left) == "Move it to the top left corner"


@pytest.mark.parametrize(("yaw_deg", "far_edge", "expected_edge"), [(30, "right", "left"), (-30, "left", "right")])
def test_suggest_next_view_after_one_tilt_requests_opposite_tilt(yaw_deg, far_edge, expected_edge):
    rotation_matrix = rotation.from_vss_deg(yaw_deg, 0, 0)
    is_left_further = (rotation_matrix @ (-1, 0, 0))[2] > 0
    assert is_left_further == (far_edge == "left")
    points_px = scenes.project_corners_px(PINHOLE, CHESSBOARD, (rotation_matrix, np.array([0, 0, 20])))
    view = BoardView(scenes.make_corner_grid(CHESSBOARD), points_px)
    assert get_hint_text([view]) == f"Tilt it, with the {expected_edge} edge away from the camera"


def test_lens_step_when_well_determined_stops_capturing(start_wizard):
    wizard = start_wizard()
    wizard.post_action("go", step="lens")
    wizard.calibrate_lens()
    state = wizard.process_images(
        [scenes.render_board(PINHOLE, CHARUCO, scenes.make_forward_board_pose(np.eye(3)))] * 6
    )
    assert state["lens"]["finished"]
    assert state["lens"]["views"] == 14
    assert wizard.post_action("clear", step="lens").json["lens"]["quality"] is None


def test_wizard_after_restart_resumes_only_unsaved_work(start_wizard, tmp_path, front):
    wizard = start_wizard()
    wizard.calibrate_lens()
    wizard.post_action("go", step="mount")
    wizard.post_action("driver", side="left")
    wizard.measure_pose(front, "head")
    before = wizard.measure_pose(front, "sample", position_cm=[50, 50, 0], name="mirror")
    assert before["samples"] == [{"yaw_deg": 45, "pitch_deg": 0, "name": "mirror"}]
    assert before["angles_deg"] == pytest.approx((0, 0, 0), abs=1)

    after = (wizard := start_wizard()).client.get("/state").json
    assert after["samples"] == before["samples"]
    assert after["driver"] == before["driver"]
    assert after["mount"]["yaw_deg"] == pytest.approx(before["mount"]["yaw_deg"], abs=0.02)
    assert after["lens"]["views"] == 14
    assert not (tmp_path / "cab.yaml").exists()
    assert wizard.post_action("save").json["file"]["saved"]
    assert start_wizard().draft.views == []


def test_resume_session_with_other_frame_size_raises(start_wizard, tmp_path):
    start_wizard().calibrate_lens()
    with pytest.raises(DmsError, match="unsaved work for a camera at 640×480"):
        resume_session(
            get_session_path(tmp_path / "cab.yaml"), msgspec.structs.replace(NEW_SESSION, size_px=(1280, 720))
        )


def test_resume_session_with_damaged_file_raises(start_wizard, tmp_path):
    get_session_path(tmp_path / "cab.yaml").write_text("{")
    with pytest.raises(DmsError, match="damaged"):
        start_wizard()


def test_wizard_with_skipped_steps_saves_partial_profile(start_wizard, tmp_path, front):
    wizard = start_wizard()
    assert "nothing to save" in wizard.post_action("save").text
    assert "requires a calibrated lens" in wizard.post_action("measure", purpose="board").text
    wizard.post_action("driver", side="right")
    assert "the lens is not calibrated" in wizard.measure_pose(front, "head")["verdict"]["text"]
    wizard.post_action("save")
    profile = read_profile(tmp_path / "cab.yaml")
    assert not profile.camera.measured
    assert profile.mount.measured_from == "head"


def test_wizard_with_skipped_lens_step_keeps_existing_lens(start_wizard):
    wizard = start_wizard(base_profile=Profile(PINHOLE.camera))
    mount = rotation.from_vss_deg(-30, 12, 0)
    state = wizard.measure_pose(scenes.render_board(PINHOLE, CHARUCO, scenes.make_forward_board_pose(mount)), "board")
    assert state["mount"]["yaw_deg"] == pytest.approx(-30, abs=0.2)
    assert state["mount"]["pitch_deg"] == pytest.approx(12, abs=0.2)
    assert wizard.draft.result.profile.camera is PINHOLE.camera


def test_pose_readings_after_lens_change_are_kept_only_for_similar_lens(start_wizard, front):
    wizard = start_wizard()
    wizard.post_action("driver", side="left")
    wizard.measure_pose(front, "sample", angles_deg=[0, 0])
    wizard.calibrate_lens()
    note = wizard.measure_pose(front, "head")["notes"][0]
    assert "1 of the samples" in note
    assert "excluded" in note  # steps.js selects the note by this word
    wizard.post_action("clear", step="lens")
    assert wizard.draft.result.profile.mount is None
    wizard.calibrate_lens(seed=1)
    assert wizard.draft.result.profile.mount is not None


def test_measurement_without_face_times_out_with_reason(start_wizard, front):
    wizard = start_wizard()
    wizard.post_action("measure", purpose="sample", angles_deg=[0, 0])
    state = wizard.process_images([front[:, :, 0] * 0] * 210)
    assert state["measuring"] is None
    assert state["samples"] == []
    assert "no head was found" in state["notice"]["text"]


@pytest.mark.parametrize(
    "action",
    [
        {"action": "fly"},
        {"action": "go", "step": "home"},
        {"action": "board", "name": "chessboard:1x1"},
        {"action": "driver", "side": "left", "region": [0.5, 0.5, 0.51, 0.9]},
        {"action": "measure", "purpose": "sample"},
        {"action": "measure", "purpose": "sample", "angles_deg": [400, 0]},
        {"action": "capture"},
    ],
)
def test_state_route_with_invalid_action_returns_400(start_wizard, action):
    wizard = start_wizard()
    assert wizard.client.post("/state", json=action).status_code == 400
    assert wizard.draft.session == NEW_SESSION


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "http://site.example"}, {"Origin": "null"}, {"Host": "site.example"}, {"Sec-Fetch-Site": "same-site"}],
)
def test_access_control_with_cross_site_request_returns_403(start_wizard, headers):
    client = start_wizard().client
    assert client.post("/state", json={"action": "go", "step": "lens"}, headers=headers).status_code == 403
    assert client.get("/frame.jpg", headers=headers).status_code == 403
    assert client.post("/state", data='{"action": "go", "step": "lens"}').status_code == 415
    response = client.get("/state")
    assert response.json["step"] == "board"
    assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]
    assert response.headers["Cross-Origin-Resource-Policy"] == "same-origin"


def test_is_loopback_accepts_only_loopback_hosts():
    for host in ("127.0.0.1", "::1", "localhost"):
        assert is_loopback(host), host
    for host in ("0.0.0.0", "::", "192.0.2.7", "localhost.example", ""):
        assert not is_loopback(host), host


def test_access_control_with_token_requires_it_on_every_path(start_wizard):
    client = start_wizard(token="secret").client
    for path in ("/", "/?token=wröng", "/state", "/frame.jpg", "/static/wizard.js", "/samples.csv"):
        assert client.get(path).status_code == 403
    assert client.get("/?token=secret").location == "/"
    assert client.get("/state").status_code == 200


@pytest.mark.slow
def test_wizard_with_interrupted_live_camera_reconnects_and_saves_profile(tmp_path, monkeypatch, front):
    monkeypatch.setenv("DMS_PROFILES", str(tmp_path / "profiles"))
    with serve_network_camera(front) as scene, serve_wizard(scene.url, None) as (_, url):
        assert url.startswith("http://127.0.0.1:")
        assert "Address already in use" in run_calibrate("wizard", scene.url, "--port", url.split(":")[2][:-1]).stderr
        scene.jpeg = None
        assert "hunter2" not in wait_until(lambda: request_state(url)["camera"]["fault"], "a camera fault")
        scene.show(front)
        request_state(url, action="go", step="mount")
        wait_until(lambda: request_state(url)["angles_deg"], "a face after the reconnection")
        request_state(url, action="driver", side="left")
        request_state(url, action="save")
        assert "Left-hand drive" in run_calibrate("show", scene.url).stdout
