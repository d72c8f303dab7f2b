"""The `bench-daemon` command. It runs the daemon in this process, with every output enabled."""

import argparse
import socket
import tempfile
from collections.abc import Sequence
from pathlib import Path

import yaml

from dms_benchmarks.cli_options import add_common_options, write_json
from dms_benchmarks.daemon.listeners import AlertListeners
from dms_benchmarks.daemon.sources import RealTimeSource, SimulatedVehicle, SoakSource
from edge.capture import DEMO_CLIP
from edge.cli.runner import make_integer_parser, run_command
from edge.daemon.process import run_daemon
from edge.fileio.atomic import check_output_paths
from edge.system.extras import require_extra

_CAN_CHANNEL = "bench"
_CAN_STATUS_ID = 0x18FF5A80
_MQTT_TOPIC = "edge-dms/bench"


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="bench-daemon", description="Measure the daemon with every output enabled.")
    parser.add_argument("--source", type=Path, default=DEMO_CLIP, help="a short video (default: the demo clip)")
    parser.add_argument(
        "--frames", type=make_integer_parser(1), default=1800, help="number of frames to measure (default: 1800)"
    )
    mode_group = parser.add_mutually_exclusive_group()
    mode_group.add_argument("--soak", action="store_true", help="run without pacing, and report the memory growth")
    mode_group.add_argument("--alerts", action="store_true", help="report a microsleep alert's latency at each output")
    parser.add_argument("--broker", metavar="URL", help="an MQTT broker that allows anonymous clients (default: none)")
    add_common_options(parser)
    parser.set_defaults(handler=_run_benchmark)
    return run_command(parser, argv)


def _run_benchmark(args: argparse.Namespace) -> None:
    require_extra("daemon", "can", "cantools")
    check_output_paths([args.json], [args.source, args.models])
    video_path = args.source.absolute()
    vehicle = SimulatedVehicle(_CAN_CHANNEL)
    source = SoakSource(video_path, args.frames) if args.soak else RealTimeSource(video_path, args.frames, vehicle)
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        socket_path = directory / "dms.sock"
        listeners = None
        if args.alerts:
            listeners = AlertListeners(socket_path, _CAN_CHANNEL, _CAN_STATUS_ID, args.broker, _MQTT_TOPIC)
        models = str(args.models.absolute()) if args.models else None
        config = {
            "camera": {"source": str(video_path)},
            "tracker": {"models": models, "backend": args.backend, "precision": args.precision},
            "socket": str(socket_path),
            "store": {"path": "events.db"},
            "mqtt": {"url": args.broker, "topic": _MQTT_TOPIC} if args.broker else None,
            "can": {"interface": "virtual", "channel": _CAN_CHANNEL, "speed": "j1939", "status_id": _CAN_STATUS_ID},
            "hook": {"command": listeners.hook_command if listeners else ["true"]},
            "metrics": {"port": _find_free_port()},
        }
        config_path = directory / "bench.yaml"
        config_path.write_text(yaml.safe_dump(config))
        run_daemon(config_path, source)
    measurements = source.measurements
    if listeners and isinstance(source, RealTimeSource):
        measurements = listeners.compute_latencies(source.origin_s)
    for name, value in measurements.items():
        print(f"{name:<20}{value:>12.{0 if isinstance(value, int) else 2}f}")
    if args.json:
        write_json(args.json, measurements)


def _find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
