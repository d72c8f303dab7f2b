"""`bench-alerts --simulate`. Every figure here is simulated."""

import json
import shutil
from collections import Counter

import pytest

from dms_benchmarks.alerts.cli import main
from dms_benchmarks.alerts.simulated import build_matrix, select_shard, select_subset
from dms_simulation.scenarios import list_scenarios
from dms_simulation.seeds import TRAINING_SEEDS
from tests.simulation.support import HEAD_PATH, needs_head

NETWORK_OPTIONS = ("--backend", "onnxruntime", "--precision", "fp32")


def run_simulation(json_path, *options):
    assert (
        main(["--simulate", "--head", str(HEAD_PATH), "--json", str(json_path), *NETWORK_OPTIONS, *map(str, options)])
        == 0
    )
    return json.loads(json_path.read_text())


@pytest.fixture(scope="module")
def matrix():
    return build_matrix(24, 10.0, False, None, "key")


def test_matrix_has_every_scenario_for_24_drivers_outside_training_seeds(matrix):
    assert Counter(job.scenario_name for job in matrix) == dict.fromkeys(list_scenarios(), 24)
    assert len({job.seed for job in matrix}) == 24
    assert not any(job.seed in TRAINING_SEEDS for job in matrix)


def test_matrix_has_two_hours_of_attentive_driving(matrix):
    assert sum(job.estimate_frame_count() for job in matrix if job.scenario_name == "attentive") == 10 * 7200


@pytest.mark.parametrize("factor", ["scenario_name", "seed"])
def test_matrix_is_balanced_within_each_level(matrix, factor):
    for level in {getattr(job, factor) for job in matrix}:
        options = [job.options for job in matrix if getattr(job, factor) == level]
        assert len({(each.mount, each.lighting) for each in options}) == 16
        for counts in (Counter(each.mount for each in options), Counter(each.lighting for each in options)):
            assert max(counts.values()) - min(counts.values()) <= 1


def test_matrix_keys_are_unique_and_depend_on_options(matrix):
    jobs = [*matrix, *build_matrix(1, 15.0, False, None, "key"), *build_matrix(1, 10.0, True, None, "key")]
    jobs += build_matrix(1, 10.0, False, None, "other simulator")
    assert len({repr(job.compute_key()) for job in jobs}) == len(jobs)


def test_subset_has_each_scenario_once_and_every_mount_and_lighting(matrix):
    subset = select_subset(matrix)
    assert [job.scenario_name for job in subset] == list_scenarios()
    assert len({job.options.mount for job in subset}) == 4
    assert len({job.options.lighting for job in subset}) == 4


def test_shards_partition_matrix_evenly(matrix):
    shards = [select_shard(matrix, number, 4) for number in range(1, 5)]
    assert sorted(job.name for shard in shards for job in shard) == sorted(job.name for job in matrix)
    frame_counts = [sum(job.estimate_frame_count() for job in shard) for shard in shards]
    assert max(frame_counts) < 1.02 * min(frame_counts)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--head", "missing.npz"), "missing.npz"),
        (("--shard", "1/2"), "Pass --backend and --precision"),
        (("--seat", "left"), "--seat applies only with LABELS.csv"),
        pytest.param(("--head", str(HEAD_PATH), "--scenario", "nap"), "'nap' is not shipped", marks=needs_head),
    ],
)
def test_simulate_with_invalid_option_gives_one_error(options, message, capsys):
    assert main(["--simulate", *options]) == 1
    assert message in capsys.readouterr().err


@needs_head
@pytest.mark.slow
def test_merged_shards_give_report_of_uncached_run(tmp_path, capsys):
    options = ("--scenario", "microsleep", "--drivers", 2, "--calibrated")
    for number in (1, 2):
        run_simulation(tmp_path / "shard.json", *options, "--shard", f"{number}/2", "--cache", tmp_path / str(number))
        shutil.copytree(tmp_path / str(number), tmp_path / "merged", dirs_exist_ok=True)
    capsys.readouterr()
    plot_path = tmp_path / "merged.svg"
    report = run_simulation(tmp_path / "merged.json", *options, "--cache", tmp_path / "merged", "--plots", plot_path)
    output = capsys.readouterr()
    assert "tracked 0 of 2 clips" in output.err
    assert report == run_simulation(tmp_path / "uncached.json", *options, "--no-cache")
    assert report["simulated"] is True
    assert "event (simulated)" in output.out
    assert "Recall by mount (simulated)" in plot_path.read_text()


@needs_head
@pytest.mark.slow
def test_subset_meets_floors(tmp_path):
    """Each floor is about one event below the measured figure, because renders vary with Mesa's version."""
    report = run_simulation(tmp_path / "subset.json", "--subset")
    events = report["events"]
    assert report["behaviours"]["detected_count"] >= 18
    assert events["long_distraction"]["detected_count"] >= 7
    assert events["microsleep"]["detected_count"] >= 4
    assert events["sleep"]["recall"] == 1
    assert events["unresponsive"]["recall"] == 1
    assert report["warnings"]["false_count"] <= 1
    assert report["warnings"]["wrong_type_count"] <= 6
    assert report["glances_reported_as_sleep"]["count"] <= 1
    assert report["warnings"]["delay_s"]["median"] <= 0.5
