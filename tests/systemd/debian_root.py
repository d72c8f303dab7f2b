"""A minimal Debian root filesystem, which represents a board's image before the installer runs."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.environments import get_cached_directory, require_programs, run_checked, run_pip
from tests.support import SYSTEM_PYTHON

_PACKAGES = "systemd,python3,ca-certificates"


def get_debian_root():
    def bootstrap_debian(directory, packages):
        mirrors = run_checked(
            "apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Codename: bookworm"
        )
        if not mirrors:
            pytest.skip("needs Debian 12's packages")
        include = f"--include={packages}"
        run_checked("debootstrap", "--variant=minbase", include, "bookworm", directory / "root", mirrors.split()[0])

    require_programs("debootstrap", "apt-get", "unshare")
    if os.geteuid() or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("needs root, for chroot and mounts")
    return get_cached_directory("debian", bootstrap_debian, _PACKAGES) / "root"


def get_wheel_directory(requirements):
    """Download wheels on the host, where pip has its index and certificates configured."""

    def download_wheels(directory, *requirements):
        run_pip(SYSTEM_PYTHON, "download", "--python-version=3.11", "--dest", directory, *requirements)

    return get_cached_directory("wheels", download_wheels, *requirements)


class DebianGuest:
    """A temporary copy of the Debian root. `mounts` maps guest paths to host paths, bound anew for each command."""

    def __init__(self, directory, mounts):
        self.root = directory / "root"
        self._mounts = {"/dev": "/dev", "/proc": "/proc", "/sys": "/sys", **mounts}
        run_checked("cp", "--archive", "--reflink=auto", get_debian_root(), self.root)
        for name in ("etc/hosts", "etc/resolv.conf"):
            shutil.copy(Path("/", name), self.root / name)
        (self.root / "etc/dpkg/dpkg.cfg.d/quick").write_text("force-unsafe-io\npath-exclude=/usr/share/doc/*\n")
        for guest_path in self._mounts:
            self.to_host_path(guest_path).mkdir(parents=True, exist_ok=True)

    def to_host_path(self, guest_path):
        return self.root / guest_path.lstrip("/")

    def run_command(self, command, expected_status=0):
        mounts = [
            part
            for guest_path, host_path in self._mounts.items()
            for part in (host_path, self.to_host_path(guest_path))
        ]
        script = 'root=$1 command=$2; shift 2; while [ $# != 0 ]; do mount --rbind "$1" "$2"; shift 2; done\n'
        script += 'exec chroot "$root" bash -ec "$command"'
        environment = {key: value for key, value in os.environ.items() if key.lower().endswith("_proxy")}
        environment |= {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin", "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/wheels"}
        arguments = ["unshare", "--mount", "sh", "-ec", script, "sh", self.root, command, *mounts]
        result = subprocess.run(arguments, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        assert result.returncode == expected_status, result.stdout[-4000:]
        return result.stdout
