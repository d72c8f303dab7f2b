"""A network camera on loopback that shows one image at a time."""

from contextlib import closing

from tests.mjpeg_server import MjpegServer, encode_jpeg


class StillImageCamera(MjpegServer):
    @property
    def jpeg(self):
        """The current frame. Assigning None closes every connection until the next `show`."""
        return self.jpegs[0] if self.jpegs else None

    @jpeg.setter
    def jpeg(self, jpeg):
        self.jpegs = None if jpeg is None else [jpeg]

    def show(self, image):
        self.jpeg = encode_jpeg(image, quality=92)


def serve_network_camera(image, fps=20):
    """Return a context manager for a `StillImageCamera` that shows `image`."""
    camera = StillImageCamera([], fps)
    camera.show(image)
    return closing(camera)
