"""The driver's state as COVESA Vehicle Signal Specification (VSS) signals."""

from edge.daemon.status import StatusSnapshot
from edge.monitoring.events import WARNING
from edge.outputs.records import Record, round_optional

_SEAT_PATH = "Vehicle.Occupant.Row1.DriverSide"


def build_vss_record(snapshot: StatusSnapshot) -> Record:
    """Map each VSS path to its value, or to None if the value is unknown."""
    state = snapshot.driver
    yaw_deg, pitch_deg, roll_deg = state.head_deg or (None, None, None)
    azimuth_deg, elevation_deg = state.gaze_deg or (None, None)
    is_on_road = state.zone == "road"
    return {
        "Vehicle.ADAS.DMS.IsEnabled": snapshot.phase == "running" and not state.standby,
        "Vehicle.ADAS.DMS.IsWarning": state.level >= WARNING,
        "Vehicle.ADAS.DMS.IsError": snapshot.mode == "fault" or "driver_unseen" in state.alerts,
        "Vehicle.Driver.IsEyesOnRoad": is_on_road if state.zone and (state.eyes_seen or not is_on_road) else None,
        "Vehicle.Driver.DistractionLevel": round_optional(state.distraction_percent),
        "Vehicle.Driver.FatigueLevel": round_optional(state.fatigue_percent),
        f"{_SEAT_PATH}.HeadPosition.Yaw": round_optional(yaw_deg),
        f"{_SEAT_PATH}.HeadPosition.Pitch": round_optional(pitch_deg),
        f"{_SEAT_PATH}.HeadPosition.Roll": round_optional(roll_deg),
        f"{_SEAT_PATH}.MidEyeGaze.Azimuth": round_optional(azimuth_deg),
        f"{_SEAT_PATH}.MidEyeGaze.Elevation": round_optional(elevation_deg),
        "Vehicle.Speed": round_optional(state.speed_kmh),
    }
