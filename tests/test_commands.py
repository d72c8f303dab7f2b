"""Behaviour that every console script gets from the shared runner."""

import argparse
import logging
import pkgutil

import pytest

from edge import __version__
from edge.cli.runner import run_command
from tests.support import read_console_scripts


@pytest.mark.parametrize(("command", "entry_point"), read_console_scripts().items())
def test_console_script_with_version_option_prints_name_and_version(command, entry_point, capsys):
    with pytest.raises(SystemExit) as exit_info:
        pkgutil.resolve_name(entry_point)(["--version"])
    assert exit_info.value.code == 0
    assert capsys.readouterr().out == f"{command} {__version__}\n"


def test_run_command_with_new_tool_package_prints_only_its_info_messages(tmp_path, monkeypatch, capsys):
    def log_messages(_args):
        logging.getLogger("dms_new_tool.module").info("from the tool")
        logging.getLogger("other_library").info("from a library")

    (tmp_path / "dms_new_tool").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    parser = argparse.ArgumentParser()
    parser.set_defaults(handler=log_messages)
    assert run_command(parser, []) == 0
    assert capsys.readouterr().err == "from the tool\n"
