"""How reliable holds are, where they work, and what the search finds."""

import json
import textwrap

import pytest

from kpatch_lab.core.errors import GuestTimeout
from kpatch_lab.crash.reports import read_reports
from kpatch_lab.prepare.pipeline import choose_kernel
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.series.reader import read_series
from tests.kernels.test_holds import LOOKING, on_the_pond
from tests.support import races
from tests.support.lab import (
    HARMLESS,
    ROOT,
    base_file,
    by_name,
    diff,
    lab,
    outcomes,
    run,
    series_of_edits,
    write_patch,
)

BASE = ("--base", "6.12")
EXAMPLE = ROOT / "examples" / "race"
FREED = "KASAN: slab-use-after-free in motd_show"


def test_plain_runs_hardly_show_the_planted_races(tmp_path):
    built = choose_kernel(read_series([str(races.racy(tmp_path))]), Plan(base="6.12"))
    snapshot = built.host.launcher.snapshot(built.kernel, built.host.settings)
    seen = []
    for _ in range(100):
        with snapshot.restore(15) as guest:
            for name, program in races.PROGRAMS.items():
                try:
                    seen += [name] * (guest.run(program).stdout == "1\n1\n")
                except GuestTimeout:
                    seen.append(name)
            guest.settle()
            seen += [report.title for report in read_reports(guest.console)]
    print("seen:", seen)
    assert all(seen.count(name) <= 1 for name in seen)


def test_a_written_order_shows_each_race_every_time(tmp_path):
    given = races.fix(tmp_path), "--requires", races.racy(tmp_path), *BASE, "--repeat", 20
    status, result = run(tmp_path, *given, checks=races.ORDERS)

    sides = [(own["base"], own["patched"]) for own in result["checks"]]
    counts = [(old["runs"], old["failures"], new["runs"], new["failures"]) for old, new in sides]
    assert (status, counts) == (0, [(20, 20, 20, 0)] * 4)


def test_a_long_hold_brings_no_report_and_a_timeout_in_it_is_an_error(tmp_path):
    checks = """
    import time

    @pytest.mark.parametrize("text", ["pond_frog = new", "kfree"], ids=["irqs-off", "irqs-on"])
    def test_long(guest, hold, text):
        guest.run("echo 1 >/proc/sys/kernel/watchdog_thresh", check=True)
        guest.run("echo 3 >/sys/module/rcupdate/parameters/rcu_cpu_stall_timeout", check=True)
        held = hold("pond_swap", statement=text, command="cat /proc/swap")
        time.sleep(6)
        assert guest.get("/proc/sys/kernel/watchdog") == b"0\\n"
        assert guest.get("/sys/module/rcupdate/parameters/rcu_cpu_stall_timeout") == b"300\\n"
        assert guest.run("cat /proc/add").stdout == "1\\n"
        held.release()
        assert guest.get("/proc/sys/kernel/watchdog") == b"1\\n"
        time.sleep(2)

    def test_blocked(guest, hold):
        hold("pond_sit", call="WARN_ON", command="cat /proc/sit")
        guest.run("cat /proc/east; sleep 9", timeout=0.5)
    """
    _, result = on_the_pond(tmp_path, checks)

    assert list(outcomes(result).values()) == ["held", "held", "error"]
    assert "while a task was held" in by_name(result)["test_blocked"]["base"]["message"]


def test_inlined_code_in_a_module_and_one_process_of_two(tmp_path):
    (module := tmp_path / "pond").mkdir()
    (module / "Makefile").write_text("obj-m += pond.o\n")
    source = races.RACY.replace(
        "static int *pond_lookup", "static __always_inline int *pond_lookup"
    )
    (module / "pond.c").write_text(f'#include <linux/module.h>\n{source}MODULE_LICENSE("GPL");\n')
    checks = """
    @pytest.mark.parametrize("place", [{}, {"call": "spin_unlock_irq"}, {"returns": True}])
    def test_it(guest, hold, prog, place):
        reader = guest.start("read line; cat /proc/read")
        held = hold("pond_lookup", process=reader, **place)
        assert guest.run("cat /proc/read").stdout == "0\\n"
        reader.write("\\n")
        held.wait()
        assert "pond_read" in [frame.name for frame in held.stack_trace(prog)]
        assert bool(prog["pond_lock"].rlock.raw_lock.locked) == ("call" in place)
        held.release()
        assert reader.wait().stdout == "0\\n"
    """
    _, result = run(tmp_path, "--module", module, *BASE, checks=checks)

    own = [check["patched"] for check in result["checks"] if "test_it" in check["id"]]
    assert [side["status"] for side in own] == ["passed"] * 3, own


@pytest.mark.parametrize("arch", ["arm64", "s390x"])
def test_other_architectures(tmp_path, arch):
    given = races.fix(tmp_path), "--requires", races.racy(tmp_path), *BASE, "--arch", arch
    status, result = run(tmp_path, *given, checks=races.ORDERS + LOOKING)

    fixed = {f"test_{name}": "fixed" for name in races.FIXES}
    assert (status, outcomes(result)) == (0, {**fixed, "test_looking": "held"}), result["cause"]


@pytest.mark.parametrize(
    ("name", "title"),
    [
        ("freed", "KASAN: slab-use-after-free in pond_read"),
        ("unlocked", "WARNING in pond_sit"),
        ("deadlock", "hung task in pond_"),
    ],
)
def test_the_search_finds_it_and_none_with_the_fix(tmp_path, name, title):
    (script := tmp_path / "repro").write_text(races.PROGRAMS[name])
    given = ("--series", races.racy(tmp_path), "--fix", races.fix(tmp_path, races.FIXES[name]))
    status, result = run(tmp_path, script, *given, *BASE, "--races", "--repeat", 1, command="repro")

    print([own for own in result["timings"] if "search" in own["title"]], result["races"])
    assert (status, result["outcome"], list(result["races"])) == (0, "fixed", ["base"])
    assert result["title"].startswith(title)


