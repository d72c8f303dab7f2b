"""The scenario file format, and the shipped scenarios."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec

from edge.errors import DmsError
from edge.fileio.settings_parser import SettingError, Settings, read_settings

FORMAT_VERSION = 1
MAX_DURATION_S = 7200.0
MAX_REPEAT_COUNT = 1000

Action = Literal[
    "drive", "glance", "lean", "bend", "blink", "close_eyes", "droop", "slump", "yawn", "talk", "laugh", "board"
]
Target = Literal["left_mirror", "right_mirror", "rear_mirror", "cluster", "console", "lap", "passenger", "shoulder"]
HandName = Literal["cover_mouth", "rub_eye", "shade_eyes", "phone_call", "phone_in_front", "drink_cup", "drink_bottle"]
EventName = Literal["long_distraction", "short_distraction", "microsleep", "sleep", "unresponsive", "drowsy", "yawn"]
Speed = Annotated[float, msgspec.Meta(ge=0, le=250)]

_LIBRARY_DIRECTORY = Path(__file__).with_name("library")
_MIN_DURATIONS_S = {"board": 3.0, "yawn": 2.0, "slump": 2.0, "bend": 1.5, "lean": 1.0}


class Step(Settings, frozen=True):
    action: Action
    duration_s: Annotated[float, msgspec.Meta(ge=0.1, le=MAX_DURATION_S)]
    target: Target | None = None
    style: Literal["head", "eyes"] = "head"
    checks: bool = False
    hand: HandName | None = None
    repeat: Annotated[int, msgspec.Meta(ge=1, le=MAX_REPEAT_COUNT)] = 1
    gap_s: Annotated[float, msgspec.Meta(ge=0.3, le=600)] = 1.0
    speed_kmh: Speed | None = None
    events: tuple[EventName, ...] = ()

    def __post_init__(self) -> None:
        if self.action == "glance" and self.target is None:
            raise SettingError("target", "a glance needs a target, such as `target: lap`.")
        if self.target and self.action not in ("glance", "lean"):
            raise SettingError("target", f"only glance and lean take a target, not {self.action}. Remove the key.")
        if self.style == "eyes" and self.target is None:
            raise SettingError("style", "style applies only to a step with a target. Remove the key.")
        if self.checks and self.action != "drive":
            raise SettingError("checks", f"only drive takes checks, not {self.action}. Remove the key.")
        if self.duration_s < (minimum_s := _MIN_DURATIONS_S.get(self.action, 0)):
            raise SettingError("duration_s", f"{self.action} takes at least {minimum_s:g} s. Increase the value.")

    @property
    def total_duration_s(self) -> float:
        return self.repeat * (self.duration_s + self.gap_s) - self.gap_s


class Scenario(Settings, frozen=True):
    timeline: tuple[Step, ...]
    format_version: Annotated[int, msgspec.Meta(ge=FORMAT_VERSION, le=FORMAT_VERSION)] = FORMAT_VERSION
    description: str = ""
    speed_kmh: Speed = 80.0
    passenger: tuple[Step, ...] = ()

    def __post_init__(self) -> None:
        for key, steps in (("timeline", self.timeline), ("passenger", self.passenger)):
            if (total_s := sum(step.total_duration_s for step in steps)) > MAX_DURATION_S:
                raise SettingError(
                    key, f"the steps last {total_s:g} s; the limit is {MAX_DURATION_S:g} s. Shorten them."
                )
            if any(step.action == "board" and (index or step.repeat > 1) for index, step in enumerate(steps)):
                raise SettingError(key, "board must be the first step, and cannot repeat. Move or remove it.")
        if any(step.events or step.speed_kmh is not None for step in self.passenger):
            raise SettingError("passenger", "a passenger's steps cannot have events or speed_kmh. Remove those keys.")

    @property
    def duration_s(self) -> float:
        return sum(step.total_duration_s for step in self.timeline)

    def set_duration(self, duration_s: float) -> "Scenario":
        """Return a copy whose final `drive` step is lengthened or shortened to give this total duration."""
        *steps, last = self.timeline
        if last.action != "drive":
            raise DmsError(f"the duration can be set only if the last step is drive, and it is {last.action}. Add one.")
        minimum_s = self.duration_s - last.total_duration_s + 0.1
        if not minimum_s <= duration_s <= MAX_DURATION_S:
            raise DmsError(
                f"invalid duration {duration_s:g} s; this scenario takes {minimum_s:g} to {MAX_DURATION_S:g} s."
            )
        last = msgspec.structs.replace(last, duration_s=duration_s - minimum_s + 0.1, repeat=1)
        return msgspec.structs.replace(self, timeline=(*steps, last))


def list_scenarios() -> list[str]:
    """Return the names of the shipped scenarios."""
    return sorted(path.stem for path in _LIBRARY_DIRECTORY.glob("*.yaml"))


def load_scenario(name_or_path: str | Path) -> Scenario:
    """Load a shipped scenario by its name, or else a YAML file."""
    path = _LIBRARY_DIRECTORY / f"{name_or_path}.yaml" if name_or_path in list_scenarios() else Path(name_or_path)
    if not path.exists():
        raise DmsError(
            f"{name_or_path} is neither a file nor a shipped scenario. `dms-simulate list` prints their names."
        )
    return read_settings(path, Scenario, FORMAT_VERSION)
