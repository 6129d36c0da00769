"""The planted bugs under the debug profile, on the other architectures, and with long waits."""

from contextlib import ExitStack

import pytest

from kpatch_lab.core.errors import GuestTimeout
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.crash.reports import read_reports
from kpatch_lab.guest.snapshot import BootFailed
from kpatch_lab.postmortem.boot_reports import boot_failure_text
from kpatch_lab.postmortem.collect import examine
from kpatch_lab.postmortem.failure_policy import FailurePolicy
from kpatch_lab.prepare.pipeline import choose_kernel
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.series.reader import read_series
from tests.support.lab import lab, outcomes
from tests.support.planted import (
    BUGS,
    FILE,
    hide_vmlinux,
    line_of,
    own_lines,
    patched_sides,
    trigger,
    write_planted,
)

BASES = {"x86_64": "6.12", "arm64": "6.12", "s390x": "7.3"}
NULL = {
    "x86_64": "BUG: kernel NULL pointer dereference",
    "arm64": "Unable to handle kernel NULL pointer dereference",
    "s390x": "Unable to handle kernel pointer dereference",
    "riscv64": "Unable to handle kernel NULL pointer dereference",
    "ppc64le": "BUG: Kernel NULL pointer dereference",
    "i386": "BUG: kernel NULL pointer dereference",
}


def chosen_for(directory, arch):
    series = read_series([str(write_planted(directory, BASES[arch]))])
    return choose_kernel(series, Plan(base=BASES[arch], arch=(arch,)))


def firsts(sides):
    """The title and the line of each bug's first crash."""
    crashes = {bug: side["crashes"][0] for bug, side in sides.items()}
    return {bug: (crash["title"], own_lines(crash["frames"])[0]) for bug, crash in crashes.items()}


def test_debug_profile(tmp_path):
    lockdep = "WARNING: possible circular locking dependency detected in lab_lock_both"
    expected = {
        "use_after_free": ("KASAN: slab-use-after-free in lab_use_after_free", "use_after_free"),
        "shift": ("UBSAN: shift-out-of-bounds in lab_shift", "shift"),
        "lock_order": (lockdep, "deadlock"),
        "deadlock": (lockdep, "deadlock"),
        "spin": ("spin with interrupts off in lab_spin", "spin"),
    }
    _, sides = patched_sides(tmp_path, expected, "--profile", "debug", timeout=4)

    assert firsts(sides) == {bug: (title, line_of(at)) for bug, (title, at) in expected.items()}
    assert sides["deadlock"]["crashes"][1]["title"] == "deadlock in lab_lock_both"
    allocated, freed = sides["use_after_free"]["crashes"][0]["related"][:2]
    assert own_lines(allocated["frames"])[0] == line_of("allocation")
    assert own_lines(freed["frames"])[0] == line_of("free")


@pytest.mark.parametrize("arch", ["arm64", "s390x"])
def test_titles_and_lines(tmp_path, arch):
    titles = {
        "null": f"{NULL[arch]} in lab_null",
        "warn": "WARNING in lab_warn",
        "bug": "kernel BUG in lab_bug",
        "panic": "panic: planted, number N in lab_panic",
        "deadlock": "deadlock in lab_lock_both",
        "write_twice": "deadlock in lab_write_twice",
        "spin": "spin with interrupts off in lab_spin",
    }
    base = BASES[arch]
    _, sides = patched_sides(tmp_path, titles, "--arch", arch, "--profile", "plain", base=base)

    assert firsts(sides) == {bug: (title, line_of(bug, base)) for bug, title in titles.items()}
    assert [len(sides[bug]["crashes"]) for bug in ("null", "bug")] == [1, 1]
    assert "The log buffer ends with" in sides["null"]["crashes"][0]["post_mortem"]
    assert "the mutex lab_b, held by lab_other" in sides["deadlock"]["detail"]


@pytest.mark.parametrize("arch", ["riscv64", "ppc64le", "i386"])
def test_what_the_kernel_reports_on_the_other_architectures(tmp_path, arch):
    titles = {
        "null": f"{NULL[arch]} in lab_null",
        "warn": "WARNING in lab_warn",
        "bug": "kernel BUG in lab_bug",
        "panic": "panic: planted, number N in lab_panic",
    }
    result, sides = patched_sides(tmp_path, titles, "--arch", arch)

    assert firsts(sides) == {bug: (title, line_of(bug)) for bug, title in titles.items()}
    assert [len(sides[bug]["crashes"]) for bug in ("null", "bug")] == [1, 1]
    assert list(outcomes(result).values()) == ["regressed"] * 4 + ["failing"]  # the module warns


