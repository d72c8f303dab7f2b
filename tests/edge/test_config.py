import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from edge import DmsError
from edge.config import CameraSettings, Config, read_config
from tests.support import ROOT, run_dms

EXAMPLE = (ROOT / "systemd/example.yaml").read_text()
UNCOMMENTED_EXAMPLE = re.sub(r"^# (?=\w+:(?: left|$)|  )", "", EXAMPLE, flags=re.MULTILINE)


def read_config_text(directory, text, **write_options):
    (directory / "cab.yaml").write_text(text, **write_options)
    return read_config(directory / "cab.yaml")


def test_config_of_release_0_4_0_keeps_every_value():
    directory = ROOT / "tests/fixtures/release_0_4_0"
    config = read_config(directory / "config.yaml")
    assert config.format_version == 1
    assert config.seat == "right"
    assert config.socket == directory / "cab.sock"
    expected_sections = {
        "camera": {
            "source": "/dev/video2",
            "profile": directory / "cab-profile.yaml",
            "width_px": 1280,
            "height_px": 720,
            "fps": 25,
            "pixel_format": "y10",
            "loop": True,
        },
        "tracker": {
            "models": directory / "bundle",
            "backend": "tensorrt",
            "precision": "fp16",
            "filter": "kalman",
            "window": 7,
            "threads": 2,
            "driver_change": True,
        },
        "rules": {
            "preset": "eu-addw",
            "microsleep_s": 1.5,
            "sleep_s": 3.5,
            "unresponsive_s": 6.5,
            "unheeded_warning_s": 2.5,
            "closure_allowance_s": 5.0,
            "timed_glances": "off-road",
            "long_distraction_s": 3.25,
            "long_distraction_slow_s": 5.5,
            "slow_below_kmh": 45.0,
            "short_distraction_s": 12.0,
            "short_distraction_window_s": 35.0,
            "short_distraction_reset_s": 1.75,
            "distraction_from_kmh": 15.0,
            "road_yaw_deg": 28.0,
            "road_down_deg": 18.0,
            "drowsy_perclos_percent": 12.5,
            "drowsy_yawns": 4,
            "drowsy_from_kmh": 55.0,
            "yawn_s": 1.25,
            "driver_unseen_s": 4.5,
            "eyes_unseen_s": 9.0,
            "nobody_seen_s": 150.0,
            "standby_command_s": 900.0,
        },
        "store": {"path": directory / "cab.db", "max_mb": 250},
        "mqtt": {
            "url": "mqtts://broker.example.com:8884",
            "topic": "fleet/12/cab",
            "client_id": "truck-12-cab",
            "version": "3.1.1",
            "username": "truck-12",
            "password": None,
            "password_file": directory / "mqtt-password",
            "ca_file": directory / "ca.pem",
            "cert_file": directory / "truck.pem",
            "key_file": directory / "truck.key",
            "signals_every_s": 2.5,
        },
        "can": {
            "channel": "can1",
            "interface": "slcan",
            "bitrate": 250_000,
            "speed": "dbc",
            "dbc": directory / "truck.dbc",
            "speed_signal": "Motion.Speed",
            "speed_unit": "mph",
            "ignition_signal": "Motion.Key",
            "stale_s": 1.5,
            "status_id": 0x18FF5A80,
        },
        "hook": {"command": ("buzzer", "--pin", "17")},
        "metrics": {"port": 9464, "address": "::1"},
    }
    for name, expected in expected_sections.items():
        section = structs.asdict(getattr(config, name))
        assert {key: section[key] for key in expected} == expected, name  # Later releases may add iter_keys.


def test_example_config_enables_no_output(tmp_path):
    assert read_config_text(tmp_path, EXAMPLE) == Config(camera=CameraSettings("/dev/video0"))


def test_example_config_when_uncommented_with_bom_and_crlf_is_valid(tmp_path):
    config = read_config_text(tmp_path, UNCOMMENTED_EXAMPLE, encoding="utf-8-sig", newline="\r\n")
    assert config.seat == "left"
    assert config.can.speed == "j1939"
    assert config.metrics.address == "127.0.0.1"
    assert config.mqtt.address == ("broker.example.com", 8883)
    assert config.mqtt.uses_tls
    assert config.mqtt.password_file == tmp_path / "mqtt-password"


def test_read_config_converts_scalars_by_schema_type_not_yaml_type(tmp_path):
    config = read_config_text(
        tmp_path,
        "camera: {source: 0, loop: Yes}\nhook: {command: [gpioset, 0, on]}\ncan: {channel: 0, status_id: 0x5A0}\n"
        "mqtt: {url: 'mqtt://[::1]', username: no, password: 0123, version: 5}\nstore:\nrules: {sleep_s: '25e-1'}",
    )
    assert config.camera.source == "0"
    assert config.camera.loop is True
    assert config.hook.command == ("gpioset", "0", "on")
    assert config.mqtt.username == "no"
    assert config.mqtt.password == "0123"
    assert config.mqtt.address == ("::1", 1883)
    assert config.can.status_id == 0x5A0
    assert config.rules.sleep_s == 2.5
    assert config.store.max_mb == 100


