"""Reading images and converting their channels."""

from pathlib import Path

import cv2
import numpy as np

from edge.array_types import Image
from edge.errors import DmsError
from edge.fileio.readers import read_bytes

MAX_IMAGE_BYTES = 256 << 20


def read_image(path: Path, grey: bool = False) -> Image:
    """Return an 8-bit BGR or grey image, rotated according to its EXIF orientation."""
    data = np.frombuffer(read_bytes(path, MAX_IMAGE_BYTES), np.uint8)
    try:
        image = cv2.imdecode(data, cv2.IMREAD_GRAYSCALE if grey else cv2.IMREAD_ANYCOLOR)
    except cv2.error:
        image = None
    if image is None:
        raise DmsError(f"{path} is empty, corrupt or not an image. Replace or remove it.")
    return image


def to_opencv_filename(path: Path) -> str:
    """Return `path` as an absolute filename, so that FFmpeg does not parse a name like 12:30.mp4 as a protocol."""
    name = str(path.absolute())
    try:
        name.encode()
    except UnicodeEncodeError:  # OpenCV would crash
        raise DmsError(f"the path {name!a} is not UTF-8. Rename the file or its directory.") from None
    return name


def to_grey(image: Image) -> Image:
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)


def to_bgr(image: Image) -> Image:
    """Return a BGR copy of `image`, even if it is already BGR."""
    return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR if image.ndim == 2 else cv2.COLOR_BGRA2BGR)