@pytest.mark.parametrize("arch", BASES)
@pytest.mark.parametrize(
    ("bug", "cmdline", "setup", "kinds"),
    [
        ("wait", "", "echo 2 >/proc/sys/kernel/hung_task_timeout_secs", ["hung task"]),
        (
            "loop",
            "watchdog_thresh=2 rcupdate.rcu_cpu_stall_timeout=8",
            ":",
            ["soft lockup", "RCU stall"],
        ),
    ],
)
def test_kernel_and_post_mortem_agree_on_a_stall(tmp_path, arch, bug, cmdline, setup, kinds):
    chosen = chosen_for(tmp_path, arch)
    if bug == "loop" and chosen.kernel.config.get("SOFTLOCKUP_DETECTOR") != "y":
        kinds = ["RCU stall"]  # s390x has no such detector
    snapshot = chosen.host.launcher.snapshot(chosen.kernel, GuestSettings(cmdline=cmdline))
    with snapshot.restore(30) as guest:
        guest.run(setup, check=True)
        with pytest.raises(GuestTimeout) as caught:
            guest.run(trigger(bug), timeout=3)
        crashes = examine(guest, caught.value)
        reports = read_reports(guest.console)

    assert {f"{kind} in lab_{bug}" for kind in kinds} <= {report.title for report in reports}
    assert crashes[0].is_like(kinds[0], f"lab_{bug}")
    assert crashes[0].place.line == line_of(bug, BASES[arch])


@pytest.mark.parametrize("arch", BASES)
def test_programs_that_go_on_are_no_crash(tmp_path, arch):
    chosen = chosen_for(tmp_path, arch)
    for command in ("sleep 1000", "while :; do :; done", "dd if=/dev/zero of=/dev/null bs=32M"):
        with chosen.host.launcher.snapshot(chosen.kernel, GuestSettings()).restore(30) as guest:
            with pytest.raises(GuestTimeout) as caught:
                guest.run(command, timeout=1)
            assert examine(guest, caught.value) == []


@pytest.mark.parametrize("arch", BASES)
def test_death_before_vmcoreinfo(tmp_path, arch):
    chosen = chosen_for(tmp_path, arch)
    settings = GuestSettings(cmdline=f"lab_early={BUGS.index('panic')}")
    with pytest.raises(BootFailed) as caught, FailurePolicy().booting():
        chosen.host.launcher.snapshot(chosen.kernel, settings)

    post_mortem = boot_failure_text(caught.value).partition("Post-mortem")[2]
    assert f"{FILE}:{line_of('panic', BASES[arch])}" in post_mortem


@pytest.mark.parametrize(
    ("when", "bug", "title"),
    [
        ("lab_at_boot", "deadlock", "deadlock in lab_lock_both"),
        ("lab_early", "spin", "spin with interrupts off in lab_spin"),
    ],
)
def test_boot_that_hangs(tmp_path, when, bug, title):
    chosen = chosen_for(tmp_path, "x86_64")
    settings = GuestSettings(cmdline=f"{when}={BUGS.index(bug)}")
    with ExitStack() as cleanup:
        guest = chosen.host.launcher.unbooted(chosen.kernel, settings, cleanup)
        guest.default_timeout = 6
        with pytest.raises(GuestTimeout) as caught:
            guest.boot(["true"])
        crash = examine(guest, caught.value)[0]

    assert (crash.title, crash.place.line) == (title, line_of(bug))


@pytest.mark.parametrize(
    ("command", "titles"),
    [
        (trigger("deadlock"), ["hung task in lab_lock_both"]),
        (f"taskset 1 sh -c '{trigger('spin')}'", ["spin with interrupts off"]),
        (trigger("killable"), ["hung task"]),
        ("while :; do :; done", []),
        ("dd if=/dev/zero of=/dev/null bs=32M", []),
    ],
)
def test_hang_without_vmlinux(tmp_path, command, titles):
    chosen = chosen_for(tmp_path, "x86_64")
    with chosen.host.launcher.snapshot(chosen.kernel, GuestSettings()).restore(30) as guest:
        hide_vmlinux(guest, tmp_path)
        with pytest.raises(GuestTimeout) as caught:
            guest.run(command, timeout=1)

        assert [crash.title for crash in examine(guest, caught.value)][:1] == titles


@pytest.mark.parametrize("arch", ["arm64", "s390x"])
def test_dump_is_kept_and_opened(tmp_path, arch):
    base = BASES[arch]
    _, sides = patched_sides(tmp_path, ["deadlock"], "--arch", arch, "--keep-dump", base=base)
    code = "print(prog.stack_trace(mutex_owner(prog['lab_b'].address_of_())))"
    opened = lab("inspect", "--dump", sides["deadlock"]["crashes"][0]["dump"], "-e", code)

    assert "lab_lock_both" in opened.stdout, opened.stderr
