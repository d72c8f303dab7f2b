"""A camera identifier that is stable across reboots, renumbering and password changes, and contains no secret."""

import re
from pathlib import Path

from edge.capture.presets import expand_preset
from edge.capture.source_names import classify_source, make_missing_camera_error, to_device_path
from edge.fileio.redaction import redact_credentials
from edge.system.hardware import FILESYSTEM_ROOT, read_system_file

_DEFAULT_PORTS = {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443}
# Matches the URL parameters that distinguish cameras at one address. Any other parameter may be a credential.
_SELECTOR_PATTERN = re.compile(
    r"[?&;/_]((?:channel|camera|cam|stream|src)=(?:\d+(?=_)|[\w.-]+)|[a-z]+=\d{1,2}(?![^&;_/]))", re.IGNORECASE
)
_PROPERTY_PATTERN = re.compile(r"""([\w-]+)\s*=\s*("[^"]*"|'[^']*'|\S+)""")


def get_camera_identity(source: str, root: Path = FILESYSTEM_ROOT) -> str | None:
    """Return the identifier of `source`, or None for a recording, which could come from any camera.

    `root` is the directory that contains dev/ and sys/.
    """
    match classify_source(source):
        case "device":
            return _identify_device(to_device_path(source), root)
        case "url":
            return _identify_url(source)
        case "pipeline":
            return _identify_pipeline(expand_preset(source), root)
    return None


def _identify_device(path: Path, root: Path) -> str:
    node = (root / path.relative_to(path.anchor)).resolve()
    if not node.exists():
        raise make_missing_camera_error(path)
    sysfs_directory = root / "sys/class/video4linux" / node.name
    device = (sysfs_directory / "device").resolve()
    if not (usb_identity := _read_usb_identity(sysfs_directory)):
        return f"v4l2:{read_system_file(sysfs_directory / 'name')}@{device.name if device.exists() else node.name}"
    # Cheap cameras have no serial number, or all share one. Only the USB port then distinguishes them.
    has_duplicate = any(
        other != sysfs_directory and _read_usb_identity(other) == usb_identity
        for other in sysfs_directory.parent.iterdir()
    )
    if has_duplicate or not read_system_file(device.parent / "serial"):
        return f"{usb_identity}@port{read_system_file(device.parent / 'devpath')}{_format_controller_suffix(device)}"
    return usb_identity


def _read_usb_identity(sysfs_directory: Path) -> str | None:
    interface = (sysfs_directory / "device").resolve()
    vendor, product, serial = (
        read_system_file(interface.parent / name) for name in ("idVendor", "idProduct", "serial")
    )
    # One USB device can contain both a color sensor and an infrared sensor.
    sensor = f"{read_system_file(interface / 'bInterfaceNumber')}.{read_system_file(sysfs_directory / 'index')}"
    return ":".join(filter(None, ("usb", vendor, product, serial, sensor))) if vendor else None


def _format_controller_suffix(device: Path) -> str:
    """Return ":" and the name of the USB host controller. Bus numbers can change between boots."""
    return next((f":{hub.parent.name}" for hub in device.parents if re.fullmatch(r"usb\d+", hub.name)), "")


def _identify_url(url: str) -> str | None:
    scheme, _, remainder = redact_credentials(url).partition("://")
    scheme = scheme.lower()
    if scheme == "file":
        return None
    has_credentials = remainder.startswith("***@")
    host, _, path = remainder.removeprefix("***@").partition("?")[0].partition("/")
    host = host.lower().removesuffix(f":{_DEFAULT_PORTS.get(scheme)}")
    parameters = _SELECTOR_PATTERN.findall(url.rpartition("@")[2] if has_credentials else url)
    selectors = sorted(pair for pair in parameters if redact_credentials(pair) == pair and pair not in path)
    return f"{scheme}://{host}/{path}".rstrip("/") + ("?" + "&".join(selectors) if selectors else "")


def _identify_pipeline(pipeline: str, root: Path) -> str | None:
    """Identify only the source element of `pipeline`, so that a change of caps or decoder keeps the profile."""
    description = re.split(r"\s!|!\s", pipeline)[0]
    element = re.split(r"[\s!]", description.strip())[0]
    properties = {name.replace("_", "-"): value.strip("\"'") for name, value in _PROPERTY_PATTERN.findall(description)}
    if address := properties.get("location") or properties.get("uri"):
        return _identify_url(address) if "://" in address else None
    if element.endswith(("v4l2src", "v4l2camerasrc")):
        return _identify_device(Path(properties.get("device", "/dev/video0")), root)
    selector = properties.get("sensor-id") or properties.get("camera-name") or properties.get("port") or "0"
    return f"{element}:{selector}"
