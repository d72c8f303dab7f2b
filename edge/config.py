"""The schema of the daemon's configuration file."""

import re
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta

from edge.autotune.selection import AUTO, BackendOption, PrecisionOption
from edge.backends import MAX_THREADS
from edge.capture.presets import CameraMode, PixelFormat
from edge.fileio.settings_parser import SettingError, Settings, read_settings
from edge.geometry.vehicle import Side
from edge.monitoring.rules import Rules
from edge.profiles.profile import Profile
from edge.tracking.pose_filter import DEFAULT_FILTER, DEFAULT_WINDOW, MAX_WINDOW
from edge.tracking.tracker import FaceTracker
from edge.tracking.vector_filters import FilterName

FORMAT_VERSION = 1
_DEFAULT_MQTT_PORTS = {"mqtt": 1883, "mqtts": 8883}

_PixelCount = Annotated[int, Meta(ge=16, le=16_384)]


class CameraSettings(Settings, frozen=True):
    source: str
    profile: Path | None = None
    width_px: _PixelCount | None = None
    height_px: _PixelCount | None = None
    fps: Annotated[int, Meta(ge=1, le=240)] | None = None
    pixel_format: PixelFormat | None = None
    loop: bool = False

    def __post_init__(self) -> None:
        if (self.width_px is None) != (self.height_px is None):
            raise SettingError(
                "width_px" if self.width_px else "height_px", "set both width_px and height_px, or neither."
            )

    @property
    def mode(self) -> CameraMode:
        size_px = (self.width_px, self.height_px) if self.width_px and self.height_px else None
        return CameraMode(size_px, self.fps, self.pixel_format)


class TrackerSettings(Settings, frozen=True):
    models: Path | None = None
    backend: BackendOption = AUTO
    precision: PrecisionOption = AUTO
    filter: FilterName = DEFAULT_FILTER
    window: Annotated[int, Meta(ge=1, le=MAX_WINDOW)] = DEFAULT_WINDOW
    threads: Annotated[int, Meta(ge=1, le=MAX_THREADS)] = 1
    driver_change: bool = False

    def build_tracker(self, profile: Profile | None = None, seat: Side | None = None) -> FaceTracker:
        return FaceTracker(
            profile,
            self.models,
            self.backend,
            precision=self.precision,
            filter=self.filter,
            window=self.window,
            seat=seat,
            threads=self.threads,
            identity=self.driver_change,
        )


class StoreSettings(Settings, frozen=True):
    path: Path | None = None
    max_mb: Annotated[int, Meta(ge=1, le=10_000)] = 100


class MqttSettings(Settings, frozen=True):
    url: str
    topic: str | None = None
    client_id: str | None = None
    version: Literal["5", "3.1.1"] = "5"
    username: str | None = None
    password: str | None = None
    password_file: Path | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    signals_every_s: Annotated[float, Meta(ge=0.1, le=3600)] = 5.0

    def __post_init__(self) -> None:
        if "@" in self.url:
            raise SettingError("url", "the URL must not contain credentials. Use username and password_file.")
        try:
            _ = self.address
        except (ValueError, KeyError):
            raise SettingError(
                "url", "invalid URL; expected mqtts://HOST:PORT, or mqtt://HOST:PORT without TLS."
            ) from None
        if self.topic and (re.search(r"[+#]|^\$|/$", self.topic) or len(self.topic) > 200):
            raise SettingError(
                "topic",
                "invalid topic; expected at most 200 characters, with no + or #, no leading $ and no trailing /.",
            )
        if self.password and self.password_file:
            raise SettingError("password", "set either password or password_file, not both.")
        if (self.password or self.password_file) and not self.username:
            raise SettingError("username", "this key is required with a password. Add it.")
        if self.key_file and not self.cert_file:
            raise SettingError("cert_file", "this key is required with key_file. Add it.")
        if (self.ca_file or self.cert_file) and not self.uses_tls:
            raise SettingError("url", "certificates are set, but this URL does not use TLS. Start it with mqtts://.")

    @property
    def uses_tls(self) -> bool:
        return urlsplit(self.url).scheme == "mqtts"

    @property
    def address(self) -> tuple[str, int]:
        """The broker's host and port."""
        parts = urlsplit(self.url)
        default_port = _DEFAULT_MQTT_PORTS[parts.scheme]
        if not parts.hostname or parts.path.strip("/") or parts.query or " " in self.url:
            raise ValueError
        return parts.hostname, parts.port or default_port


class CanSettings(Settings, frozen=True):
    channel: str
    interface: str = "socketcan"
    bitrate: Annotated[int, Meta(ge=10_000, le=1_000_000)] | None = None
    speed: Literal["j1939", "obd2", "obd2-29bit", "dbc"] | None = None
    dbc: Path | None = None
    speed_signal: str | None = None
    speed_unit: Literal["km/h", "mph", "m/s"] | None = None
    ignition_signal: str | None = None
    stale_s: Annotated[float, Meta(ge=0.2, le=10)] = 2.0
    status_id: Annotated[int, Meta(ge=1, le=0x1FFFFFFF)] | None = None

    def __post_init__(self) -> None:
        if (self.speed == "dbc") != bool(self.speed_signal):
            raise SettingError("speed", "set both `speed: dbc` and speed_signal, or neither.")
        if (self.speed_signal or self.ignition_signal) and not self.dbc:
            raise SettingError(
                "dbc", "this key is required with speed_signal or ignition_signal. Add the DBC file's path."
            )
        if not (self.speed or self.ignition_signal or self.status_id):
            raise SettingError("speed", "nothing is read or sent. Set speed to j1939, obd2 or dbc, or set status_id.")


class HookSettings(Settings, frozen=True):
    command: tuple[str, ...]


class MetricsSettings(Settings, frozen=True):
    port: Annotated[int, Meta(ge=1, le=65_535)]
    address: str = "127.0.0.1"


class Config(Settings, frozen=True):
    format_version: Annotated[int, Meta(ge=FORMAT_VERSION, le=FORMAT_VERSION)] = FORMAT_VERSION
    camera: CameraSettings | None = None  # The daemon requires this section; `dms run` does not.
    seat: Side | None = None
    tracker: TrackerSettings = TrackerSettings()
    rules: Rules = Rules()
    socket: Path | None = None
    store: StoreSettings = StoreSettings()
    mqtt: MqttSettings | None = None
    can: CanSettings | None = None
    hook: HookSettings | None = None
    metrics: MetricsSettings | None = None


def read_config(path: Path) -> Config:
    return read_settings(path, Config, FORMAT_VERSION)
