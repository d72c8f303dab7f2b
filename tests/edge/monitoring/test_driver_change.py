"""A change of driver, from scripted embeddings and scenarios."""

from dataclasses import replace

import numpy as np
import pytest

from edge.geometry import rotation
from edge.monitoring.driver_change import DriverChangeDetector, FaceSample
from tests.edge.monitoring.scenarios import (
    ScriptedScenario,
    close_eyes,
    look_at_road,
    look_away,
)

EMBEDDINGS = np.eye(96)
YAWN = look_at_road(2, mouth=0.9)
CHANGE_EVENTS = ["driver_changed start", "driver_changed end"]


def find_change_indices(people, lost_indices=(), yaws_deg=None):
    """Each of `people` is an index into `EMBEDDINGS`, or an embedding."""
    detector = DriverChangeDetector()
    rng = np.random.default_rng(0)
    indices = []
    for index, person in enumerate(people):
        if index in lost_indices:
            detector.should_sample(index / 4, None, None)
        embedding = (EMBEDDINGS[person] if isinstance(person, int) else person) + rng.normal(0, 0.02, 96)
        direction = rotation.from_vss_deg(yaws_deg[index] if yaws_deg else 0, 0, 0)[:, 2]
        if detector.add_sample(FaceSample(index / 4, embedding / np.linalg.norm(embedding), direction)):
            indices.append(index)
    return indices


def play_after_change(scenario, *segments):
    scenario.engine.report_driver_change()
    return [f"{event.event} {event.phase}" for event in scenario.play(*segments)]


def test_similar_face_is_a_change_only_after_a_break_and_in_a_known_pose():
    people = [0] * 10 + [0.55 * EMBEDDINGS[0] + 0.835 * EMBEDDINGS[1]] * 10
    assert find_change_indices(people, lost_indices=[10]) == [15]
    assert find_change_indices(people) == []
    assert find_change_indices(people, [10], yaws_deg=[0] * 10 + [30] * 10) == []


def test_six_samples_of_another_person_replace_the_template():
    assert find_change_indices([0] * 10 + [1] * 20 + [0] * 10) == [15, 35]


@pytest.mark.parametrize("outliers", [[1], [1] * 5, [1, 1, 1, 0, 1, 1, 1], list(range(1, 30))], ids=str)
def test_few_or_inconsistent_mismatches_are_no_change(outliers):
    assert find_change_indices([0] * 10 + outliers + [0] * 10) == []


def test_driver_change_resets_forward_pose_and_fatigue():
    scenario = ScriptedScenario(look_at_road(50), YAWN, look_at_road(3), YAWN, look_at_road(3))
    assert scenario.state.perclos_percent == 0
    events = play_after_change(scenario, look_at_road(8, yaw=-30), replace(YAWN, yaw=-30), look_at_road(2, yaw=-30))
    assert events == [*CHANGE_EVENTS, "yawn start", "yawn end"]  # neither a distraction nor a third yawn
    assert scenario.state.zone == "road"
    assert scenario.state.perclos_percent is None


@pytest.mark.parametrize(("segment", "alert"), [(close_eyes(4), "sleep"), (look_away(4), "long_distraction")])
def test_driver_change_does_not_end_an_active_alert(segment, alert):
    scenario = ScriptedScenario(look_at_road(50), segment)
    assert f"{alert} end" not in play_after_change(scenario, segment, segment)
    assert alert in scenario.state.alerts


def test_driver_change_does_not_end_drowsy():
    scenario = ScriptedScenario(look_at_road(40), *[YAWN, look_at_road(3)] * 3)
    assert play_after_change(scenario, look_at_road(100)) == CHANGE_EVENTS
    assert scenario.state.alerts == ("drowsy",)


def test_driver_change_during_yawn_ends_it_and_learns_the_new_pose():
    events = play_after_change(ScriptedScenario(look_at_road(50), YAWN), look_at_road(10), look_away(4))
    assert events == [*CHANGE_EVENTS, "yawn end", "long_distraction start"]
