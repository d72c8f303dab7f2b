"""Scripted clips with exact event times. docs/simulation.md describes this API."""

from dms_simulation.choices import LIGHTING_KINDS, MOUNT_NAMES
from dms_simulation.scenarios.clip import Clip, ClipOptions, SimulatedFrame
from dms_simulation.scenarios.motion import EventLabel
from dms_simulation.scenarios.timeline import Scenario, list_scenarios, load_scenario
from dms_simulation.seeds import BENCHMARK_SEEDS

__all__ = [
    "BENCHMARK_SEEDS",
    "LIGHTING_KINDS",
    "MOUNT_NAMES",
    "Clip",
    "ClipOptions",
    "EventLabel",
    "Scenario",
    "SimulatedFrame",
    "list_scenarios",
    "load_scenario",
]
