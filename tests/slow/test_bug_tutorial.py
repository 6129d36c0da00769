"""The tutorial's bug, which fires one time in five, and bisections that take minutes."""

import json
import os
import signal
import subprocess
import time

from kpatch_lab.core.cache import Cache
from tests.support.lab import COMMAND, ROOT, lab, run, series_of_edits

BUG = ROOT / "examples" / "bug"
TITLE = "BUG: kernel NULL pointer dereference in ticket_draw"
COMMON = ("--base", "6.12", "--report", BUG / "report.txt", "--repeat", 40)


def repro(directory, *args):
    return run(
        directory, BUG / "repro.c", "--series", BUG / "series", *COMMON, *args, command="repro"
    )


def test_it_is_reproduced_at_its_rate(tmp_path):
    status, result = repro(tmp_path)
    assert (status, result["title"]) == (0, TITLE)
    assert 0 < result["tallies"]["base"]["reproduced"] < 20


def test_an_interrupted_bisection_goes_on_and_names_patch_4(tmp_path):
    given = (BUG / "series", "--repro", BUG / "repro.c", *COMMON)
    journals = Cache.open().root / "bisections"
    before = {path: path.stat().st_mtime for path in journals.glob("*.json")}
    with subprocess.Popen([*COMMAND, "bisect", *map(str, given)]) as first:
        while before == {path: path.stat().st_mtime for path in journals.glob("*.json")}:
            assert first.poll() is None
            time.sleep(0.5)
        first.send_signal(signal.SIGINT)
    assert first.returncode == 130

    status, result = run(tmp_path, *given, command="bisect")
    assert any(note.startswith("Going on with") for note in result["notes"])
    assert (status, result["first_bad"]["number"]) == (0, 4)


def test_the_fix_is_confirmed(tmp_path):
    status, result = repro(tmp_path, "--fix", BUG / "fix.patch")
    assert (status, result["outcome"]) == (0, "fixed")


def test_a_fix_that_does_nothing_is_not(tmp_path):
    status, result = repro(tmp_path, "--fix", BUG / "guess.patch")
    assert (status, result["outcome"]) == (1, "not-fixed")


def test_checks_are_bisected_past_an_unrelated_crash(tmp_path):
    name, shown = "kernel/ksysfs.c", "file_caps_enabled);"
    crash = "*(volatile int *)0);"
    series = series_of_edits(
        tmp_path, [(name, shown, crash)], [(name, crash, "7);")], [(name, None, "/* More. */\n")]
    )
    checks = 'def test_it(guest):\n    assert guest.run("cat /sys/kernel/fscaps").stdout == "1\\n"'
    status, result = run(tmp_path, series, "--base", "6.12", checks=checks, command="bisect")

    assert (status, result["first_bad"]) == (3, None)
    assert [suspect["number"] for suspect in result["remaining"]] == [1, 2]
    assert "NULL pointer dereference in fscaps_show" in result["cause"]


def test_a_bisected_check_gets_the_trees_tools(tmp_path):
    name, shown = "kernel/ksysfs.c", "file_caps_enabled);"
    series = series_of_edits(tmp_path, [(name, None, "/* More. */\n")], [(name, shown, "7);")])
    checks = """import pytest

@pytest.mark.tools("perf")
def test_it(guest):
    guest.run("perf version", check=True)
    assert guest.run("cat /sys/kernel/fscaps").stdout == "1\\n"
"""
    status, result = run(tmp_path, series, "--base", "6.12", checks=checks, command="bisect")

    assert (status, result["first_bad"]["number"]) == (0, 2)


def test_a_bundle_replays_from_an_empty_cache(tmp_path):
    bundle = tmp_path / "run.tar.gz"
    assert repro(tmp_path, "--bundle", bundle)[0] == 0

    empty = os.environ | {"KPATCH_LAB_CACHE": str(tmp_path / "cache")}
    done = lab("replay", bundle, "--json", env=empty)
    replay = json.loads(done.stdout)["replay"]
    assert (done.returncode, replay["agrees"], replay["differences"]) == (0, True, [])
