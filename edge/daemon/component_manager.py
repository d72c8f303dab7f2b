"""The components that a reload can replace. Optional dependencies are imported only for those that are configured."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, Literal

from edge.capture import Source
from edge.config import CanSettings, Config, MetricsSettings, MqttSettings
from edge.daemon.camera import CameraInput
from edge.daemon.sinks.hook import HookRunner
from edge.daemon.sinks.store_writer import StoreWriter
from edge.daemon.status import DaemonStatus, Health
from edge.daemon.worker import Component, VehicleInput, Worker
from edge.monitoring.standby import VehicleSignals
from edge.system.extras import require_extra

ComponentName = Literal["camera", "mqtt", "can", "hook", "metrics"]
"""Each is also the name of a configuration section."""

# The hook is first, so that the buzzer stops at once. The camera is last, because releasing it can be slow.
_CLOSE_ORDER: tuple[ComponentName, ...] = ("hook", "can", "mqtt", "metrics", "camera")
_UNKNOWN_VEHICLE = VehicleSignals()


class ComponentManager:
    def __init__(
        self, base_directory: Path, status: DaemonStatus, store: StoreWriter, source: Source | None = None
    ) -> None:
        """`base_directory` and `source` are passed to `CameraInput`."""
        self._status = status
        self._store = store
        # A constructor only validates its settings, except that "metrics" binds its port. It is therefore last.
        self._factories: dict[ComponentName, Callable[[Any], Component]] = {
            "camera": lambda settings: CameraInput(settings, base_directory, source),
            "mqtt": self._create_mqtt_publisher,
            "can": lambda settings: _create_can_worker(settings, status),
            "hook": lambda settings: HookRunner(settings, status),
            "metrics": self._create_metrics_server,
        }
        self._settings: dict[ComponentName, object] = {}
        self._components: dict[ComponentName, Component] = {}

    @property
    def camera(self) -> CameraInput:
        camera = self._components["camera"]
        assert isinstance(camera, CameraInput)
        return camera

    def get_vehicle_signals(self) -> VehicleSignals:
        component = self._components.get("can")
        return component.get_vehicle_signals() if isinstance(component, VehicleInput) else _UNKNOWN_VEHICLE

    def get_health(self) -> Health:
        return {name: component.problem for name, component in self._components.items()}

    def wake_workers(self, *names: ComponentName) -> None:
        for name in names:
            if isinstance(worker := self._components.get(name), Worker):
                worker.wake()

    def apply_config(self, config: Config, force_restart: Collection[ComponentName] = ()) -> None:
        """Replace each component whose settings have changed or that is in `force_restart`.

        If this raises, no component has been replaced.
        """
        requested = {name: getattr(config, name) for name in self._factories}
        changed = [name for name in requested if requested[name] != self._settings.get(name) or name in force_restart]
        created = {name: self._factories[name](requested[name]) for name in changed if requested[name]}
        for name in changed:
            if previous := self._components.get(name):
                previous.close()
            # The dictionary is replaced, not mutated, because other threads iterate over it.
            others = {key: component for key, component in self._components.items() if key != name}
            self._components = others | ({name: created[name]} if name in created else {})
            if name in created:
                created[name].start()
        self._settings = requested

    def close(self) -> None:
        for name in _CLOSE_ORDER:
            if component := self._components.get(name):
                component.close()

    def _create_mqtt_publisher(self, settings: MqttSettings) -> Component:
        require_extra("daemon", "paho")
        from edge.daemon.sinks.mqtt import MqttPublisher

        return MqttPublisher(settings, self._status, self._store)

    def _create_metrics_server(self, settings: MetricsSettings) -> Component:
        require_extra("daemon", "prometheus_client")
        from edge.daemon.sinks.metrics import MetricsServer

        return MetricsServer(settings, self._status)


def check_components(config: Config, base_directory: Path) -> None:
    """Raise DmsError if a component would reject its section of `config`. No device or port is opened."""
    status = DaemonStatus("check")
    if config.camera:
        CameraInput(config.camera, base_directory)
    if config.mqtt:
        require_extra("daemon", "paho")
        from edge.daemon.sinks.mqtt import load_credentials

        load_credentials(config.mqtt)
    if config.can:
        _create_can_worker(config.can, status)
    if config.hook:
        HookRunner(config.hook, status)


def _create_can_worker(settings: CanSettings, status: DaemonStatus) -> Component:
    require_extra("daemon", "can", "cantools")
    from edge.daemon.sinks.can_bus import CanWorker

    return CanWorker(settings, status)
