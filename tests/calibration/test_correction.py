"""Run with -s for the figure in docs/benchmarks.md."""

import math
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dms_calibration.correction.fitting import fit_correction
from dms_calibration.correction.plot import render_plot_svg
from dms_calibration.correction.samples import (
    CorrectionSample,
    compute_target_angles_deg,
    format_samples_csv,
    read_samples,
)
from edge import DmsError
from edge.geometry import rotation
from edge.geometry.camera import Camera
from edge.geometry.vehicle import Mount
from edge.profiles.profile import Profile

GRID_DEG = np.array([(yaw, pitch, 0.0) for yaw in range(-40, 41, 20) for pitch in range(-20, 21, 10)])
GAINS = np.array([1.18, 0.85, 1])
OFFSETS_DEG = np.array([-4.0, 3.0, 0])
MOUNT = Mount(-28, 12, 3)


def simulate_measured_deg(true_deg, gains=GAINS, offsets_deg=OFFSETS_DEG, mount=None):
    angles_deg = (true_deg - offsets_deg) / gains
    if mount is None:
        return angles_deg
    return np.array(
        [rotation.to_vss_deg(mount.camera_to_vehicle.T @ rotation.from_vss_deg(*row)) for row in angles_deg]
    )


def generate_samples(true_deg=GRID_DEG, seed=0, outlier_count=0, **options):
    rng = np.random.default_rng(seed)
    measured_deg = simulate_measured_deg(true_deg, **options) + rng.normal(0, 1, true_deg.shape)
    outlier_indices = rng.choice(len(true_deg), outlier_count, replace=False)
    measured_deg[outlier_indices, :2] += rng.choice([-1, 1], (outlier_count, 2)) * rng.uniform(
        15, 40, (outlier_count, 2)
    )
    return [
        CorrectionSample(str(index), tuple(true_row), tuple(measured_row))
        for index, (true_row, measured_row) in enumerate(zip(true_deg, measured_deg, strict=True))
    ]


def test_fit_correction_with_noise_and_outliers_recovers_gain_and_offset():
    biases_deg = []
    for seed in range(100):
        fit = fit_correction(generate_samples(seed=seed, outlier_count=2, mount=MOUNT), MOUNT, {})
        profile = Profile(Camera.from_default_fov(640, 480), mount=MOUNT, correction=fit.correction)
        heads = (rotation.from_vss_deg(*row) for row in simulate_measured_deg(GRID_DEG, mount=MOUNT))
        corrected_deg = np.array([rotation.to_vss_deg(profile.to_vehicle_rotation(head)) for head in heads])
        biases_deg.append(np.abs(corrected_deg - GRID_DEG).mean(axis=0)[:2].max())
    print(f"\nresidual bias of the worse axis: mean {np.mean(biases_deg):.2f}°, worst {max(biases_deg):.2f}°")
    assert max(biases_deg) < 0.7


def test_fit_correction_reports_leave_one_out_errors_and_outliers():
    samples_with_outlier = generate_samples()
    samples_with_outlier[6] = samples_with_outlier[6]._replace(true_deg=(40.0, -10.0, 0.0))
    yaw, _, _ = fit_correction(samples_with_outlier, None, {}).axes
    assert "outliers ignored: 6" in str(yaw)
    without_first = fit_correction(samples_with_outlier[1:], None, {}).correction.yaw
    assert yaw.after_deg[0] == pytest.approx(
        without_first.gain * yaw.before_deg[0] + without_first.offset_deg, abs=0.01
    )
    assert yaw.line.error_before_deg > 3
    assert 0.5 < yaw.line.error_after_deg < 1.5


def test_fit_correction_with_narrow_axis_leaves_it_uncorrected():
    narrow_pitch_deg = GRID_DEG * (1, 0.2, 1)
    narrow_pitch_deg[0, 1] = 30  # a single extreme sample does not count towards the span
    fit = fit_correction(generate_samples(narrow_pitch_deg), None, {})
    assert fit.correction.pitch is None
    assert fit.correction.roll is None
    assert "must span 15°" in str(fit.axes[1])
    yaw, pitch, roll = rotation.to_vss_deg(fit.correction.apply(rotation.from_vss_deg(20, 7, -9)))
    assert yaw == pytest.approx(1.18 * 20 - 4, abs=0.7)
    assert pitch == pytest.approx(7)
    assert roll == pytest.approx(-9)


def test_fit_correction_with_few_repeated_targets_recovers_gain():
    fit = fit_correction(
        generate_samples(np.repeat([(0, 0, 0), (0, 0, 0), (0, 0, 0), (35, 0, 0), (-30, -20, 0.0)], 5, 0)), None, {}
    )
    yaw_gain, pitch_gain, _ = GAINS
    assert fit.correction.yaw.gain == pytest.approx(yaw_gain, abs=0.06)
    assert fit.correction.pitch.gain == pytest.approx(pitch_gain, abs=0.06)


def test_fit_correction_with_accurate_angles_gives_no_correction():
    fits = [fit_correction(generate_samples(seed=seed, gains=1, offsets_deg=0), None, {}) for seed in range(30)]
    assert sum(fit.correction is not None for fit in fits) <= 1
    assert "no axis would be improved" in fits[0].rejection_reason


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"gains": np.array([1.2, 2.0, 1])}, "not only the eyes"),
        ({"gains": np.array([-1, 1, 1])}, "signs disagree"),
        ({"gains": 57.3}, "in degrees"),
        ({"outlier_count": 9}, "disagree with the rest"),
        ({"offsets_deg": np.array([28, 0, 0])}, "relative to the camera"),
    ],
)
def test_fit_correction_with_implausible_samples_is_rejected(options, reason):
    fit = fit_correction(generate_samples(**options), Mount(0, 0, 0), {})
    assert fit.correction is None
    assert reason in "".join(map(str, fit.axes))


