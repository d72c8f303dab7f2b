"""A board's clock frequencies, temperature, power and throttling during a benchmark, read from Linux system files."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from dms_benchmarks.metric_types import Metrics
from edge.system.hardware import FILESYSTEM_ROOT, read_board, read_system_file

_UNDER_VOLTAGE = "under-voltage"
_THERMAL_THROTTLING = "thermal throttling"
# The meanings of bits 0 to 3 of the Raspberry Pi firmware's get_throttled value.
_PI_THROTTLING_FLAGS = (_UNDER_VOLTAGE, "a capped clock", "throttling", "the soft temperature limit")
_MAX_CLOCK_VARIATION_RATIO = 1.1
_MIN_VALID_MILLIDEGREES = -100_000


class SystemStateMonitor:
    def __init__(self, core: int, root: Path = FILESYSTEM_ROOT) -> None:
        """Monitor the board and CPU number `core`, through the file system at `root`."""
        self._root = root
        self._cpu_directory = root / f"sys/devices/system/cpu/cpu{core}"
        self._readings: dict[str, list[float]] = defaultdict(list)
        self._throttling_causes: set[str] = set()
        self._initial_event_counts = self._read_event_counts()

    def record_sample(self) -> None:
        """Read all sensors. Call this immediately after a workload, before the clocks scale down."""
        for name, value in self._read_sensors():
            self._readings[name].append(value)
        self._throttling_causes.update(self._read_active_throttling())
        self._throttling_causes.update(
            cause for cause, count in self._read_event_counts().items() if count > self._initial_event_counts[cause]
        )

    def build_report(self) -> Metrics:
        board = read_board(self._root)
        return {
            "board": board.model or None,
            "cpu": board.cpu,
            "jetpack": board.jetpack if board.l4t else None,
            "power_mode": self._read_power_mode(),
            "governor": read_system_file(self._cpu_directory / "cpufreq/scaling_governor") or None,
            "readings": {
                name: {"least": min(values), "mean": sum(values) / len(values), "most": max(values)}
                for name, values in self._readings.items()
            },
            "throttling": sorted(self._throttling_causes),
        }

    def list_noise_warnings(self) -> list[str]:
        warnings = []
        if self._throttling_causes:
            warnings.append(f"the board reported {', '.join(sorted(self._throttling_causes))}")
        clocks_mhz = self._readings.get("cpu_mhz")
        if clocks_mhz and max(clocks_mhz) > _MAX_CLOCK_VARIATION_RATIO * min(clocks_mhz):
            warnings.append(
                f"the CPU frequency varied between {min(clocks_mhz):.0f} and {max(clocks_mhz):.0f} MHz "
                "(lock it with `jetson_clocks` or the performance governor)"
            )
        return warnings

    def _read_sensors(self) -> Iterator[tuple[str, float]]:
        for frequency_khz in _read_integers(self._cpu_directory, "cpufreq/scaling_cur_freq"):
            yield "cpu_mhz", frequency_khz / 1e3
        for pattern in ("*.gpu", "*.g[av]1[01]b"):  # the GPU's device name on JetPack 6 and on JetPack 5
            for frequency_hz in _read_integers(self._root, f"sys/class/devfreq/{pattern}/cur_freq"):
                yield "gpu_mhz", frequency_hz / 1e6
        # A Jetson's PMIC zone reports a constant, and a zone that is powered off reports -256 °C or fails.
        temperatures_c = [
            millidegrees / 1e3
            for zone in self._root.glob("sys/class/thermal/thermal_zone*")
            if not read_system_file(zone / "type").startswith("PMIC")
            for millidegrees in _read_integers(zone, "temp")
            if millidegrees > _MIN_VALID_MILLIDEGREES
        ]
        if temperatures_c:
            yield "temperature_c", max(temperatures_c)
        for device in self._find_hwmon_devices("ina3221"):
            for channel in (1, 2, 3):
                millivolts = _read_integers(device, f"in{channel}_input")
                milliamps = _read_integers(device, f"curr{channel}_input")
                rail_name = read_system_file(device / f"in{channel}_label")
                if millivolts and milliamps and rail_name not in ("", "NC"):  # NC is "not connected"
                    yield f"{rail_name}_w", millivolts[0] * milliamps[0] / 1e6

    def _read_active_throttling(self) -> Iterator[str]:
        for flags in _read_integers(self._root, "sys/devices/platform/soc*/*firmware/get_throttled", base=16):
            yield from (cause for bit, cause in enumerate(_PI_THROTTLING_FLAGS) if flags >> bit & 1)
        if any(any(_read_integers(device, "in0_lcrit_alarm")) for device in self._find_hwmon_devices("rpi_volt")):
            yield _UNDER_VOLTAGE
        for device in self._root.glob("sys/class/thermal/cooling_device*"):
            limits_frequency = re.search("cpufreq|devfreq", read_system_file(device / "type"))
            if limits_frequency and any(_read_integers(device, "cur_state")):
                yield _THERMAL_THROTTLING

    def _read_event_counts(self) -> dict[str, int]:
        """Return the number of throttling events since boot, by cause."""
        over_current_devices = self._find_hwmon_devices("soctherm_oc")
        return {
            _THERMAL_THROTTLING: sum(_read_integers(self._cpu_directory, "thermal_throttle/*_throttle_count")),
            "over-current": sum(sum(_read_integers(device, "oc?_event_cnt")) for device in over_current_devices),
        }

    def _find_hwmon_devices(self, name: str) -> list[Path]:
        devices = sorted(self._root.glob("sys/class/hwmon/*"))
        return [device for device in devices if read_system_file(device / "name") == name]

    def _read_power_mode(self) -> str | None:
        """Return the name of a Jetson's nvpmodel mode, or None on other boards."""
        if not (id_match := re.search(r"pmode:(\d+)", read_system_file(self._root / "var/lib/nvpmodel/status"))):
            return None
        mode_id = int(id_match[1])
        config_text = read_system_file(self._root / "etc/nvpmodel.conf")
        name_match = re.search(rf"^<\s*POWER_MODEL\s+ID={mode_id}\s+NAME=(\S+?)\s*>", config_text, re.MULTILINE)
        return name_match[1] if name_match else f"mode {mode_id}"


def _read_integers(directory: Path, pattern: str, base: int = 10) -> list[int]:
    """Return the integer in each readable file under `directory` that matches the glob `pattern`."""
    values = []
    for path in directory.glob(pattern):
        with suppress(ValueError, TypeError):  # Python raises TypeError when a sensor read fails with EAGAIN
            values.append(int(read_system_file(path), base))
    return values
