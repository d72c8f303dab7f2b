import pytest

from edge.daemon.client import format_status
from edge.daemon.status import DaemonStatus, InferenceStatistics, StatusSnapshot


@pytest.mark.parametrize(("driver_choice", "has_problem"), [("ambiguous", True), ("central", False), ("seat", False)])
def test_status_with_ambiguous_driver_shows_a_problem(driver_choice, has_problem):
    status = DaemonStatus("cab")
    status.publish_snapshot(StatusSnapshot("running", inference=InferenceStatistics(driver_choice=driver_choice)))
    record = status.build_status_record()
    assert (record["health"]["driver"] is not None) == has_problem
    assert ("PROBLEM    driver: cannot tell which face" in format_status(record)) == has_problem
