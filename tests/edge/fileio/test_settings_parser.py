"""Empty and null values in a configuration file."""

import pytest
from msgspec import inspect

from edge import DmsError
from edge.config import Config, read_config
from edge.fileio.settings_parser import convert_settings
from edge.monitoring.rules import Rules

RULE_NAMES = [field.name for field in inspect.type_info(Rules).fields]


@pytest.fixture
def parse_config(tmp_path):
    def parse_text(text):
        (tmp_path / "cab.yaml").write_text(text)
        return read_config(tmp_path / "cab.yaml")

    return parse_text


@pytest.mark.parametrize(
    "text",
    [
        "rules:\n  short_distraction_s:",
        "rules:\n  short_distraction_s:   # 10\n  sleep_s: 3\n",
        "rules:\r\n  short_distraction_s: \r\n",
        "\nrules: {short_distraction_s: , sleep_s: 3}",
        "\nrules: {short_distraction_s}",
        "rules:\n  short_distraction_s:\n  short_distraction_window_s: 5",
    ],
)
def test_read_config_empty_optional_rule_raises_with_line_and_remedy(tmp_path, parse_config, text):
    with pytest.raises(DmsError) as error:
        parse_config(text)
    assert str(error.value) == (
        f"{tmp_path / 'cab.yaml'}, line 2: rules.short_distraction_s: missing value; "
        "expected a number between 0.3 and 60, without a unit. "
        "Set it, write null to turn it off, or remove the key to use the default."
    )


@pytest.mark.parametrize("name", [name for name in RULE_NAMES if getattr(Rules(), name) is not None])
@pytest.mark.parametrize("value", ["", "''"])
def test_read_config_any_empty_rule_raises(parse_config, name, value):
    with pytest.raises(DmsError, match=f"line 2: rules.{name}: missing value"):
        parse_config(f"rules:\n  {name}: {value}")


@pytest.mark.parametrize("value", ["null", "Null", "NULL", "~"])
def test_read_config_explicit_null_turns_rule_off(parse_config, value):
    assert parse_config(f"rules:\n  short_distraction_s: {value}").rules.short_distraction_s is None


def test_convert_settings_none_turns_rule_off():
    assert convert_settings({"short_distraction_s": None}, Rules, "rules").short_distraction_s is None


def test_convert_settings_empty_string_raises():
    with pytest.raises(DmsError, match=r"^rules\.short_distraction_s: missing value"):
        convert_settings({"short_distraction_s": ""}, Rules, "rules")


@pytest.mark.parametrize(
    ("text", "empty_line"),
    [
        ("format_version: 1", "seat:"),
        ("format_version: 1", "socket:"),
        ("format_version: 1", "rules:"),
        ("format_version: 1", "tracker:"),
        ("format_version: 1", "store:"),
        ("camera:\n  source: 0", "  profile:"),
        ("mqtt:\n  url: mqtts://broker.example.com", "  ca_file:"),
        ("rules:\n  preset: eu-addw", "  short_distraction_s:"),
    ],
)
def test_read_config_empty_value_equal_to_default_is_accepted_silently(parse_config, caplog, text, empty_line):
    assert parse_config(f"{text}\n{empty_line}") == parse_config(text)
    assert not caplog.records


@pytest.mark.parametrize("name", ["camera", "hook", "mqtt", "can", "metrics"])
def test_read_config_empty_optional_section_is_off_with_warning(parse_config, caplog, name):
    assert parse_config(f"format_version: 1\n{name}:\n  # key: value") == Config()
    assert f"cab.yaml, line 2: {name}: the section is empty, so it is off" in caplog.text


def test_read_config_null_section_is_off_without_warning(parse_config, caplog):
    assert parse_config("hook: null").hook is None
    assert not caplog.records


def test_read_config_empty_key_that_another_key_requires_raises(parse_config):
    with pytest.raises(DmsError, match=r"line 4: mqtt\.username: .*password"):
        parse_config("mqtt:\n  url: mqtt://broker.example.com\n  password: secret\n  username:")


def test_read_config_empty_key_repeated_with_value_raises(parse_config):
    with pytest.raises(DmsError, match="line 2: seat: duplicate key"):
        parse_config("seat:\nseat: left")
