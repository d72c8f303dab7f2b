import fcntl
import json
from typing import get_args

import cv2
import numpy as np
import pytest

from dms_common.labels import read_labels
from dms_simulation.choices import LIGHTING_KINDS
from dms_simulation.cli import main
from dms_simulation.dataset.faces import ImageOptions, render_faces
from dms_simulation.dataset.sampling import sample_shot
from dms_simulation.rendering.masks import Region
from dms_simulation.scene.appearance import BeardStyle, Eyewear, HairStyle, Headwear, sample_appearance
from dms_simulation.seeds import BENCHMARK_SEEDS, TRAINING_SEEDS, get_companion_seed
from edge.geometry import rotation
from edge.geometry.camera import Camera
from edge.geometry.landmarks import compute_nme_percent
from tests.simulation.support import HEAD_PATH, needs_head
from tests.support import make_pinhole_matrix


def run_dataset(directory, count, *options):
    return main(["dataset", "--count", str(count), "--out", str(directory), "--head", str(HEAD_PATH), *options])


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dataset")
    assert run_dataset(directory, 26, "--size", "96", "--jobs", "2") == 0
    return directory


@pytest.fixture
def dataset_copy(dataset, tmp_path):
    for name, content in read_files(dataset).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    return tmp_path


def test_seed_ranges_are_disjoint():
    assert TRAINING_SEEDS[-1] < BENCHMARK_SEEDS[0]


@pytest.mark.parametrize("seeds", [TRAINING_SEEDS, BENCHMARK_SEEDS])
@pytest.mark.parametrize("index", [0, -1])
def test_companion_seed_stays_in_the_drivers_range(seeds, index):
    assert get_companion_seed(seeds[index]) in seeds
    assert get_companion_seed(seeds[index]) != seeds[index]


def test_sample_appearance_with_same_seed_is_equal():
    assert sample_appearance(5) == sample_appearance(5)
    assert sample_appearance(5).shape != sample_appearance(6).shape


def test_sample_appearance_covers_every_trait():
    drivers = [sample_appearance(seed) for seed in range(300)]
    apertures_mm = np.array([driver.shape.resting_aperture_mm for driver in drivers])
    assert 5 <= apertures_mm.min() < 5.5
    assert 11.5 < apertures_mm.max() <= 12
    assert np.histogram([driver.skin.tone for driver in drivers], 6, (0, 1))[0].min() > 30
    assert {driver.hair.style for driver in drivers} == set(get_args(HairStyle))
    assert {driver.hair.beard for driver in drivers} == set(get_args(BeardStyle))
    assert {driver.eyewear for driver in drivers} == set(get_args(Eyewear))
    assert {driver.headwear for driver in drivers} == set(get_args(Headwear))
    assert {driver.has_mask for driver in drivers} == {True, False}
    assert {driver.hair.fringe_end_mm is None for driver in drivers} == {True, False}


def test_sample_shot_covers_the_pose_range():
    rng = np.random.default_rng(0)
    shots = [sample_shot(rng, None) for _ in range(600)]
    angles = np.array(
        [rotation.to_vss_deg(shot.viewpoint.camera_to_vehicle.T @ shot.pose.head_rotation) for shot in shots]
    )
    assert angles[:, :2].max(axis=0) == pytest.approx([100, 60], abs=3)
    assert angles[:, :2].min(axis=0) == pytest.approx([-100, -60], abs=3)


@needs_head
def test_dataset_is_readable_as_labels_jsonl(dataset):
    labels = read_labels(dataset)
    assert len(labels) == 26
    assert len({label.subject for label in labels}) == 2
    assert {cv2.imread(str(dataset / label.image)).shape for label in labels} == {(96, 96, 3)}
    assert all(0 < value < 96 for label in labels for value in label.box)


@needs_head
def test_dataset_rows_have_the_documented_keys(dataset):
    row = json.loads((dataset / "labels.jsonl").read_text().splitlines()[0])
    assert row.keys() - {"eyes_closed"} == {
        *("image", "subject", "box", "points", "points_3d_projected", "pose", "irises", "gaze_deg", "gaze_in_head_deg"),
        *("eyelid_aperture_mm", "resting_aperture_mm", "eyes_visible", "irises_visible", "mouth_visible", "jaw_open"),
        *("distance_mm", "attributes"),
    }


