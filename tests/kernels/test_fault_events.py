"""The series that `make demo` runs."""

import os
import shutil

from lab import ROOT, lab, outcomes, run

SERIES = ROOT / "patches" / "fault-events"


def test_it_passes_and_catches_its_mutants(tmp_path):
    status, result = run(tmp_path, SERIES, "--mutants")

    assert (status, result["cause"]) == (0, "")
    assert list(outcomes(result).values()).count("fixed") >= 4
    assert len(result["mutants"]) >= 3
    assert {mutant["outcome"] for mutant in result["mutants"]} == {"caught"}


def test_an_unchanged_series_needs_no_make(tmp_path):
    assert lab("exec", SERIES, "--", "true").returncode == 0
    (tmp_path / "make").symlink_to(shutil.which("false"))
    env = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = lab("exec", SERIES, "--", "grep -c vma_lock_fallback /proc/vmstat", env=env)

    assert (done.returncode, done.stdout) == (0, "2\n")
