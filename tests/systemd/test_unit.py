import configparser
import subprocess
import sys

from tests.environments import require_programs
from tests.support import ROOT

UNIT_PATH = ROOT / "systemd/edge-dms@.service"


def test_unit_passes_systemd_analyze_verify(tmp_path):
    require_programs("systemd-analyze")
    # systemd-analyze requires the program to exist. The installer's test verifies the unmodified unit.
    text = UNIT_PATH.read_text().replace("/opt/edge-dms/current/bin/dms", f"{sys.executable} -m edge")
    (tmp_path / UNIT_PATH.name).write_text(text)
    command = ["systemd-analyze", "verify", "--man=no", tmp_path / "edge-dms@cab.service"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0
    assert [line for line in result.stderr.splitlines() if "edge-dms" in line] == []


def test_unit_hardening_allows_camera_and_gpu_access():
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(UNIT_PATH)
    service = unit["Service"]
    for key in ("PrivateDevices", "PrivateTmp", "DynamicUser", "ProtectClock", "ProcSubset", "MemoryDenyWriteExecute"):
        assert key not in service
    assert service["User"] == "edge-dms"
    assert service["SupplementaryGroups"] == "video"
    assert service["Type"] == "notify"
    assert {"AF_UNIX", "AF_INET", "AF_CAN", "AF_NETLINK"} <= set(service["RestrictAddressFamilies"].split())
    assert f"XDG_CACHE_HOME=/var/cache/{service['CacheDirectory']} " in service["Environment"]