@needs_head
def test_dataset_resumed_after_a_partial_row_equals_an_uninterrupted_run(dataset, dataset_copy):
    rows = (dataset / "labels.jsonl").read_bytes().splitlines(keepends=True)
    (dataset_copy / "labels.jsonl").write_bytes(b"".join(rows[:17]) + rows[17][:100])
    (dataset_copy / json.loads(rows[17])["image"]).unlink()
    assert run_dataset(dataset_copy, 26, "--size", "96", "--jobs", "1") == 0
    assert read_files(dataset_copy) == read_files(dataset)


@needs_head
def test_dataset_with_smaller_count_deletes_nothing(dataset, dataset_copy):
    assert run_dataset(dataset_copy, 5, "--size", "96") == 0
    assert read_files(dataset_copy) == read_files(dataset)


@needs_head
def test_dataset_resumed_with_other_options_is_refused(dataset, dataset_copy, capsys):
    assert run_dataset(dataset_copy, 40, "--size", "128") == 1
    assert "started with size 96" in capsys.readouterr().err
    assert read_files(dataset_copy) == read_files(dataset)


@needs_head
def test_dataset_while_another_run_writes_is_refused(dataset_copy, capsys):
    with (dataset_copy / "labels.jsonl").open("rb") as labels:
        fcntl.flock(labels, fcntl.LOCK_EX)
        assert run_dataset(dataset_copy, 40, "--size", "96") == 1
    assert "another run" in capsys.readouterr().err


@needs_head
def test_dataset_into_a_users_own_dataset_is_refused(tmp_path, capsys):
    (tmp_path / "labels.jsonl").write_text('{"image": "mine.jpg"}')
    assert run_dataset(tmp_path, 5) == 1
    assert "did not write" in capsys.readouterr().err
    assert list(read_files(tmp_path).values()) == [b'{"image": "mine.jpg"}']


def test_dataset_reaching_benchmark_seeds_is_refused(tmp_path, capsys):
    assert run_dataset(tmp_path, 100, "--first-driver", str(TRAINING_SEEDS[-1])) == 1
    assert "reserved for benchmarks" in capsys.readouterr().err


@needs_head
@pytest.mark.parametrize("kind", LIGHTING_KINDS)
def test_render_faces_is_grey_only_in_infrared(renderer, kind):
    (face,) = render_faces(renderer, 0, range(1), ImageOptions(96, (kind,)))
    assert face.image.shape == ((96, 96) if kind == "infrared" else (96, 96, 3))


@needs_head
def test_render_faces_through_a_distorted_lens_labels_the_cropped_image(renderer):
    camera = Camera("lens", 640, 480, make_pinhole_matrix(420), np.array([-0.28, 0.08, 0, 0, 0]))
    faces = list(render_faces(renderer, 1, range(12), ImageOptions(camera=camera)))
    visible_eyes = [(face, index) for face in faces for index in range(2) if face.label.eyes_visible[index] > 0.9]
    assert len(visible_eyes) > 6
    for face, index in visible_eyes:
        is_eye = np.isin(face.masks.regions, range(Region.LEFT_EYELIDS + index, len(Region), 2))
        pixels = (np.argwhere(is_eye)[:, ::-1] + 0.5) / face.masks.scale - 0.5
        # The eyelids' points only: in an oblique view, the eyeball hides the far corner.
        points = np.array(face.label.points)[np.array([37, 38, 40, 41]) + 6 * index]
        assert np.linalg.norm(points[:, None] - pixels, axis=2).min(axis=1).max() < 1


@needs_head
@pytest.mark.slow
def test_tracker_on_uncovered_renders_agrees_with_the_labels(renderer, tracker):
    errors_deg, point_errors_percent, face_count = [], [], 0
    for seed in range(40):
        for face in render_faces(renderer, seed, range(4), ImageOptions()):
            label, expected = face.label, rotation.from_aflw_deg(*face.label.pose)
            if label.attributes["hand"] or label.attributes["mask"] or rotation.compute_off_axis_deg(expected) > 45:
                continue
            face_count += 1
            for found in tracker.detect(face.image)[:1]:
                errors_deg.append(np.subtract(rotation.to_vss_deg(found.view_rotation), rotation.to_vss_deg(expected)))
                point_errors_percent.append(compute_nme_percent(found.landmarks, np.array(label.points)))
    assert len(errors_deg) > 0.9 * face_count > 50
    assert np.abs(np.median(errors_deg, axis=0)).max() < 2.5
    assert np.abs(errors_deg).mean(axis=0).max() < 5
    assert np.median(point_errors_percent) < 7
