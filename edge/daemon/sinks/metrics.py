"""Prometheus metrics. They are computed at each scrape, so they add no work to the main loop."""

from collections.abc import Iterable, Iterator

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from edge.config import MetricsSettings
from edge.daemon.status import MODES, DaemonStatus
from edge.daemon.worker import Component
from edge.errors import DmsError
from edge.monitoring.events import EVENT_LEVELS


class MetricsServer(Component):
    """Serves from construction until `close`, on prometheus_client's own thread."""

    def __init__(self, settings: MetricsSettings, status: DaemonStatus) -> None:
        super().__init__("metrics")
        registry = CollectorRegistry()
        registry.register(_StatusCollector(status))
        ProcessCollector(registry=registry)
        try:
            self._server, _ = start_http_server(settings.port, settings.address, registry)
        except (OSError, UnicodeError) as error:
            raise DmsError(
                f"metrics: cannot listen on {settings.address}:{settings.port}: {error}. Choose another port."
            ) from None

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()


class _StatusCollector(Collector):
    def __init__(self, status: DaemonStatus) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        snapshot = self._status.get_snapshot()
        driver = snapshot.driver
        inference = snapshot.inference
        store_counts = self._status.get_store_counts()
        for name, description, total in (
            ("frames", "Frames read", inference.frame_count),
            ("tracking_seconds", "Time from frame to events", inference.processing_s),
            ("inference_errors", "Frames on which the tracker failed", inference.error_count),
            ("events_discarded", "Undelivered events dropped for lack of space", store_counts.discarded),
        ):
            yield CounterMetricFamily(f"dms_{name}", description, total)
        for name, description, value in (
            ("face_seen", "Whether the driver's face is visible", driver.face_seen),
            ("driver_ambiguous", "Whether another face could be the driver's", inference.driver_choice == "ambiguous"),
            ("perclos_percent", "Percentage of the last minute with the eyes closed", driver.perclos_percent),
            ("blinks_per_minute", "Blink rate", driver.blinks_per_min),
            ("blink_duration_seconds", "Mean blink duration", driver.blink_duration_s),
            ("speed_kmh", "Vehicle speed", driver.speed_kmh),
            ("events_backlog", "Events that the broker has not acknowledged", store_counts.backlog),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"dms_{name}", description, value)
        yield _add_samples(
            CounterMetricFamily("dms_events", "Events started", labels=["event"]), snapshot.event_counts.items()
        )
        yield _add_samples(
            GaugeMetricFamily("dms_alert", "Whether an alert is active", labels=["event"]),
            ((name, name in driver.alerts) for name, level in EVENT_LEVELS.items() if level),
        )
        yield _add_samples(
            GaugeMetricFamily("dms_mode", "Whether the daemon is in a mode", labels=["mode"]),
            ((mode, mode == snapshot.mode) for mode in MODES),
        )
        yield _add_samples(
            GaugeMetricFamily("dms_healthy", "Whether a component works", labels=["part"]),
            ((name, problem is None) for name, problem in self._status.get_health(snapshot).items()),
        )


def _add_samples(family: CounterMetricFamily | GaugeMetricFamily, samples: Iterable[tuple[str, float]]) -> Metric:
    for label, value in samples:
        family.add_metric([label], value)
    return family