def test_fit_correction_with_too_few_samples_is_rejected():
    assert "9 samples are too few" in fit_correction(generate_samples()[:9], None, {}).rejection_reason


def test_fit_correction_with_constant_measurements_is_rejected():
    constant_samples = [sample._replace(measured_deg=(3.0, 3.0, 3.0)) for sample in generate_samples()]
    assert fit_correction(constant_samples, None, {}).correction is None


def test_render_plot_svg_marks_each_inlier_twice():
    svg = ElementTree.fromstring(render_plot_svg(fit_correction(generate_samples(outlier_count=2), None, {}).axes[:1]))
    assert len(svg.findall("{*}g/{*}circle")) == 2 * 23


def test_compute_target_angles_deg_points_head_at_target():
    yaw_deg, pitch_deg, _ = compute_target_angles_deg(50, 50, 0)
    assert yaw_deg == pytest.approx(45)
    assert pitch_deg == pytest.approx(0)

    yaw_deg, pitch_deg, _ = compute_target_angles_deg(60, -30, -25)
    nose_direction = rotation.from_vss_deg(yaw_deg, pitch_deg, 0) @ (0, 0, -1)
    assert nose_direction * math.hypot(60, 30, 25) == pytest.approx((-30, 25, -60))


CLEAN_CSV = "true_yaw,true_pitch,measured_yaw,measured_pitch\n-20.5,10,-17.25,8\n0,0,1.5,-2\n"


class YawAndPitch(NamedTuple):
    true_yaw: float
    true_pitch: float
    measured_yaw: float
    measured_pitch: float


def read_yaw_and_pitch(tmp_path, content):
    (tmp_path / "samples.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return [
        YawAndPitch(*sample.true_deg[:2], *sample.measured_deg[:2]) for sample in read_samples(tmp_path / "samples.csv")
    ]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN_CSV,
        "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
        CLEAN_CSV.replace("\n", "\r"),
        CLEAN_CSV.replace("pitch\n", "pitch\ndeg,deg,deg,deg\n") + CLEAN_CSV.splitlines()[0] + "\nTotal,10,-15.75,6\n",
        "sep=;\n" + CLEAN_CSV.replace(",", ";").replace(".", ","),
        CLEAN_CSV.replace(",", "\t").upper(),
        "Van 12, March,,\n,,,\n" + CLEAN_CSV.replace("\n", ",,\n\n") + "Taken at noon\n",
        CLEAN_CSV.replace("-20.5", '"−20,5"').replace(",8", ", 8°"),
        "Yaw (true) [°];True pitch °;Measured Yaw (deg);pitch_deg;Qui\n-20,5°;10;-17,25;8;é\n0;0;1,5;-2;".encode(
            "cp1252"
        ),
    ],
)
def test_read_samples_with_spreadsheet_variations_matches_clean_file(tmp_path, content):
    assert read_yaw_and_pitch(tmp_path, content) == [
        YawAndPitch(true_yaw=-20.5, true_pitch=10, measured_yaw=-17.25, measured_pitch=8),
        YawAndPitch(true_yaw=0, true_pitch=0, measured_yaw=1.5, measured_pitch=-2),
    ]


def test_read_samples_with_target_positions_computes_true_angles(tmp_path):
    (angles,) = read_yaw_and_pitch(tmp_path, "forward_cm,left_cm,up_cm,yaw_deg,pitch_deg\n50,-50,0,1,2")
    assert angles == YawAndPitch(true_yaw=-45, true_pitch=0, measured_yaw=1, measured_pitch=2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "none of the columns"),
        ("yaw,pitch\n1,2", "only measured_yaw, measured_pitch"),
        (CLEAN_CSV.encode("utf-16"), "Save it as CSV UTF-8"),
        (CLEAN_CSV.replace("-20.5", "-20,5"), "line 2: the row has more cells.*semicolons"),
        (CLEAN_CSV.replace("1.5", "#N/A"), "line 3: measured_yaw is '#N/A'"),
        (CLEAN_CSV.replace("1.5", "nan"), "not a number"),
        (CLEAN_CSV.replace("1.5", "340"), "from -180 to 180"),
        (CLEAN_CSV + "5,5,,", "line 4: no axis has both a true and a measured angle"),
        (CLEAN_CSV.replace("true_pitch", "True yaw"), "two columns are true_yaw"),
        ("forward_cm,left_cm,up_cm,yaw\n0.6,0.2,0,1", "in centimetres"),
        ("forward_cm,left_cm,yaw\n60,20,1", "only forward_cm, left_cm, measured_yaw"),
        (CLEAN_CSV + "1,2,3,4\n" * 1000, "limit of 1000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_read_samples_with_invalid_file_names_cause(tmp_path, content, message):
    with pytest.raises(DmsError, match=f"samples.csv.*{message}"):
        read_yaw_and_pitch(tmp_path, content)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=20), st.integers(-9000, 9000))
def test_format_samples_csv_with_any_name_round_trips(tmp_path_factory, name, hundredths):
    text = format_samples_csv([CorrectionSample(name, (hundredths / 100, 1, math.nan), (2, 3, 4))])
    (angles,) = read_yaw_and_pitch(tmp_path_factory.mktemp("csv"), text)
    assert angles == YawAndPitch(true_yaw=hundredths / 100, true_pitch=1, measured_yaw=2, measured_pitch=3)
    assert not text.splitlines()[1].lstrip('" \t').startswith(tuple("=+-@"))