def test_the_guides_check_proves_the_fix(tmp_path):
    given = EXAMPLE / "fix.patch", "--requires", EXAMPLE / "motd.patch", *BASE
    status, result = run(tmp_path, *given, "--checks", EXAMPLE / "test_motd.py")

    assert (status, list(outcomes(result).values())) == (0, ["fixed"])


def test_a_fix_that_narrows_the_window_is_refused(tmp_path):
    given = "--series", EXAMPLE / "motd.patch", "--fix", EXAMPLE / "narrow.patch", *BASE
    status, result = run(
        tmp_path, EXAMPLE / "repro.sh", *given, "--races", "--repeat", 1, command="repro"
    )

    assert (status, result["outcome"], result["title"]) == (1, "not-fixed", FREED)
    assert "kfree(text);" in result["races"]["patched"]["table"]


def test_the_order_is_replayed_and_written_as_a_check(tmp_path):
    given = "--series", EXAMPLE / "motd.patch", *BASE, "--races", "--repeat", 3
    bundle = tmp_path / "race.tar.gz"
    _, result = run(tmp_path, EXAMPLE / "repro.sh", *given, "--bundle", bundle, command="repro")
    print(result["races"]["base"]["table"])
    assert result["tallies"]["base"]["reproduced"] == 3

    again = json.loads(lab("replay", bundle, "--json").stdout)
    assert (again["replay"]["agrees"], again["tallies"]["base"]["reproduced"]) == (True, 3)
    assert not any("search" in own["title"] for own in again["timings"])

    (check,) = tmp_path.rglob("test_race.py")
    (elsewhere := tmp_path / "again").mkdir()
    given = EXAMPLE / "fix.patch", "--requires", EXAMPLE / "motd.patch", *BASE
    assert outcomes(run(elsewhere, *given, "--checks", check)[1]) == {"test_race": "fixed"}


def racy_second_patch(directory):
    sound = races.RACY.replace("\tpond_seats--;\n", races.FIXES["unlocked"][1])
    edit = races.FILE, *reversed(races.FIXES["unlocked"])
    return series_of_edits(directory, [(races.FILE, None, sound)], [edit], HARMLESS)


def test_bisect_keeps_to_the_order(tmp_path):
    (script := tmp_path / "repro").write_text(races.PROGRAMS["unlocked"])
    given = racy_second_patch(tmp_path), "--repro", script, *BASE, "--races"
    status, result = run(tmp_path, *given, command="bisect")

    assert (status, result["first_bad"]["number"]) == (0, 2)


@pytest.mark.parametrize("command", ["run", "gate"])
def test_a_verdict_searches_with_an_exercise(tmp_path, monkeypatch, command):
    (own := tmp_path / "own").mkdir()
    (own / "sit.toml").write_text(f'command = "{races.PROGRAMS["unlocked"]}"\n')
    monkeypatch.setenv("KPATCH_LAB_EXERCISES", str(own))
    given = racy_second_patch(tmp_path), *BASE, "--defconfig", "small", "--exercise", "sit"
    status, result = run(tmp_path, *given, "--races", "--budget", 300, command=command)

    assert status == 1
    assert "WARNING in pond_sit" in result["cause"]
    assert any("CPU 0" in note for note in result["notes"])


def test_a_race_from_the_stable_history(tmp_path):
    """Without the lock of 1e38da300e1e ("timerfd: Protect the might cancel mechanism proper")."""
    name, fixed = "fs/timerfd.c", base_file("fs/timerfd.c")
    lines = fixed.splitlines(keepends=True)
    reverted = "".join(line for line in lines if "lock(&ctx->cancel_lock)" not in line)
    revert = write_patch(tmp_path / "revert/1.patch", "revert", diff(name, fixed, reverted))
    fix = write_patch(tmp_path / "fix/1.patch", "fix", diff(name, reverted, fixed))
    program = """
    #include <pthread.h>
    #include <stdio.h>
    #include <sys/timerfd.h>
    #include <unistd.h>

    static struct itimerspec never;
    static int timer;

    static void *disarm(void *unused)
    {
    \tchar go;

    \tif (read(0, &go, 1) >= 0)
    \t\ttimerfd_settime(timer, 0, &never, NULL);
    \treturn NULL;
    }

    int main(void)
    {
    \tpthread_t other;

    \ttimer = timerfd_create(CLOCK_REALTIME, 0);
    \ttimerfd_settime(timer, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET, &never, NULL);
    \tpthread_create(&other, NULL, disarm, NULL);
    \tdisarm(NULL);
    \treturn pthread_join(other, NULL);
    }
    """
    (tmp_path / "cancel.c").write_text(textwrap.dedent(program))
    checks = """
    @pytest.mark.proves
    @pytest.mark.guest(cpus=3)
    def test_cancel(guest, hold):
        both = guest.start([guest.workload("cancel.c")])
        held = hold("__timerfd_remove_cancel", statement="might_cancel = false", process=both)
        both.write("1")
        held.wait()
        both.write("2")
        held.let_run(both)
        held.release()
        assert both.wait().returncode == 0
    """
    given = fix, "--requires", revert, *BASE, "--repeat", 5
    status, result = run(tmp_path, *given, checks=checks)

    (check,) = result["checks"]
    print(check["base"]["message"])
    assert (status, check["outcome"], check["base"]["failures"]) == (0, "fixed", 5)
    assert "timerfd" in check["base"]["message"]
