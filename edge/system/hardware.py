"""Detects the board, CPU and GPUs from the files in /proc, /sys and /etc."""

import re
from dataclasses import dataclass
from pathlib import Path

FILESYSTEM_ROOT = Path("/")

# The JetPack version by L4T major and minor version, and as a fallback by L4T major version.
_JETPACK_VERSIONS: dict[tuple[int, ...], str] = {
    (32, 7): "4.6",
    (36, 2): "6.0",
    (36, 3): "6.0",
    (36, 4): "6.1 or 6.2",
    (38, 2): "7.0",
}
_JETPACK_SERIES = {32: "4", 34: "5", 35: "5", 36: "6", 38: "7", 39: "7"}
_ARM_CORE_NAMES = {
    "0xd03": "Cortex-A53",
    "0xd07": "Cortex-A57",
    "0xd08": "Cortex-A72",
    "0xd0b": "Cortex-A76",
    "0xd42": "Cortex-A78AE",
}


@dataclass(frozen=True)
class HardwareInfo:
    model: str  # empty on a PC
    cpu: str
    cpu_features: tuple[str, ...]
    l4t: tuple[int, ...]  # NVIDIA's Linux release; empty except on a Jetson
    gpus: tuple[str, ...]  # PCI devices only, which excludes a Jetson's integrated GPU

    @property
    def jetpack(self) -> str:
        return _JETPACK_VERSIONS.get(self.l4t[:2]) or _JETPACK_SERIES.get(self.l4t[0], "unknown")

    @property
    def has_int8_dot_product(self) -> bool:
        return bool({"asimddp", "avx512_vnni", "avx_vnni"} & set(self.cpu_features))


def read_board(root: Path = FILESYSTEM_ROOT) -> HardwareInfo:
    cpu_info = _read_key_values(root / "proc/cpuinfo")
    part_number = cpu_info.get("CPU part", "")
    release = re.match(r"# R(\d+).*?REVISION: ([\d.]*\d)", read_system_file(root / "etc/nv_tegra_release"))
    return HardwareInfo(
        model=read_system_file(root / "sys/firmware/devicetree/base/model"),
        cpu=_ARM_CORE_NAMES.get(part_number) or cpu_info.get("model name") or part_number or "unknown",
        cpu_features=tuple((cpu_info.get("Features") or cpu_info.get("flags", "")).split()),
        l4t=tuple(map(int, ".".join(release.groups()).split("."))) if release else (),
        gpus=tuple(
            _read_key_values(path).get("Model", "")
            for path in sorted(root.glob("proc/driver/nvidia/gpus/*/information"))
        ),
    )


def read_system_file(path: Path) -> str:
    """Return the stripped text at `path`, or an empty string if the file is missing or a sandbox hides it."""
    try:
        return path.read_text(errors="replace").strip("\0 \n")
    except OSError:
        return ""


def _read_key_values(path: Path) -> dict[str, str]:
    pairs = (line.partition(":") for line in read_system_file(path).splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}
