from contextlib import closing
from pathlib import Path

from edge.config import HookSettings
from edge.daemon.sinks.hook import HookRunner
from edge.daemon.status import DaemonStatus, StatusSnapshot
from edge.monitoring.engine import DriverState
from tests.support import wait_until


def is_process_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def test_hook_with_command_that_never_exits_kills_it_at_next_change(tmp_path):
    (calls_path := tmp_path / "a b; $(c)").touch()
    script = 'trap "" TERM; [ $DMS_LEVEL = 0 ] && exit 3; sleep 600 & echo $DMS_SEVERITY $! >> "$0"; wait'
    status = DaemonStatus("cab")
    with closing(HookRunner(HookSettings(("sh", "-c", script, str(calls_path))), status)) as hook:
        hook.start()
        assert "exited with status 3" in wait_until(lambda: hook.problem, "the first run to fail")
        for count, alerts in enumerate([("microsleep",), ("sleep", "microsleep")], start=1):
            status.publish_snapshot(StatusSnapshot(driver=DriverState(alerts=alerts)))
            hook.wake()
            wait_until(lambda count=count: len(calls_path.read_text().splitlines()) == count, f"run {count}")
        first_severity, first_pid, second_severity, second_pid = calls_path.read_text().split()
        assert first_severity == "warning"
        assert second_severity == "critical"
        assert is_process_running(second_pid)
        wait_until(lambda: not is_process_running(first_pid), "the first run to be killed")
    wait_until(lambda: not is_process_running(second_pid), "the second run to be killed")
