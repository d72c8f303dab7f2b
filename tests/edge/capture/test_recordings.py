import shutil
import struct
from contextlib import closing

import cv2
import numpy as np
import pytest

from edge import DmsError
from edge.capture import open_source
from tests.support import PORTRAIT_CLIP, needs_ffmpeg, run_ffmpeg


def read_frames(path, **options):
    with closing(open_source(str(path), **options)) as source:
        return list(source)


def test_video_file_delivers_every_frame_with_its_timestamp(portrait_frames):
    assert [frame.t_s for frame in portrait_frames] == pytest.approx(np.arange(315) / 30, abs=1e-3)


@needs_ffmpeg
def test_video_file_with_variable_frame_rate_keeps_timestamps(tmp_path):
    select_filter = "select='lt(n,3)+eq(n,30)+gte(n,33)'"
    run_ffmpeg("-i", PORTRAIT_CLIP, "-vf", select_filter, "-vsync", "vfr", "-bf", 0, tmp_path / "vfr.mkv")
    times_s = [frame.t_s for frame in read_frames(tmp_path / "vfr.mkv")]
    assert times_s == pytest.approx(np.r_[0:3, 30, 33:315] / 30, abs=2e-3)


@needs_ffmpeg
def test_video_file_too_short_for_opencv_4_timestamps_has_increasing_times(tmp_path):
    run_ffmpeg("-i", PORTRAIT_CLIP, "-frames:v", 3, tmp_path / "short.mkv")
    assert [frame.t_s for frame in read_frames(tmp_path / "short.mkv")] == pytest.approx([0, 1 / 30, 2 / 30], abs=2e-3)


@needs_ffmpeg
def test_video_file_of_concatenated_recordings_has_increasing_times(tmp_path):
    run_ffmpeg("-i", PORTRAIT_CLIP, "-t", 1, tmp_path / "part.ts")
    (tmp_path / "joined.ts").write_bytes((tmp_path / "part.ts").read_bytes() * 2)
    assert [frame.t_s for frame in read_frames(tmp_path / "joined.ts")] == pytest.approx(np.arange(60) / 30, abs=0.04)


@needs_ffmpeg
@pytest.mark.parametrize(
    ("name", "options"), [("truncated.avi", ()), ("truncated.mkv", ()), ("truncated.mp4", ("-movflags", "faststart"))]
)
def test_video_file_when_truncated_delivers_frames_then_raises(tmp_path, name, options):
    path = tmp_path / name
    run_ffmpeg("-i", PORTRAIT_CLIP, "-c", "copy", *options, path)
    assert len(read_frames(path)) == 315
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames = []
    with pytest.raises(DmsError, match="is truncated"):
        frames.extend(open_source(str(path)))
    assert 100 < len(frames) < 250


@pytest.mark.parametrize("name", ["12:30 é.mp4", "100%d.mp4", "stop! go.mp4"])
def test_open_source_with_special_characters_in_filename_opens_file(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    shutil.copy(PORTRAIT_CLIP, name)
    with closing(open_source(name)) as source:
        assert next(iter(source)).image.shape == (480, 640, 3)


def test_image_directory_is_read_in_natural_order_without_other_files(tmp_path):
    for number, name in ((10, "f10.png"), (2, "F2.PNG"), (1, "f1.png")):
        cv2.imwrite(str(tmp_path / name), np.full((8, 8), number, np.uint8))
    for ignored_name in ("notes.txt", "._f1.png", "Thumbs.db"):
        (tmp_path / ignored_name).write_text("x")
    frames = read_frames(tmp_path, image_fps=10)
    assert [frame.image[0, 0] for frame in frames] == [1, 2, 10]
    assert [frame.t_s for frame in frames] == [0, 0.1, 0.2]


@needs_ffmpeg
def test_video_file_with_rotation_metadata_is_delivered_upright(tmp_path, portrait_frames):
    run_ffmpeg(
        "-t",
        0.3,
        "-i",
        PORTRAIT_CLIP,
        "-vf",
        "transpose=cclock",
        "-q:v",
        2,
        "-c:v",
        "mpeg4",
        path := tmp_path / "a.mp4",
    )
    # The track header's rotation matrix is patched directly, because ffmpeg's option for it varies between releases.
    identity_matrix = struct.pack(">5i", 1 << 16, 0, 0, 0, 1 << 16)
    rotation_matrix = struct.pack(">5i", 0, 1 << 16, 0, -1 << 16, 0)
    before, header, after = path.read_bytes().rpartition(b"tkhd")
    path.write_bytes(before + header + after.replace(identity_matrix, rotation_matrix, 1))
    assert cv2.absdiff(read_frames(path)[0].image, portrait_frames[0].image).mean() < 3


def test_image_file_with_odd_size_and_exif_orientation_is_delivered_upright(tmp_path, front):
    upright = front[:333, :471]
    jpeg = cv2.imencode(".jpg", cv2.rotate(upright, cv2.ROTATE_90_COUNTERCLOCKWISE))[1].tobytes()
    exif = b"Exif\0\0MM" + struct.pack(">HIHHHIHHI", 42, 8, 1, 0x112, 3, 1, 6, 0, 0)
    (tmp_path / "a.JPG").write_bytes(jpeg[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + jpeg[2:])
    assert cv2.absdiff(read_frames(tmp_path / "a.JPG")[0].image, upright).mean() < 3


def test_image_files_with_16_bits_or_alpha_are_converted_to_8_bit(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.full((8, 8), 0x8080, np.uint16))
    cv2.imwrite(str(tmp_path / "b.png"), np.full((8, 8, 4), 128, np.uint8))
    from_16_bit, from_bgra = (frame.image for frame in read_frames(tmp_path))
    assert from_16_bit.dtype == np.uint8
    assert from_16_bit[0, 0] == 128
    assert from_bgra.shape == (8, 8, 3)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.mp4", None, "not a file or directory"),
        ("a.mp4", b"", "is empty"),
        ("a.avi", bytes(range(256)) * 40, "damaged"),
        ("a.txt", b"Some notes about the trip.\n" * 200, "not a video"),
        ("a.jpg", b"", "not an image"),
        ("a.png", b"\x89PNG\r\n\x1a\n broken", "not an image"),
        (".", None, "contains no images"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_open_source_with_invalid_file_raises(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(DmsError, match=message):
        read_frames(tmp_path / name)


def test_open_source_with_non_utf8_filename_raises(tmp_path):
    with pytest.raises(DmsError, match="not UTF-8"):
        read_frames(shutil.copy(PORTRAIT_CLIP, tmp_path / "bad\udcff.mp4"))
