"""A network camera on loopback: an MJPEG server whose frames a test can change while it runs."""

import itertools
import threading
import time
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2

PASSWORD = "hunter2"


def encode_jpeg(image, quality=95):
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


class MjpegServer:
    """Sends the encoded frames in `jpegs` in a cycle, at `fps`, at most `max_frame_count` on each connection.

    While `jpegs` is empty, connections stay open and receive nothing. While it is None, they are closed at once.
    `url` contains `PASSWORD`, so that a test can check that it is never printed.
    """

    def __init__(self, jpegs, fps=30, max_frame_count=None):
        self.jpegs = jpegs
        self.connection_count = 0
        self.inserted_jpegs = deque()  # each is sent once, before the next of `jpegs`
        self._fps = fps
        self._max_frame_count = max_frame_count
        send_stream = self._send_stream

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                with suppress(ConnectionError):
                    send_stream(self)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://driver:{PASSWORD}@127.0.0.1:{self._server.server_port}/video.mjpg"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.jpegs = None
        self._server.shutdown()
        self._server.server_close()

    def _send_stream(self, request):
        self.connection_count += 1
        if self.jpegs is None:
            return
        request.send_response(200)
        request.send_header("Content-Type", "multipart/x-mixed-replace; boundary=next")
        request.end_headers()
        for index in itertools.islice(itertools.count(), self._max_frame_count):
            if (jpegs := self.jpegs) is None:
                return
            if jpegs:
                jpeg = self.inserted_jpegs.popleft() if self.inserted_jpegs else jpegs[index % len(jpegs)]
                header = f"--next\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                request.wfile.write(header.encode() + jpeg + b"\r\n")
            time.sleep(1 / self._fps)
