"""Writers for results. Each is a context manager that yields a function to call with every result."""

from collections.abc import Callable

from edge.capture import Frame
from edge.face import Face
from edge.monitoring.engine import DriverState

FrameSink = Callable[[Frame, Face | None, DriverState], None]
