"""The scorer, on planted detections, misses, delays and false alerts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dms_benchmarks.alerts.evaluation import ClipResult
from dms_benchmarks.alerts.labels import Label
from dms_benchmarks.alerts.matching import BEHAVIOUR_EVENTS, score_clip
from dms_benchmarks.alerts.summary import build_report, compute_poisson_interval, compute_wilson_interval
from dms_benchmarks.alerts.timeline import Alert, Timeline
from edge import DmsError
from edge.monitoring.rules import Rules


def score_alerts(labels, alerts, duration_s=600, speed_kmh=80.0, is_standby=False, is_face_seen=True, **rules):
    """Return the report of one clip. Each of `alerts` is an event, a start time and optionally an end time."""
    times_s = np.arange(10 * duration_s) / 10
    columns = (np.full(len(times_s), value) for value in (speed_kmh, is_face_seen, True, is_standby, False))
    alerts = sorted((Alert(event, span_s[0], span_s[-1]) for event, *span_s in alerts), key=lambda each: each.start_s)
    score = score_clip("a.mp4", map(Label._make, labels), Timeline(alerts, times_s, *columns), Rules(**rules), 0.5)
    return build_report([ClipResult("a.mp4", {}, score, None)])


def list_errors(report):
    return {
        key: [(item["event"], item["start_s"]) for item in report[key]]
        for key in ("misses", "false_alerts", "wrong_type_alerts")
        if report[key]
    }


def test_score_with_planted_miss_delays_and_false_alert_reports_each():
    labels = [("sleep", start_s, start_s + 4.9) for start_s in (100, 200, 300, 400)]
    report = score_alerts(labels, [("sleep", 103.1), ("sleep", 203.3), ("sleep", 404), ("sleep", 900)], 1824)
    sleep = report["events"]["sleep"]
    assert sleep["recall"] == 0.75
    assert sleep["recall_interval"] == pytest.approx((0.3006, 0.9544), abs=1e-4)
    assert sleep["delay_s"] == pytest.approx({"min": 0.1, "median": 0.3, "p95": 0.93, "max": 1.0})
    assert sleep["false_per_hour"] == pytest.approx(2, abs=0.001)  # 24 s of the 1824 s are labelled
    assert list_errors(report) == {"misses": [("sleep", 300)], "false_alerts": [("sleep", 900)]}
    assert report["misses"][0]["clip"] == "a.mp4"


CLOSURE_ALERTS = [("microsleep", 11), ("sleep", 13), ("unresponsive", 16)]
YAWNS = [("yawn", start_s, start_s + 4) for start_s in (10, 30, 50)]
YAWN_ALERTS = [("yawn", start_s + 1.2) for start_s in (10, 30, 50)]
SHORT_GLANCES = [("long_distraction", start_s, start_s + 2) for start_s in range(10, 28, 3)]


@pytest.mark.parametrize(
    ("labels", "alerts"),
    [
        pytest.param([("microsleep", 10, 17)], CLOSURE_ALERTS, id="escalation of a closure"),
        pytest.param([("unresponsive", 10, 17)], CLOSURE_ALERTS, id="earlier stages of a closure"),
        pytest.param([("long_distraction", 10, 17)], [("long_distraction", 13), ("unresponsive", 16)], id="glance"),
        pytest.param(YAWNS, [*YAWN_ALERTS, ("drowsy", 51.2)], id="drowsy after yawns"),
        pytest.param([("sleep", 40, 50)], [("sleep", 43), ("drowsy", 49)], id="drowsy by PERCLOS"),
        pytest.param(SHORT_GLANCES, [("short_distraction", 24)], id="sum of short glances"),
        pytest.param([("microsleep", 10, 20)], [("microsleep", 11, 13), ("microsleep", 15)], id="repeated"),
        pytest.param([("microsleep", 10, 12), ("microsleep", 12.3, 15)], [("microsleep", 11, 16)], id="still active"),
        pytest.param([("microsleep", 10, 10.8)], [("microsleep", 10.9)], id="just below the threshold"),
        pytest.param([("microsleep", 10, 10.2)], [], id="far below the threshold"),
        pytest.param([("sleep", 598, 610)], [], id="cut off by the clip's end"),
        pytest.param([], [("eyes_unseen", 9), ("blink", 20), ("driver_changed", 30)], id="unlabelled notices"),
        pytest.param([("sleep", 10, 14)], [("sleep", 14.5)], id="at the tolerance"),
    ],
)
def test_score_with_alerts_that_labels_explain_reports_no_error(labels, alerts):
    assert list_errors(score_alerts(labels, alerts)) == {}


@pytest.mark.parametrize(
    ("labels", "alerts", "expected"),
    [
        ([("sleep", 10, 14)], [("sleep", 14.6)], {"misses": [("sleep", 10)], "false_alerts": [("sleep", 14.6)]}),
        ([("sleep", 10, 14)], [("sleep", 5, 20)], {"misses": [("sleep", 10)], "false_alerts": [("sleep", 5)]}),
        ([("sleep", 10, 14)], [("microsleep", 11)], {"misses": [("sleep", 10)]}),
        ([("microsleep", 10, 12)], [("microsleep", 11), ("sleep", 12)], {"wrong_type_alerts": [("sleep", 12)]}),
        ([("long_distraction", 10, 11)], [("long_distraction", 11)], {"false_alerts": [("long_distraction", 11)]}),
        (YAWNS[:2], [*YAWN_ALERTS[:2], ("drowsy", 40)], {"false_alerts": [("drowsy", 40)]}),
        (YAWNS, [*YAWN_ALERTS, ("drowsy", 400)], {"false_alerts": [("drowsy", 400)]}),
        (YAWNS[:1], [("yawn", 11), ("microsleep", 12)], {"wrong_type_alerts": [("microsleep", 12)]}),
        ([("blink", 10, 10.3)], [("microsleep", 10.5)], {"false_alerts": [("microsleep", 10.5)]}),
        (
            [("eyes_unseen", 10, 30)],
            [("eyes_unseen", 19), ("eyes_unseen", 90)],
            {"false_alerts": [("eyes_unseen", 90)]},
        ),
        ([("sleep", 10, 14), ("sleep", 14.2, 18)], [("sleep", 13, 14.1)], {"misses": [("sleep", 14.2)]}),
    ],
)
def test_score_with_planted_error_reports_exactly_it(labels, alerts, expected):
    assert list_errors(score_alerts(labels, alerts)) == expected


def test_score_with_glance_reported_as_sleep_is_miss_and_wrong_type():
    report = score_alerts([("long_distraction", 10, 15)], [("microsleep", 11), ("sleep", 13), ("eyes_unseen", 5, 12)])
    assert report["warnings"]["false_count"] == 0
    assert report["warnings"]["wrong_type_count"] == 2
    assert report["events"]["long_distraction"]["reported_as"] == {"microsleep": 1, "sleep": 1}
    assert report["glances_reported_as_sleep"]["fraction"] == 1
    assert report["misses"][0]["notices"] == ("eyes_unseen",)


@pytest.mark.parametrize(
    ("label", "options", "reason"),
    [
        (("sleep", 10, 14), {"sleep_s": 5}, "shorter_than_threshold"),
        (("long_distraction", 10, 14), {"speed_kmh": 30, "long_distraction_slow_s": 5}, "shorter_than_threshold"),
        (("long_distraction", 10, 14), {"speed_kmh": 10}, "below_speed"),
        (("short_distraction", 10, 30), {"short_distraction_s": None}, "rule_off"),
        (("sleep", 10, 14), {"is_standby": True}, "standby"),
    ],
)
def test_score_with_label_that_rules_exempt_excludes_it_from_recall(label, options, reason):
    report = score_alerts([label], [], **options)
    assert report["events"][label[0]]["recall"] is None
    assert report["excluded_labels"][0]["reason"] == reason


def test_score_in_standby_without_face_is_miss():
    assert score_alerts([("sleep", 10, 14)], [], is_standby=True, is_face_seen=False)["events"]["sleep"]["recall"] == 0


def test_score_with_labelled_blinks_pairs_them_one_to_one():
    report = score_alerts([("blink", 10, 10.2), ("blink", 10.4, 10.6)], [("blink", 10.3), ("blink", 50)])
    assert report["events"]["blink"]["recall"] == 0.5
    assert report["events"]["blink"]["false_per_hour"] == 6
    assert report["warnings"]["false_count"] == 0


def test_score_with_label_after_clip_raises():
    with pytest.raises(DmsError, match=r"a\.mp4: the sleep label from 4400 s .* spans 0 s to 600 s"):
        score_alerts([("sleep", 4400, 8900)], [])


SPANS = st.lists(st.tuples(st.sampled_from(BEHAVIOUR_EVENTS), st.floats(0, 40), st.floats(0, 15)), max_size=8)


@given(SPANS, SPANS)
def test_score_with_any_labels_and_alerts_accounts_for_each_once(labels, alerts):
    labels, alerts = ([(event, t_s, t_s + length_s) for event, t_s, length_s in each] for each in (labels, alerts))
    report = score_alerts(labels, alerts, 60)
    assert sum(len(report[key]) for key in ("detections", "misses", "excluded_labels")) == len(labels)
    matched_count = sum(each["delay_s"] is not None for each in report["detections"])
    other_counts = (report["behaviours"][f"{key}_count"] for key in ("false", "wrong_type", "repeated", "implied"))
    assert matched_count + sum(other_counts) == len(alerts)


@pytest.mark.parametrize(("count", "expected"), [(0, (0, 3.689)), (1, (0.025, 5.572)), (10, (4.795, 18.390))])
def test_poisson_interval_is_near_exact_interval(count, expected):
    assert compute_poisson_interval(count) == pytest.approx(expected, abs=0.025)


def test_wilson_interval_without_failures_has_lower_bound():
    assert compute_wilson_interval(24, 24) == pytest.approx((0.862, 1), abs=0.001)
