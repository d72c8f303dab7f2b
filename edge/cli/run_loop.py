"""The loop of `dms run`: from a source, through the frame processor, to the outputs."""

import itertools
import logging
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from edge.capture import Frame, Source
from edge.errors import DmsError
from edge.monitoring.events import Event
from edge.outputs import FrameSink
from edge.outputs.jsonl import STANDARD_OUTPUT, build_frame_record, open_jsonl_output
from edge.outputs.overlay import open_overlay_output
from edge.outputs.records import build_event_record
from edge.outputs.terminal import RunSummary, open_status_line
from edge.pipeline.processor import FrameProcessor

log = logging.getLogger(__name__)


def process_source(
    source: Source,
    processor: FrameProcessor,
    jsonl_path: Path | None,
    overlay_path: Path | None,
    are_frames_independent: bool = False,
) -> None:
    """Process `source` to its end. With `are_frames_independent`, the driver is selected anew in each frame."""
    summary = RunSummary()
    results = processor.process_ticks(source.iter_ticks())
    # No output is opened until the source and the camera profile have worked for one frame.
    first_tick, first_result = next(results)
    assert first_tick.image is not None
    with ExitStack() as stack:
        sinks: list[FrameSink] = []
        if overlay_path:
            first_frame = Frame(first_tick.image, first_tick.t_s)
            sinks.append(stack.enter_context(open_overlay_output(overlay_path, source.fps, first_frame)))
        write_record = stack.enter_context(open_jsonl_output(jsonl_path, source.is_live)) if jsonl_path else None
        if sys.stderr.isatty() and not (jsonl_path in STANDARD_OUTPUT and sys.stdout.isatty()):
            sinks.append(stack.enter_context(open_status_line(source.frame_count)))

        def emit_events(events: Iterable[Event]) -> None:
            for event in events:
                summary.event_counts[event.event] += event.phase == "start"
                if write_record:
                    write_record(build_event_record(event))

        try:
            for (image, t_s), result in itertools.chain([(first_tick, first_result)], results):
                emit_events(result.events)
                if image is None:
                    continue
                frame = Frame(image, t_s)
                summary.add_frame(frame, result.face, result.processing_s)
                if write_record:
                    write_record(build_frame_record(t_s, result.face, result.driver, result.context))
                for sink in sinks:
                    sink(frame, result.face, result.driver)
                if are_frames_independent:
                    processor.tracker.forget_seat()
        except KeyboardInterrupt:
            if not source.is_live:  # Ctrl-C is the normal end of a live run
                raise
        except DmsError:
            if source.is_live:
                emit_events(processor.engine.report_source_failure())
            raise
        finally:
            emit_events(processor.engine.stop())
    tracker = processor.tracker
    if tracker.driver_choice == "ambiguous":
        log.warning("another face could be the driver's. Pass --seat, or a camera profile with a driver region.")
    log.info("%s", summary)
    log.info("ran     %s", ", ".join(f"{role} on {' '.join(config)}" for role, config in tracker.backends.items()))
