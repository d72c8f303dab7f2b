"""Runs recorded frames through the rules, with no video and no networks."""

from typing import NamedTuple

from edge.face import Face
from edge.monitoring.engine import CameraFault, MonitoringEngine
from edge.monitoring.events import Event
from edge.monitoring.observation import extract_observation
from edge.monitoring.rules import Rules
from edge.pipeline.processor import NOTIFICATION_HANDLERS, FrameContext, FrameResult


class RecordedFrame(NamedTuple):
    """Everything that the rules were given at one frame."""

    t_s: float
    face: Face | None
    context: FrameContext = FrameContext()
    is_standby_commanded: bool = False


class Replayer:
    """The counterpart of `FrameProcessor` for one recorded run. The choice of driver stays as it was recorded."""

    def __init__(self, rules: Rules, seat: str | None = None) -> None:
        """`seat` applies to frames that were recorded without one."""
        self.engine = MonitoringEngine(rules, seat)
        self._default_seat = seat
        self._is_standby_commanded = False

    def process_frame(self, frame: RecordedFrame) -> FrameResult:
        t_s, face, context, is_standby_commanded = frame
        engine = self.engine
        engine.seat = context.seat or self._default_seat
        engine.is_driver_ambiguous = context.is_driver_ambiguous
        for notification in context.notifications:
            NOTIFICATION_HANDLERS[notification](engine)
        if is_standby_commanded != self._is_standby_commanded:
            self._is_standby_commanded = is_standby_commanded
            engine.command_standby(is_standby_commanded)
        evidence = CameraFault(context.fault) if context.fault else extract_observation(face) if face else None
        events = engine.update(t_s, evidence, context.vehicle)
        return FrameResult(t_s, face, engine.state, tuple(events), 0.0, context)

    def finish(self) -> list[Event]:
        """End the run, and return an end for each active event."""
        return self.engine.stop()
