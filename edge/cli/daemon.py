"""The commands `dms daemon`, `dms status`, `dms standby` and `dms resume`."""

import argparse
import json
from pathlib import Path

from edge.daemon import client
from edge.errors import DmsError


def add_daemon_commands(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    daemon_parser = commands.add_parser("daemon", help="monitor one camera and raise alerts, as a long-running service")
    daemon_parser.add_argument("--config", type=Path, required=True, metavar="FILE", help="see docs/configuration.md")
    daemon_parser.add_argument(
        "--check", action="store_true", help="validate the configuration and the files that it names, then exit"
    )
    daemon_parser.set_defaults(handler=_run_daemon_command)

    for name, command, help_text in (
        ("status", None, "show the state and the problems of each running daemon"),
        ("standby", "standby", "suspend alerts until the vehicle starts driving, or for half an hour"),
        ("resume", "resume", "end a standby that `dms standby` started"),
    ):
        parser = commands.add_parser(name, help=help_text)
        parser.add_argument("daemon", nargs="?", help="a name, configuration file or socket (default: every daemon)")
        parser.add_argument("--json", action="store_true", help="print a JSON object for each daemon")
        parser.set_defaults(handler=_run_client_command, command=command)


def _run_daemon_command(args: argparse.Namespace) -> None:
    from edge.daemon.process import check_config, run_daemon

    if args.check:
        check_config(args.config)
        print(f"{args.config} is valid")
    else:
        run_daemon(args.config)


def _run_client_command(args: argparse.Namespace) -> None:
    errors = []
    for socket_path in client.find_sockets(args.daemon):
        try:
            status = client.request_status(socket_path, args.command)
            print(json.dumps(status) if args.json else client.format_status(status))
        except DmsError as error:  # An unreachable daemon must not hide the status of the others.
            errors.append(str(error))
    if errors:
        raise DmsError("\n".join(errors))
