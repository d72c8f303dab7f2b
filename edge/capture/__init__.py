"""Timestamped frames from cameras, streams and files."""

from pathlib import Path

from edge.capture.image_files import ImageFiles, list_images
from edge.capture.live import open_device, open_pipeline, open_url
from edge.capture.presets import CameraMode, PixelFormat, expand_preset
from edge.capture.source import DEFAULT_FPS, Frame, Source
from edge.capture.source_names import classify_source, to_device_path
from edge.capture.video_file import VideoFile
from edge.fileio.readers import IMAGE_SUFFIXES

__all__ = ["DEMO_CLIP", "Frame", "Source", "VideoFile", "open_source"]

DEMO_CLIP = Path(__file__).parent.with_name("demo.mp4")


def open_source(
    name: str,
    image_fps: float = DEFAULT_FPS,
    size_px: tuple[int, int] | None = None,
    camera_fps: int | None = None,
    pixel_format: PixelFormat | None = None,
) -> Source:
    """Open `name`: a camera index, /dev path, preset, video file, image, image directory, URL or GStreamer pipeline.

    `image_fps` sets the timestamps of image files. `size_px` (width, height) and `camera_fps` are requested from a
    V4L2 or preset camera, and `pixel_format` from a V4L2 camera. V4L2 selects the nearest size that it supports.
    """
    mode = CameraMode(size_px, camera_fps, pixel_format)
    path = Path(name)
    match classify_source(name):
        case "device":
            return open_device(to_device_path(name), mode)
        case "directory":
            return ImageFiles(list_images(path), image_fps)
        case "file":
            return ImageFiles([path], image_fps) if path.suffix.lower() in IMAGE_SUFFIXES else VideoFile(path)
        case "url":
            return open_url(name)
        case "pipeline":
            return open_pipeline(expand_preset(name, mode))
