"""The thresholds that a fleet may configure. Their sources are second-hand, so they do not show compliance."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from edge.fileio.settings_parser import SettingError, Settings

_Seconds = Annotated[float, Meta(ge=0.3, le=60)]
_LongSeconds = Annotated[float, Meta(ge=10, le=86_400)]
_Speed = Annotated[float, Meta(ge=0, le=200)]


class Rules(Settings, frozen=True):
    preset: Literal["euro-ncap", "eu-addw"] = "euro-ncap"

    # Euro NCAP: eyes closed for 1 to 2 s, 3 s and 6 s, or still away 3 s after a warning.
    microsleep_s: _Seconds = 1.0
    sleep_s: _Seconds = 3.0
    unresponsive_s: _Seconds = 6.0
    unheeded_warning_s: _Seconds = 3.0
    # The suppression budget: long enough for a yawn, and short enough to alert by 6 s at any frame rate.
    closure_allowance_s: Annotated[float, Meta(ge=0.3, le=5.8)] = 5.5

    # Euro NCAP: one glance of 3 to 4 s, or 10 s in 30 s with no 2 s on the road between, from 20 km/h.
    timed_glances: Literal["off-road", "low"] = "off-road"
    long_distraction_s: _Seconds = 3.0
    long_distraction_slow_s: _Seconds = 3.0
    slow_below_kmh: _Speed = 50.0
    short_distraction_s: _Seconds | None = 10.0
    short_distraction_window_s: Annotated[float, Meta(ge=1, le=300)] = 30.0
    short_distraction_reset_s: _Seconds = 2.0
    distraction_from_kmh: _Speed = 20.0
    road_yaw_deg: Annotated[float, Meta(ge=10, le=60)] = 25.0
    road_down_deg: Annotated[float, Meta(ge=8, le=30)] = 16.0

    # No standard sets a PERCLOS limit: 10% to 20% are in use. Euro NCAP asks for drowsiness from 50 km/h.
    drowsy_perclos_percent: Annotated[float, Meta(ge=1, le=100)] = 15.0
    drowsy_yawns: Annotated[int, Meta(ge=1, le=100)] = 3
    drowsy_microsleeps: Annotated[int, Meta(ge=1, le=100)] = 3
    drowsy_from_kmh: _Speed = 50.0
    yawn_s: _Seconds = 1.2

    # Euro NCAP allows 10 s for each. The first is shorter, because a head that drops out of view must alert by 6 s.
    driver_unseen_s: _Seconds = 5.0
    eyes_unseen_s: _Seconds = 9.0
    # People blink several times a minute, even when they concentrate.
    no_blink_s: _LongSeconds = 110.0
    nobody_seen_s: _LongSeconds = 120.0
    standby_command_s: _LongSeconds = 1800.0

    @classmethod
    def from_values(cls, given: dict[str, Any]) -> "Rules":
        if given.get("preset") == "eu-addw":
            return cls(**_EU_ADDW_OVERRIDES | given)
        # One limit at every speed, unless the file gives two.
        return cls(
            **{"long_distraction_slow_s": given.get("long_distraction_s", _DEFAULT_RULES.long_distraction_s)} | given
        )

    def __post_init__(self) -> None:
        for lower_key, upper_key in (
            ("microsleep_s", "sleep_s"),
            ("sleep_s", "unresponsive_s"),
            ("short_distraction_s", "short_distraction_window_s"),
            ("driver_unseen_s", "nobody_seen_s"),
        ):
            if (value := getattr(self, lower_key) or 0) >= (limit := getattr(self, upper_key)):
                raise SettingError(
                    lower_key, f"{value:g} must be less than {upper_key}, which is {limit:g}. Change either."
                )


_DEFAULT_RULES = Rules()
# Regulation (EU) 2023/2590 times only glances over 30° down: 3.5 s from 50 km/h, and 6 s from 20 km/h.
# Those are deadlines, so the preset leaves time for the head's movement, the pose filter and the outputs.
_EU_ADDW_OVERRIDES: dict[str, Any] = {
    "timed_glances": "low",
    "long_distraction_s": 3.0,
    "long_distraction_slow_s": 5.0,
    "short_distraction_s": None,
}
