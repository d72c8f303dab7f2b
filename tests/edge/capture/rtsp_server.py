"""Serves JPEG files in a loop as an RTSP stream on loopback, and prints its URL. Run it with the system's Python.

Arguments: a file or a pattern with %d, then an optional port.
"""

import sys

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstRtspServer", "1.0")
from gi.repository import GLib, Gst, GstRtspServer  # noqa: E402

Gst.init(None)
factory = GstRtspServer.RTSPMediaFactory()
factory.set_launch(
    f"( multifilesrc location={sys.argv[1]} loop=true caps=image/jpeg,framerate=30/1 ! jpegdec"
    " ! jpegenc ! rtpjpegpay name=pay0 )"
)
server = GstRtspServer.RTSPServer(address="127.0.0.1", service=sys.argv[2] if sys.argv[2:] else "0")
server.get_mount_points().add_factory("/cab", factory)
server.attach(None)
print(f"rtsp://127.0.0.1:{server.get_bound_port()}/cab", flush=True)
GLib.MainLoop().run()
