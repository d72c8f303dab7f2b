"""Driver monitoring for Jetson and ARM boards. The names in `__all__` are the public API."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from edge.errors import DmsError

__version__ = "0.4.0"
__all__ = ["DmsError", "DriverMonitor", "DriverState", "Event", "Face", "FaceTracker", "FrameResult"]

# ONNX Runtime reads this on import. Without it, it stores a device id and sends telemetry.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from edge.face import Face
    from edge.monitoring.engine import DriverState
    from edge.monitoring.events import Event
    from edge.pipeline.driver_monitor import DriverMonitor
    from edge.pipeline.processor import FrameResult
    from edge.tracking.tracker import FaceTracker
else:
    _MODULE_BY_NAME = {
        "DriverMonitor": "edge.pipeline.driver_monitor",
        "DriverState": "edge.monitoring.engine",
        "Event": "edge.monitoring.events",
        "Face": "edge.face",
        "FaceTracker": "edge.tracking.tracker",
        "FrameResult": "edge.pipeline.processor",
    }

    def __getattr__(name: str) -> Any:
        # Imported on first use, so that `dms doctor` starts even if numpy or OpenCV cannot be imported.
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module 'edge' has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULE_BY_NAME[name]), name)
