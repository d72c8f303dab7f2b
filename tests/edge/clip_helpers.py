"""Real clips, altered in known ways and run through `DriverMonitor`."""

import itertools
from contextlib import closing
from functools import cache

import cv2
import numpy as np

from edge import DriverMonitor
from edge.capture import Frame, open_source
from tests.support import DATA_DIRECTORY

ROTATIONS = {"90°": cv2.ROTATE_90_CLOCKWISE, "180°": cv2.ROTATE_180, "270°": cv2.ROTATE_90_COUNTERCLOCKWISE}
FPS = 10
_NOISE_MARGIN_PX = 64


@cache
def _make_noise(shape):
    padded_shape = (shape[0] + _NOISE_MARGIN_PX, shape[1] + _NOISE_MARGIN_PX)
    return np.random.default_rng(0).normal(0, 2, padded_shape).astype(np.float32)


def add_sensor_noise(image, rng, gain=1.0):
    """Return `image` as grey, scaled by `gain`, with noise that differs at each call."""
    grey = image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    top, left = rng.integers(0, _NOISE_MARGIN_PX, 2)
    noise = _make_noise(grey.shape)[top : top + grey.shape[0], left : left + grey.shape[1]]
    return cv2.addWeighted(grey, gain, noise, 1, 0, dtype=cv2.CV_8U)


def alter_frames(frames, variant):
    """`variant` is "plain", "mirrored", "dim" (grey and noisy, at a fifth of the brightness) or in `ROTATIONS`."""
    rng = np.random.default_rng(0)
    for image, t_s in frames:
        if variant == "dim":
            image = add_sensor_noise(image, rng, 0.2)
        elif variant == "mirrored":
            image = cv2.flip(image, 1)
        elif variant in ROTATIONS:
            image = cv2.rotate(image, ROTATIONS[variant])
        yield Frame(image, t_s)


def read_clip(name, directory="video"):
    with closing(open_source(str(DATA_DIRECTORY / directory / name))) as source:
        yield from source


@cache
def read_grey_images(name):
    """Return a clip's images at `FPS`, in grey and 480 px high."""
    images = {round(t_s * FPS + 0.49): image for image, t_s in reversed(list(read_clip(name)))}
    scale = 480 / images[0].shape[0]
    return [
        cv2.resize(
            cv2.cvtColor(images[index], cv2.COLOR_BGR2GRAY), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA
        )
        for index in sorted(images)
    ]


def cut_clip(name, start_s, end_s, duration_s=None):
    """Return a clip's images from `start_s` to `end_s`, played back and forth to fill `duration_s` if it is given."""
    images = read_grey_images(name)[round(start_s * FPS) : round(end_s * FPS)]
    if duration_s is None:
        return images
    return list(itertools.islice(itertools.cycle(images + images[-2:0:-1]), round(duration_s * FPS)))


def collect_events(frames, **options):
    monitor = DriverMonitor(**options)
    return [event for image, t_s in frames for event in monitor.update(image, t_s).events]


def list_started(events):
    """Return the names of the events that start, except blinks."""
    return [event.event for event in events if event.phase == "start" and event.event != "blink"]


class Drive:
    """A `DriverMonitor` that is fed images at `FPS`, with sensor noise, and keeps its results."""

    def __init__(self, *images, **options):
        self.monitor = DriverMonitor(backend="onnxruntime", precision="fp32", **options)
        self.results = []
        self.t_s = 0.0
        self._rng = np.random.default_rng(0)
        for each in images:
            self.play(each)

    def play(self, images, **signals):
        """Feed `images`, and return their results."""
        results = []
        for image in images:
            results.append(self.monitor.update(add_sensor_noise(image, self._rng), self.t_s, **signals))
            self.t_s = round(self.t_s + 1 / FPS, 6)
        self.results += results
        return results

    @property
    def events(self):
        return [event for result in self.results for event in result.events]

    @property
    def started(self):
        return list_started(self.events)

    @property
    def driver(self):
        return self.results[-1].driver

    def find_event(self, name, phase="start"):
        return next(event for event in self.events if event.event == name and event.phase == phase)
