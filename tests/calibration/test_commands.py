import shutil

import cv2
import pytest

from dms_calibration.cli import main
from edge import FaceTracker
from edge.geometry import rotation
from edge.profiles.profile import read_profile
from tests.calibration import scenes
from tests.calibration.scenes import CHARUCO, CHESSBOARD, PINHOLE
from tests.calibration.stream import serve_network_camera
from tests.support import PORTRAIT_CLIP, make_pinhole_matrix, parse_records, run_calibrate, run_dms, write_profile

CHESSBOARD_OPTIONS = ("--board", "chessboard:9x6", "--square-mm", "25")
MOUNT = rotation.from_vss_deg(-25, 10, 3)


@pytest.fixture(scope="module")
def image_directory(tmp_path_factory):
    return scenes.render_directory(tmp_path_factory.mktemp("views"), PINHOLE, CHESSBOARD, 14)


@pytest.fixture
def run_cli(capsys, monkeypatch, tmp_path):
    """Return a function that runs the CLI, checks its exit status, and returns stdout and stderr as one line."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DMS_PROFILES", str(tmp_path / "profiles"))

    def run_main(*arguments, expected_status=0):
        exit_status = main(list(map(str, arguments)))
        output = " ".join("".join(capsys.readouterr()).split())
        assert exit_status == expected_status, output
        return output

    return run_main


@pytest.fixture
def profile_path(tmp_path):
    return write_profile(tmp_path / "cab.yaml", PINHOLE.camera.matrix, distortion=PINHOLE.distortion)


def write_samples(path, gain=1.2, mount=MOUNT):
    rows = ["True yaw;True pitch;yaw_deg;pitch_deg;roll_deg"]
    for yaw, pitch in ((yaw, pitch) for yaw in range(-40, 41, 20) for pitch in (-15, -5, 5, 15)):
        measured = rotation.to_vss_deg(mount.T @ rotation.from_vss_deg((yaw - 2) / gain, pitch, 0))
        rows.append(";".join(f"{angle:.2f}".replace(".", ",") for angle in (yaw, pitch, *measured)))
    path.write_text("\r\n".join(rows))
    return path


def test_commands_in_sequence_build_profile_that_dms_applies(run_cli, tmp_path, image_directory):
    result = run_calibrate("intrinsics", image_directory, *CHESSBOARD_OPTIONS, "--out", "cab.yaml", cwd=tmp_path)
    assert "finding the board: 50%" in result.stderr
    assert "Directions are within 0.0" in result.stdout

    cv2.imwrite("square.png", scenes.render_board(PINHOLE, CHARUCO, scenes.make_forward_board_pose(MOUNT)))
    run_cli("mount", "square.png", "--camera", "cab.yaml", "--drive", "left")
    assert rotation.compute_geodesic_deg(read_profile(tmp_path / "cab.yaml").mount.camera_to_vehicle, MOUNT) < 0.2

    output = run_cli("correction", write_samples(tmp_path / "samples.csv"), "--camera", "cab.yaml", "--plot", "fit.svg")
    assert "pitch not corrected" in output
    assert "the previous profile is cab.yaml.bak2" in output
    assert "Yaw error" in (tmp_path / "fit.svg").read_text()
    assert "Left-hand drive" in run_cli("show", "cab.yaml")
    assert read_profile(tmp_path / "cab.yaml.bak1").mount is None

    result = run_dms("run", PORTRAIT_CLIP, "--camera", tmp_path / "cab.yaml", "--precision", "fp32", "--jsonl", "-")
    assert "in the vehicle" in result.stderr
    for face in (record["face"] for record in parse_records(result.stdout)):
        head = rotation.from_vss_deg(face["yaw_deg"], face["pitch_deg"], face["roll_deg"])
        yaw_deg, pitch_deg, _ = rotation.to_vss_deg(MOUNT @ head)
        assert face["vehicle_yaw_deg"] == pytest.approx(1.2 * yaw_deg + 2, abs=0.3)
        assert face["vehicle_pitch_deg"] == pytest.approx(pitch_deg, abs=0.3)


def test_commands_when_step_is_repeated_drop_only_invalidated_sections(
    run_cli, tmp_path, image_directory, profile_path
):
    def measure_mount(mount):
        cv2.imwrite("square.png", scenes.render_board(PINHOLE, CHARUCO, scenes.make_forward_board_pose(mount)))
        return run_cli("mount", "square.png", "--camera", profile_path, "--drive", "right")

    measure_mount(MOUNT)
    run_cli("correction", write_samples(tmp_path / "samples.csv"), "--camera", profile_path)
    run_cli("intrinsics", image_directory, *CHESSBOARD_OPTIONS, "--out", profile_path)
    measure_mount(MOUNT)
    assert read_profile(profile_path).correction
    assert "earlier correction became invalid" in measure_mount(rotation.from_vss_deg(-20, 10, 3))
    zoomed_path = write_profile(tmp_path / "zoomed.yaml", make_pinhole_matrix(800))
    assert "earlier mount became invalid" in run_cli("import", zoomed_path, "--out", profile_path)
    profile = read_profile(profile_path)
    assert profile.mount is None
    assert profile.correction is None
    assert profile.driver.side == "right"


def test_intrinsics_on_video_keeps_one_sharp_view_per_pause(run_cli, tmp_path):
    video = scenes.write_moving_board_video(tmp_path / "board.avi", PINHOLE, CHARUCO, 12, held_s=0.3)
    run_cli("intrinsics", video, "--out", "cab.yaml")
    profile = read_profile(tmp_path / "cab.yaml")
    assert 10 <= profile.lens_quality.views <= 12
    assert profile.camera.matrix[0, 0] == pytest.approx(PINHOLE.focal_px, rel=0.005)


def test_intrinsics_with_duplicate_and_damaged_images_excludes_them(run_cli, tmp_path, image_directory, front):
    directory = shutil.copytree(image_directory, tmp_path / "views")
    shutil.copy(directory / "view1.jpg", directory / "view1 copy.jpg")
    (directory / "broken.jpg").write_text("not an image")
    cv2.imwrite(str(directory / "face.jpg"), front[:300])
    output = run_cli("intrinsics", directory, *CHESSBOARD_OPTIONS, "--out", "cab.yaml")
    assert "broken.jpg is empty" in output
    assert "duplicates: view1" in output
    assert "board in face.jpg" in output
    assert "14 views" in output
    cv2.imwrite(str(directory / "wide.jpg"), cv2.resize(cv2.imread(str(directory / "view1.jpg")), (800, 600)))
    assert "but wide.jpg is 800×600" in run_cli(
        "intrinsics", directory, *CHESSBOARD_OPTIONS, "--out", "cab.yaml", expected_status=1
    )


def test_intrinsics_with_unusable_views_explains_and_writes_nothing(run_cli, tmp_path, image_directory):
    few_views_directory = scenes.render_directory(tmp_path / "few", PINHOLE, CHESSBOARD, 3)
    for index in range(5):
        shutil.copy(few_views_directory / "view0.jpg", few_views_directory / f"copy{index}.jpg")
    frontal_directory = scenes.render_directory(tmp_path / "frontal", PINHOLE, CHESSBOARD, 8, tilt_deg=2, frontal=True)
    for directory, board, explanation in [
        (few_views_directory, "chessboard:9x6", "too few views of the board: 3"),
        (frontal_directory, "chessboard:9x6", "Tilt the board"),
        (image_directory, "chessboard:10x7", "appear to show chessboard:9x6"),
        (image_directory, "chessboard:8x6", "appear to show chessboard:9x6"),
    ]:
        assert explanation in run_cli("intrinsics", directory, "--board", board, "--out", "cab.yaml", expected_status=1)
    assert not list(tmp_path.glob("cab*"))


def test_mount_from_head_sets_rotation_and_region(run_cli, profile_path, front):
    cv2.imwrite(
        "ahead.png", forward_image := scenes.render_rotated_photo(PINHOLE, front, rotation.from_vss_deg(-15, 0, 0), 900)
    )
    assert "from a head" in run_cli(
        "mount", "ahead.png", "--camera", profile_path, "--from", "head", "--drive", "left", "--precision", "fp32"
    )
    face = FaceTracker(profile_path, precision="fp32").update(forward_image, 0)
    assert face.vehicle_angles_deg == pytest.approx((0, 0, 0), abs=0.05)
    assert read_profile(profile_path).driver.region[0] > 0.15
    run_cli("mount", "--camera", profile_path, "--region", "0.1,0.2,0.6,1")
    profile = read_profile(profile_path)
    assert profile.driver.region == (0.1, 0.2, 0.6, 1)
    assert profile.mount.measured_from == "head"


def test_import_with_source_binds_profile_to_that_camera(run_cli, tmp_path, profile_path, front):
    with serve_network_camera(front) as scene:
        run_cli("import", profile_path, "--source", scene.url)
        (saved_path,) = (tmp_path / "profiles").iterdir()
        assert "hunter2" not in saved_path.name + saved_path.read_text()
        assert str(saved_path) in run_cli("show", scene.url.replace("hunter2", "changed"))
        other_url = scene.url.replace("video", "rear")
        assert "there is no profile for" in run_cli("show", other_url, expected_status=1)
        result = run_dms("run", other_url, "--camera", saved_path)
        assert result.returncode == 1
        assert "/video.mjpg, but this is http://127.0.0.1" in result.stderr
        assert "hunter2" not in result.stderr
        assert "but this is" in run_cli(
            "import", profile_path, "--source", other_url, "--out", saved_path, expected_status=1
        )
        run_cli("import", saved_path, "--source", other_url)
        assert "/rear.mjpg, 640×480" in run_cli("show", other_url)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("intrinsics nowhere --out a.yaml", "nowhere does not exist"),
        ("intrinsics .", "give --out FILE"),
        ("intrinsics . --out missing/a.yaml", "cannot write missing/a.yaml"),
        ("intrinsics cab.yaml --out a.yaml", "not a video"),
        (f"intrinsics {PORTRAIT_CLIP} --out a.yaml", "found in 0 of the 315"),
        (f"mount {PORTRAIT_CLIP} --camera cab.yaml", "no board was found"),
        ("mount --camera cab.yaml", "nothing to set"),
        ("mount --camera cab.yaml --drive left --region 0,0,640,480", "from 0 to 1"),
        ("mount --drive left", "--camera"),
        ("correction bad.csv --camera cab.yaml", "implausible, so there is no correction. Nothing was saved"),
        ("correction bad.csv --plot bad.csv", "would overwrite it"),
        ("show missing.yaml", "does not exist"),
        ("import cab.yaml --out cab.yaml", "would overwrite it"),
        ("board --out board.png", ".pdf"),
        ("wizard /dev/video987", "no camera at"),
    ],
)
def test_commands_with_invalid_input_change_no_file(run_cli, tmp_path, profile_path, arguments, message):
    write_samples(tmp_path / "bad.csv", gain=2.5)
    contents_before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in run_cli(*arguments.split(), expected_status=1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents_before
