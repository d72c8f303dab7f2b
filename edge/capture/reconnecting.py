"""A live source that is reopened whenever it fails."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing

from edge.capture.live import TIMEOUT_S, LiveSource
from edge.capture.source import TICK_S, Frame, Source, Tick, TickSource
from edge.errors import DmsError

_STALL_TIMEOUT_S = 5.0
_MIN_BACKOFF_S = 0.25
_MAX_BACKOFF_S = 5.0


class ReconnectingSource(TickSource):
    """Calls `open_camera` again, with exponential backoff, whenever the camera fails to open, ends or stalls.

    Iteration never raises and never ends. Timestamps count from the start of iteration, and empty ticks continue while
    there is no connection. Opening and closing can each block for seconds, so they run on a background thread.

    `on_problem` receives a message, free of credentials, after each failure, and None at the first frame after it or
    after the start. It is called on either thread. `close` waits up to `close_timeout_s` for the camera's release.
    """

    is_live = True

    def __init__(
        self,
        open_camera: Callable[[], Source],
        on_problem: Callable[[str | None], None],
        close_timeout_s: float = TIMEOUT_S,
    ) -> None:
        self._open_camera = open_camera
        self._on_problem = on_problem
        self._close_timeout_s = close_timeout_s
        self._camera: LiveSource | None = None
        self._failure: DmsError | None = None
        self._is_delivering = False
        self._backoff_s = _MIN_BACKOFF_S
        self._disconnect_requested = threading.Event()
        self._stop_requested = threading.Event()
        self._thread = threading.Thread(target=self._run_connect_loop, name="camera", daemon=True)

    def start(self) -> None:
        """Start connecting in the background."""
        self._thread.start()

    def iter_ticks(self) -> Iterator[Tick]:
        origin_s = time.monotonic()
        t_s = 0.0
        while True:
            frame = self._poll_frame()
            if frame and not self._is_delivering:
                self._is_delivering = True
                self._backoff_s = _MIN_BACKOFF_S
                self._on_problem(None)
            # A frame can be older than the start of iteration, or than the previous empty tick.
            t_s = max(t_s, (frame.t_s if frame else time.monotonic()) - origin_s)
            yield Tick(frame.image if frame else None, t_s)

    def request_reconnect(self, failure: DmsError) -> None:
        """Close the current connection, if there is one, and report `failure` as the cause."""
        if self._camera:
            self._camera = None
            self._failure = failure
            self._disconnect_requested.set()

    def close(self) -> None:
        self._stop_requested.set()
        self._disconnect_requested.set()
        if self._thread.is_alive():
            self._thread.join(self._close_timeout_s)

    def _poll_frame(self) -> Frame | None:
        if (camera := self._camera) is None:
            time.sleep(TICK_S)
            return None
        try:
            return camera.poll_frame(_STALL_TIMEOUT_S)
        except DmsError as error:
            self.request_reconnect(error)
            return None

    def _run_connect_loop(self) -> None:
        while not self._stop_requested.is_set():
            try:
                self._hold_connection()
            except Exception as error:  # No exception may end the retries.
                self._is_delivering = False
                # Only a DmsError's message is known to contain no password.
                is_safe = isinstance(error, DmsError)
                self._on_problem(str(error) if is_safe else f"cannot open the camera: {type(error).__name__}")
            self._stop_requested.wait(self._backoff_s)
            self._backoff_s = min(2 * self._backoff_s, _MAX_BACKOFF_S)

    def _hold_connection(self) -> None:
        """Keep the camera open until `close` is called, or until it fails; then raise the failure."""
        self._disconnect_requested.clear()
        with closing(self._open_camera()) as camera:
            if not isinstance(camera, LiveSource):
                raise DmsError("the source is a recording; expected a camera or a stream. Check its name.")
            self._camera = camera
            if not self._stop_requested.is_set():
                self._disconnect_requested.wait()
            self._camera = None
        if self._failure and not self._stop_requested.is_set():
            raise self._failure
