"""The real installer and unit, in a Debian chroot. systemd does not run there, so the test starts the daemon."""

import re
import shutil
import sys

import pytest

from tests.environments import require_programs, run_checked
from tests.support import ROOT
from tests.systemd.debian_root import DebianGuest, get_debian_root, get_wheel_directory

pytestmark = pytest.mark.slow
INSTALLER = "/checkout/systemd/install.sh"
UNIT_PATH = ROOT / "systemd/edge-dms@.service"


@pytest.fixture
def guest(tmp_path):
    if sys.version_info < (3, 11):
        pytest.skip("needs tomllib")
    import tomllib

    get_debian_root()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    extras = project["project"]["optional-dependencies"]
    requirements = [*project["build-system"]["requires"], *project["project"]["dependencies"], *extras["daemon"]]
    requirements = [name for name in requirements + extras["calibration"] if not name.startswith("opencv")]
    guest = DebianGuest(tmp_path, {"/checkout": ROOT, "/wheels": get_wheel_directory([*requirements, "numpy<2"])})
    yield guest
    shutil.rmtree(guest.root)


def test_installer_installs_survives_failed_upgrade_and_uninstalls(guest):
    config_path = guest.to_host_path("/etc/edge-dms/cab.yaml")
    wants_directory = guest.to_host_path("/etc/systemd/system/multi-user.target.wants")
    guest.run_command(f"{INSTALLER} --source /checkout/edge/demo.mp4")
    assert [path.name for path in wants_directory.glob("edge-dms*")] == ["edge-dms@cab.service"]
    assert guest.run_command("stat -c '%U:%G %a' /etc/edge-dms/cab.yaml") == "root:edge-dms 640\n"
    assert guest.run_command("systemd-analyze verify --man=no edge-dms@cab.service") == ""
    assert "video" in guest.run_command("id -Gn edge-dms")
    assert guest.run_command("/opt/edge-dms/current/bin/python -c 'import cv2; print(cv2.__file__)'").startswith(
        "/usr/lib"
    )

    # Run the unit's ExecStart command as its user, with the directories that systemd would create.
    unit_text = UNIT_PATH.read_text().replace("%i", "cab")
    exec_start, environment = (
        re.search(f"^{key}=(.*)", unit_text, re.MULTILINE)[1] for key in ("ExecStart", "Environment")
    )
    config_path.write_text(config_path.read_text() + "tracker: {backend: onnxruntime, precision: fp32}\n")
    log = guest.run_command(
        "install -d -o edge-dms -g edge-dms -m 750 /run/edge-dms/cab /var/lib/edge-dms/cab /var/cache/edge-dms\n"
        f"runuser -u edge-dms -- env {environment} RUNTIME_DIRECTORY=/run/edge-dms/cab"
        f" STATE_DIRECTORY=/var/lib/edge-dms/cab {exec_start} &\n"
        "for try in $(seq 300); do dms status 2>&1 | grep 'cab *monitoring' && break; sleep 0.2; done\n"
        "runuser -u nobody -- dms status || true; wait $!\n"
        "dms report /var/lib/edge-dms/cab/events.db --out /tmp/report.html; dms-calibrate --help"
    )
    assert re.search("cab +monitoring", log)
    assert "no permission to use /run/edge-dms/cab/dms.sock" in log
    assert "microsleep" in guest.to_host_path("/tmp/report.html").read_text()

    edited_config = config_path.read_text()
    first_release = guest.run_command("readlink /opt/edge-dms/current")
    assert "previous release is unchanged" in guest.run_command(f"PIP_FIND_LINKS=/none {INSTALLER}", expected_status=1)
    assert guest.run_command("ls -d /opt/edge-dms/release-*") == first_release
    guest.run_command("dms daemon --config /etc/edge-dms/cab.yaml --check")

    guest.run_command(f"{INSTALLER} --name rear --source jetson-csi:1")
    assert (
        guest.run_command("ls -d /opt/edge-dms/release-*")
        == guest.run_command("readlink /opt/edge-dms/current")
        != first_release
    )
    assert config_path.read_text() == edited_config
    assert len(list(wants_directory.glob("edge-dms*"))) == 2

    find_remaining_files = (
        "find /etc /opt /usr/local /var/lib /var/cache /run -name 'edge-dms*' -o -name 'dms' -o -name 'dms-*'"
    )
    guest.run_command(f"{INSTALLER} --uninstall")
    assert sorted(guest.run_command(find_remaining_files).split()) == ["/etc/edge-dms", "/var/lib/edge-dms"]
    assert config_path.read_text() == edited_config
    guest.run_command(f"{INSTALLER} --uninstall --purge; {INSTALLER} --uninstall --purge")
    assert guest.run_command(f"{find_remaining_files}; getent passwd edge-dms || true") == ""


def test_installer_passes_shellcheck():
    require_programs("shellcheck")
    assert run_checked("shellcheck", ROOT / "systemd/install.sh") == ""
