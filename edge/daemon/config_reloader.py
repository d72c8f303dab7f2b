"""Reading the daemon's configuration, and reloading it while the daemon runs."""

import logging
import threading
from contextlib import suppress
from pathlib import Path

import msgspec

from edge.config import Config, read_config
from edge.daemon.component_manager import ComponentManager, ComponentName
from edge.daemon.sd_notify import SystemdNotifier
from edge.daemon.sinks.store_writer import StoreWriter
from edge.daemon.tracker_supervisor import are_profiles_equal
from edge.errors import DmsError

log = logging.getLogger(__name__)

_CLOSE_TIMEOUT_S = 10.0


def read_daemon_config(path: Path) -> Config:
    """Read a configuration that must have a `camera` section."""
    config = read_config(path)
    if config.camera is None:
        raise DmsError(f"{path}: there is no camera section. Add `camera:`, with `source: /dev/video0` for example.")
    return config


class ConfigReloader:
    """Owns the configuration in effect. Only the reload thread assigns `config` and `problem`."""

    def __init__(
        self, path: Path, config: Config, components: ComponentManager, store: StoreWriter, notifier: SystemdNotifier
    ) -> None:
        self.config = config
        self.problem: str | None = None
        self._path = path
        self._components = components
        self._store = store
        self._notifier = notifier
        self._thread: threading.Thread | None = None

    @property
    def is_reloading(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def start_reload(self) -> None:
        """Reload on a separate thread, because closing a component can take seconds."""
        self._thread = threading.Thread(target=self._reload_config, name="reload", daemon=True)
        self._thread.start()

    def wait_for_reload(self) -> None:
        if self._thread:
            self._thread.join(_CLOSE_TIMEOUT_S)

    def _reload_config(self) -> None:
        self._notifier.send_state("RELOADING=1")
        previous = self.config
        problem = None
        try:
            requested = read_daemon_config(self._path)
            self._components.apply_config(requested, self._list_forced_restarts(requested))
        except Exception as error:  # Whatever is wrong with the new files, the previous settings still work.
            problem = f"the reload failed, so the previous settings remain in effect: {error}"
        else:
            store = msgspec.structs.replace(requested.store, path=previous.store.path)
            self.config = msgspec.structs.replace(
                requested, tracker=previous.tracker, socket=previous.socket, store=store
            )
            self._store.max_mb = store.max_mb
            self._store.has_broker = bool(requested.mqtt)
            log.info("reloaded %s", self._path)
            if self.config != requested:
                problem = "changes to tracker, socket and store.path need a restart"
        finally:
            if problem:
                log.warning("%s", problem)
            self.problem = problem
            self._notifier.send_state("READY=1")

    def _list_forced_restarts(self, config: Config) -> list[ComponentName]:
        """List the components whose certificates, password file or profile may have changed under the same path."""
        names: list[ComponentName] = []
        if config.mqtt and (config.mqtt.uses_tls or config.mqtt.password_file):
            names.append("mqtt")
        camera = self._components.camera
        with suppress(DmsError):  # A disconnected camera loads its profile when it reconnects.
            if not are_profiles_equal(camera.load_profile(), camera.profile):
                names.append("camera")
        return names
