"""Whatever a guest's kernel did counts against the test that ran on it."""

from unittest.mock import MagicMock

import pytest

from kpatch_lab.core.errors import GuestTimeout
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.postmortem.collect import PostMortem
from kpatch_lab.suites.module_loading import load_and_unload
from kpatch_lab.suites.target import SuiteTarget

WARNING = "WARNING: CPU: 0 PID: 1 at kernel/lab.c:1 lab_init+0x1/0x9\n"


@pytest.mark.parametrize(
    ("status", "console", "late_failure", "outcome"),
    [
        (0, "", None, "passed"),
        (1, "", None, "skipped"),
        (127, "", None, "error"),
        (0, WARNING, None, "failed"),
        (1, WARNING, None, "failed"),
        (0, "", GuestTimeout("timed out", ""), "failed"),
    ],
)
def test_outcomes(tmp_path, status, console, late_failure, outcome):
    late, policy = MagicMock(not_of_the_boot=list), MagicMock()
    late.finish.side_effect = late_failure
    policy.examine.return_value = PostMortem()
    target = SuiteTarget(MagicMock(), MagicMock(), GuestSettings(), tmp_path, late, None, policy)
    target.snapshot.new_taint.return_value = target.snapshot.health.taint = 0
    target.snapshot.boot_log = WARNING
    guest = target.snapshot.restore().__enter__()
    guest.console = guest.consoles = console
    guest.run().returncode = status

    observed = load_and_unload(target, "lab")
    assert observed.status == outcome
    assert len(observed.boot_reports) == (outcome != "error")
    assert policy.stop.called == (outcome == "failed")
    assert (tmp_path / "module-lab.log").exists() == (outcome != "error")
