"""Writing a clip as a video, with its event labels."""

import csv
import io
import os
from pathlib import Path

import cv2

from dms_simulation.progress import report_progress
from dms_simulation.scenarios.clip import Clip
from edge.errors import DmsError
from edge.fileio.atomic import wrap_write_errors, write_atomically
from edge.fileio.video_writer import write_video
from edge.profiles.profile import write_profile


def write_clip(clip: Clip, video_path: Path, labels_path: Path, profile_path: Path | None = None) -> None:
    size_px = clip.profile.camera.size_px
    if size_px[0] % 2 or size_px[1] % 2:
        raise DmsError(f"a video's width and height must be even, not {size_px[0]}×{size_px[1]}. Set --size.")
    # The labels' file is opened first, so that a path that cannot be written fails before the render.
    with write_atomically(labels_path) as temporary_path:
        with wrap_write_errors(labels_path):
            temporary_path.write_text(_format_labels(clip, video_path, labels_path), "utf-8", "surrogateescape")
        with (
            write_video(video_path, clip.options.fps, size_px) as append_frame,
            report_progress("frames", clip.frame_count) as advance_progress,
        ):
            for _, image in clip.render_frames():
                append_frame(image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2BGR))
                advance_progress(1)
    if profile_path:
        write_profile(profile_path, clip.profile)


def _format_labels(clip: Clip, video_path: Path, labels_path: Path) -> str:
    clip_name = os.path.relpath(video_path.resolve(), labels_path.resolve().parent)
    if not clip_name[0].isalnum() and not clip_name.startswith("."):
        clip_name = f"./{clip_name}"  # a spreadsheet would evaluate a name such as =1+1.mp4
    rows = [(clip_name, label.event, f"{label.start_s:.3f}", f"{label.end_s:.3f}") for label in clip.events]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [("clip", "event", "start_s", "end_s"), *(rows or [(clip_name, "", "", "")])]
    )
    return text.getvalue()
