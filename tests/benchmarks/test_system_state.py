"""Tests on simulated file systems with the layout of a Jetson Orin Nano and of a Raspberry Pi 4."""

import pytest

from dms_benchmarks.latency.system_state import SystemStateMonitor

CPU_FREQUENCY_PATH = "sys/devices/system/cpu/cpu3/cpufreq/scaling_cur_freq"
ORIN_FILES = {
    "sys/firmware/devicetree/base/model": "NVIDIA Jetson Orin Nano Developer Kit\0",
    "etc/nv_tegra_release": "# R36 (release), REVISION: 4.3, GCID: 38968081, BOARD: generic",
    "proc/cpuinfo": "CPU part\t: 0xd42",
    "var/lib/nvpmodel/status": "pmode:0001 fmode:quiet",
    "etc/nvpmodel.conf": "#< POWER_MODEL ID=1 NAME=x >\n< POWER_MODEL ID=10 NAME=7W >\n< POWER_MODEL ID=1 NAME=25W >",
    CPU_FREQUENCY_PATH: 1344000,
    "sys/devices/system/cpu/cpu3/cpufreq/scaling_governor": "schedutil",
    "sys/class/devfreq/17000000.gpu/cur_freq": 306000000,
    "sys/class/devfreq/15340000.vic/cur_freq": 115200000,
    "sys/class/thermal/thermal_zone0/temp": 48250,
    "sys/class/thermal/thermal_zone1/temp": 51500,
    "sys/class/thermal/thermal_zone2/temp": "",
    "sys/class/thermal/thermal_zone3/temp": -256000,
    "sys/class/thermal/cooling_device0/type": "cpufreq-cpu0",
    "sys/class/thermal/cooling_device0/cur_state": 0,
    "sys/class/thermal/cooling_device1/type": "pwm-fan",
    "sys/class/thermal/cooling_device1/cur_state": 2,
    "sys/class/hwmon/hwmon1/name": "ina3221",
    "sys/class/hwmon/hwmon1/in1_label": "VDD_IN",
    "sys/class/hwmon/hwmon1/in1_input": 5000,
    "sys/class/hwmon/hwmon1/curr1_input": 1200,
    "sys/class/hwmon/hwmon1/in2_label": "NC",
    "sys/class/hwmon/hwmon1/in2_input": 0,
    "sys/class/hwmon/hwmon1/curr2_input": 0,
    "sys/class/hwmon/hwmon3/name": "soctherm_oc",
    "sys/class/hwmon/hwmon3/oc3_event_cnt": 17,
}
PI_FILES = {
    "sys/firmware/devicetree/base/model": "Raspberry Pi 4 Model B Rev 1.5\0",
    CPU_FREQUENCY_PATH: 1800000,
    "sys/devices/system/cpu/cpu3/cpufreq/scaling_governor": "ondemand",
    "sys/class/thermal/thermal_zone0/temp": 61322,
    "sys/devices/platform/soc/soc:firmware/get_throttled": 50000,  # bits 16 and 18: events before the run
    "sys/class/hwmon/hwmon1/name": "rpi_volt",
    "sys/class/hwmon/hwmon1/in0_lcrit_alarm": 0,
}


def write_files(root, contents_by_path):
    for relative_path, content in contents_by_path.items():
        path = root / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{content}\n")


def record_two_samples(root, initial_files, changed_files=None):
    """Return a monitor of core 3 that has one sample of `initial_files`, and one after writing `changed_files`."""
    write_files(root, initial_files)
    monitor = SystemStateMonitor(3, root)
    monitor.record_sample()
    write_files(root, changed_files or {})
    monitor.record_sample()
    return monitor


def test_monitor_on_orin_reports_board_and_mean_readings(tmp_path):
    monitor = record_two_samples(tmp_path, ORIN_FILES, {"sys/class/hwmon/hwmon1/curr1_input": 1600})
    report = monitor.build_report()
    assert {name: stats["mean"] for name, stats in report.pop("readings").items()} == {
        "cpu_mhz": 1344,
        "gpu_mhz": 306,
        "temperature_c": 51.5,
        "VDD_IN_w": 7,
    }
    assert report == {
        "board": "NVIDIA Jetson Orin Nano Developer Kit",
        "cpu": "Cortex-A78AE",
        "jetpack": "6.1 or 6.2",
        "power_mode": "25W",
        "governor": "schedutil",
        "throttling": [],
    }
    assert monitor.list_noise_warnings() == []


def test_monitor_on_pi_reports_governor_and_temperature(tmp_path):
    monitor = record_two_samples(tmp_path, PI_FILES)
    report = monitor.build_report()
    assert report["governor"] == "ondemand"
    assert report["power_mode"] is None
    assert report["readings"]["temperature_c"]["most"] == 61.322
    assert monitor.list_noise_warnings() == []


def test_monitor_without_system_files_reports_no_readings(tmp_path):
    monitor = record_two_samples(tmp_path, {})
    assert monitor.build_report()["readings"] == {}
    assert monitor.list_noise_warnings() == []


@pytest.mark.parametrize(
    ("initial_files", "changed_files", "expected_message"),
    [
        (ORIN_FILES, {"sys/class/hwmon/hwmon3/oc3_event_cnt": 18}, "over-current"),
        (ORIN_FILES, {"sys/class/thermal/cooling_device0/cur_state": 1}, "thermal throttling"),
        (ORIN_FILES, {CPU_FREQUENCY_PATH: 729600}, "between 730 and 1344 MHz"),
        (
            PI_FILES,
            {"sys/devices/platform/soc/soc:firmware/get_throttled": "e000a"},
            "a capped clock, the soft temperature",
        ),
        (PI_FILES, {"sys/class/hwmon/hwmon1/in0_lcrit_alarm": 1}, "under-voltage"),
    ],
)
def test_monitor_on_throttling_or_frequency_change_warns(tmp_path, initial_files, changed_files, expected_message):
    (warning,) = record_two_samples(tmp_path, initial_files, changed_files).list_noise_warnings()
    assert expected_message in warning