def test_rules_with_preset_and_override_keep_other_preset_values(tmp_path):
    rules = read_config_text(tmp_path, "rules: {preset: eu-addw, long_distraction_s: 3.2}").rules
    assert rules.long_distraction_s == 3.2
    assert rules.long_distraction_slow_s == 5
    assert rules.short_distraction_s is None


def test_rules_with_one_distraction_limit_apply_it_at_every_speed(tmp_path):
    assert read_config_text(tmp_path, "rules: {long_distraction_s: 4}").rules.long_distraction_slow_s == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("- camera", "line 1: expected a section"),
        ("seat: left\ncamra:\n  source: 0", "line 2: camra: unknown key. Did you mean camera?"),
        ("camera:\n  source: 0\npixel_format: grey", "line 3: pixel_format: unknown key. Indent it under `camera:`."),
        ("camera: /dev/video0", "line 1: camera: expected a section"),
        ("camera:\n  fps: 30", "line 2: camera.source: missing required key"),
        ("camera:\n  source:\n", "line 2: camera.source: missing value"),
        ("camera:\n\tsource: 0", "line 2: not valid YAML"),
        ("seat: left\nseat: right", "line 2: seat: duplicate key"),
        ("seat: middle", "seat: invalid value 'middle'; expected one of left, right."),
        ("rules:\n  sleep_s: 3s", "line 2: rules.sleep_s: invalid value '3s'; expected a number between 0.3 and 60"),
        ("rules:\n  sleep_s: 2,5", "invalid value '2,5'"),
        ("rules:\n  sleep_s: nan", "invalid value 'nan'"),
        ("rules:\n  yawn_s: 2\n  microsleep_s: 4", "line 3: rules.microsleep_s: 4 must be less than sleep_s"),
        ("novelty: 1\nformat_version: 2", "line 2: format_version: unsupported version; this release reads 1"),
        ("tracker: {backend: coral}", "one of auto, onnxruntime, tensorrt"),
        ("hook:\n  command: beep -f 2000", "hook.command: invalid value; expected a list"),
        ("can: {channel: can0}", "can.speed: nothing is read or sent"),
        ("mqtt:\n  url: broker:1883", "line 2: mqtt.url: invalid URL; expected mqtts://"),
        ("mqtt:\n  url: mqtt://a:hunter2@b", "must not contain credentials"),
        ("mqtt:\n  url: mqtt://b\n  ca_file: ca.pem", "does not use TLS"),
        ("mqtt:\n  url: mqtt://b\n  topic: a/#", "line 3: mqtt.topic"),
        ("mqtt:\n  url: mqtt://b\n  password: @hunter2", "line 3: not valid YAML"),
        ("mqtt:\n  url: mqtt://b\n  password: *hunter2", "line 3: not valid YAML"),
        ("mqtt:\n  url: mqtt://b\n  password: [hunter2]", "mqtt.password: unexpected list"),
        ("mqtt: {url: b, password:hunter2}", "with a space after the colon"),
        ("camera:\n  source: 'rtsp://a:hunter2@b\nseat: left", "line 2 to 3: not valid YAML"),
    ],
)
def test_read_config_with_invalid_content_reports_location_and_remedy(tmp_path, text, message):
    with pytest.raises(DmsError, match=re.escape(message)) as error:
        read_config_text(tmp_path, text)
    assert str(error.value).startswith(str(tmp_path / "cab.yaml"))
    assert "hunter2" not in str(error.value)


@given(st.integers(0, len(UNCOMMENTED_EXAMPLE)), st.integers(0, 9), st.text("[]{}:,&*!|>?-#'\"\n\t \0a1", max_size=3))
def test_read_config_after_random_edit_returns_config_or_raises_dms_error(tmp_path_factory, start, length, replacement):
    try:
        result = read_config_text(
            tmp_path_factory.getbasetemp(),
            UNCOMMENTED_EXAMPLE[:start] + replacement + UNCOMMENTED_EXAMPLE[start + length :],
        )
    except DmsError as error:
        result = str(error)
    assert isinstance(result, Config) or "cab.yaml" in result


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seat: left", "there is no camera section"),
        ("camera: {source: drive.mp4}", "camera.source: 'drive.mp4' is not a file"),
        ("camera: {source: 0, profile: lens.yaml}", "lens.yaml: No such file"),
        ("camera: {source: 0}\nhook: {command: [beep -f 2000]}", "not a program"),
        ("camera: {source: 0}\ntracker: {models: none}", "not a model bundle"),
    ],
)
def test_daemon_check_with_invalid_config_prints_one_error_line(tmp_path, text, message):
    (tmp_path / "cab.yaml").write_text(text)
    result = run_dms("daemon", "--check", "--config", tmp_path / "cab.yaml")
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert message in result.stderr
