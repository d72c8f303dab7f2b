"""The daemon's lifecycle and main loop. The loop never waits for a disk, a network or a client."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from edge.capture.source import Source, Tick
from edge.daemon import paths
from edge.daemon.component_manager import ComponentManager
from edge.daemon.config_reloader import ConfigReloader, read_daemon_config
from edge.daemon.result_publisher import ResultPublisher
from edge.daemon.sd_notify import SystemdNotifier
from edge.daemon.sinks.socket_server import SocketServer
from edge.daemon.sinks.store_writer import StoreWriter
from edge.daemon.status import DaemonStatus, StatusSnapshot
from edge.daemon.tracker_supervisor import TrackerSupervisor
from edge.monitoring.engine import DriverState
from edge.monitoring.timers import ConditionTimer

log = logging.getLogger(__name__)

_FROZEN_RECONNECT_S = 10.0


class _Resources(NamedTuple):
    """The objects that exist only while the daemon runs."""

    socket_server: SocketServer
    store: StoreWriter
    components: ComponentManager
    reloader: ConfigReloader
    supervisor: TrackerSupervisor
    publisher: ResultPublisher


class Daemon:
    def __init__(self, config_path: Path, source: Source | None = None) -> None:
        """Read the configuration at `config_path`. If `source` is given, it replaces `camera.source`."""
        # These are plain flags because signal handlers set them, and a handler must not take a lock.
        self.stop_requested = False
        self.reload_requested = False
        self.status = DaemonStatus(paths.derive_daemon_name(config_path))
        self._config_path = config_path
        self._initial_config = read_daemon_config(config_path)
        self._source = source
        self._notifier = SystemdNotifier()

    def run(self) -> None:
        """Monitor until `stop_requested` is set or the recording ends."""
        with ExitStack() as stack:
            resources = self._open_resources(stack)
            self._notifier.send_state("READY=1")
            stack.callback(self._publish_final_state, resources)
            self._run_main_loop(resources)

    def _open_resources(self, stack: ExitStack) -> _Resources:
        config = self._initial_config
        status = self.status
        socket_path = config.socket or paths.get_default_socket_path(status.name)
        store_path = config.store.path or paths.get_default_store_path(status.name)
        socket_server = stack.enter_context(closing(SocketServer(socket_path, status)))
        store = stack.enter_context(closing(StoreWriter(store_path, config.store.max_mb, status, bool(config.mqtt))))
        base_directory = self._config_path.absolute().parent
        components = stack.enter_context(closing(ComponentManager(base_directory, status, store, self._source)))
        reloader = ConfigReloader(self._config_path, config, components, store, self._notifier)
        store.on_records_available = lambda: components.wake_workers("mqtt")
        status.get_component_health = lambda: {
            **components.get_health(),
            "store": store.problem,
            "socket": socket_server.problem,
            "inference": status.get_snapshot().inference.problem,
            "configuration": reloader.problem,
        }
        components.apply_config(config)
        socket_server.start()
        store.start()
        with self._notifier.extend_start_timeout("loading the models; the first start can take minutes"):
            supervisor = stack.enter_context(closing(TrackerSupervisor(config.tracker, config.rules)))
        status.publish_snapshot(StatusSnapshot("running"))
        log.info("%s is running. Socket: %s. Store: %s", status.name, socket_path, store_path)
        publisher = ResultPublisher(status, store, socket_server, components, self._notifier)
        return _Resources(socket_server, store, components, reloader, supervisor, publisher)

    def _run_main_loop(self, resources: _Resources) -> None:
        supervisor = resources.supervisor
        components = resources.components
        frozen_timer = ConditionTimer()
        ticks = self._iter_ticks(resources)
        for tick, result in supervisor.process_ticks(ticks, lambda _: components.get_vehicle_signals()):
            resources.publisher.publish_state("running", result.driver, result.events, supervisor.get_statistics())
            if tick.image is not None:
                resources.publisher.publish_frame(result)
                if frozen_timer.update(tick.t_s, supervisor.processor.frame_fault == "frozen") > _FROZEN_RECONNECT_S:
                    frozen_timer = ConditionTimer()
                    components.camera.reconnect_frozen_camera()
            self._notifier.ping_watchdog()
            if self.reload_requested and not resources.reloader.is_reloading:
                self.reload_requested = False
                resources.reloader.start_reload()

    def _iter_ticks(self, resources: _Resources) -> Iterator[Tick]:
        """Yield the current camera's ticks. Before each, apply reloaded settings and the clients' commands."""
        processor = resources.supervisor.processor
        commands = resources.socket_server.commands
        while True:
            camera = resources.components.camera
            for tick in camera.iter_ticks(processor.engine.state.t_s):
                config = resources.reloader.config
                resources.supervisor.set_profile_and_seat(camera.profile, config.seat)
                processor.engine.rules = config.rules
                while commands:
                    processor.engine.command_standby(commands.popleft() == "standby")
                yield tick
                if self.stop_requested:
                    return
                if camera is not resources.components.camera:  # A reload has replaced it.
                    break
            else:
                log.info("the recording has ended")
                return
            if camera.settings.source != resources.components.camera.settings.source:
                processor.change_camera()

    def _publish_final_state(self, resources: _Resources) -> None:
        self._notifier.send_state("STOPPING=1")
        resources.reloader.wait_for_reload()
        engine = resources.supervisor.processor.engine
        last_state = engine.state
        events = engine.stop()
        final_state = DriverState(last_state.t_s, last_state.standby, speed_kmh=last_state.speed_kmh)
        resources.publisher.publish_state("stopped", final_state, events, resources.supervisor.get_statistics())
        resources.store.flush()  # The MQTT publisher reads from the store, and must get the final events too.
