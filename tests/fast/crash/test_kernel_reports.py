"""Console samples are written after the format strings of Linux 6.12."""

import pytest

from kpatch_lab.core.errors import GuestCrashed
from kpatch_lab.crash.reports import new_reports, read_reports
from kpatch_lab.crash.text import describe_stop


def trace(*functions):
    frames = "".join(f" {function}+0x1a/0x90\n" for function in functions)
    return f"Call Trace:\n <TASK>\n ? stale_frame+0x5/0x10\n{frames} </TASK>\n"


def warning(function, site="mm/memory.c:10", callers=("do_syscall_64",)):
    return (
        "------------[ cut here ]------------\n"
        f"WARNING: CPU: 1 PID: 42 at {site} {function}+0x2f/0x40\n"
        f"RIP: 0010:{function}+0x2f/0x40\n{trace(*callers)}---[ end trace 0000000000000000 ]---\n"
    )


NULL = (
    "BUG: kernel NULL pointer dereference, address: 0000000000000008\n"
    "#PF: supervisor read access in kernel mode\nOops: Oops: 0000 [#1] PREEMPT SMP\n"
    f"RIP: 0010:culprit+0x4/0x20\n{trace('caller')}"
)
RIP = "\nRIP: 0010:culprit+0x4/0x20\n"
SAMPLES = {
    "WARNING": warning("culprit.isra.0"),
    "WARNING from refcount_warn_saturate": warning("refcount_warn_saturate", callers=["culprit"]),
    "BUG: kernel NULL pointer dereference": NULL,
    "BUG: unable to handle page fault": (
        "BUG: unable to handle page fault for address: ffff888000001000" + RIP
    ),
    "kernel BUG": "kernel BUG at mm/slub.c:553!\nOops: invalid opcode: 0000 [#1] SMP" + RIP,
    "general protection fault": (
        "Oops: general protection fault, probably for non-canonical address 0xdead: 0000 [#1]" + RIP
    ),
    "KASAN: slab-use-after-free": "BUG: KASAN: slab-use-after-free in culprit+0x1/0x9 [mod]\n",
    "KFENCE: out-of-bounds read": "BUG: KFENCE: out-of-bounds read in culprit+0xa6/0x234\n",
    "UBSAN: shift-out-of-bounds": "UBSAN: shift-out-of-bounds in ../mm/a.c:12:5\n"
    + trace("dump_stack_lvl", "__ubsan_handle_shift_out_of_bounds", "culprit"),
    "BUG: sleeping function called from invalid context": (
        "BUG: sleeping function called from invalid context at kernel/locking/mutex.c:585\n"
        + trace("dump_stack_lvl", "__might_resched", "mutex_lock", "culprit")
    ),
    "BUG: scheduling while atomic": "BUG: scheduling while atomic: sh/61/0x00000002\n"
    + trace("dump_stack_lvl", "__schedule_bug", "__schedule", "schedule", "culprit"),
    "BUG: Bad page state": "BUG: Bad page state in process sh  pfn:01a2b\n"
    + trace("dump_stack_lvl", "bad_page", "culprit"),
    "WARNING: possible circular locking dependency detected": (
        "WARNING: possible circular locking dependency detected\n6.12.0 #1 Not tainted\n"
        "sh/61 is trying to acquire lock:\n"
        "ffff888003a1 (&mm->mmap_lock){++++}-{3:3}, at: culprit+0x2d/0x80\n"
    ),
    "soft lockup": "watchdog: BUG: soft lockup - CPU#0 stuck for 22s! [sh:61]" + RIP,
    "hung task": "INFO: task sh:61 blocked for more than 120 seconds.\n"
    + trace("__schedule", "schedule", "culprit"),
    "RCU stall": "rcu: INFO: rcu_preempt self-detected stall on CPU" + RIP,
    "Unable to handle kernel paging request": (
        "Unable to handle kernel paging request at virtual address ffff8000\n"
        "pc : culprit+0x4/0x20\n"
    ),
    "panic: on purpose": "Kernel panic - not syncing: on purpose\n"
    + trace("dump_stack_lvl", "panic", "culprit"),
}


def titles(reports):
    return [report.title for report in reports]


def new(before, after):
    return new_reports(read_reports(before), read_reports(after))


@pytest.mark.parametrize("kind", SAMPLES)
def test_a_report_is_known_by_kind_and_function(kind):
    for prefix in ("", "[    1.250000] ", "[12345.250000][   T61] "):
        console = "".join(f"{prefix}{line}\r\n" for line in SAMPLES[kind].splitlines())
        assert titles(read_reports(console)) == [f"{kind} in culprit"]


def test_an_ordinary_boot_has_no_report():
    console = (
        "[    0.000000] Command line: panic=-1 oops=panic\n"
        "[    0.100000] Spectre V2 : WARNING: Unprivileged eBPF is enabled with eIBRS on\n"
        "[    0.200000] [Firmware Bug]: TSC doesn't count with P0 frequency!\n"
        "[    0.300000] rcu: Hierarchical RCU implementation.\n"
    )
    assert read_reports(console) == []


def test_a_taint_counts_where_no_report_was_read():
    assert titles(read_reports("", 1 << 9)) == ["taint by WARNING"]
    assert "taint by machine check" in titles(read_reports("BUG: old trouble\n", 1 << 4))
    assert titles(read_reports(warning("f"), 1 << 9)) == ["WARNING in f"]
    assert read_reports("", 1 << 12) == []  # an out-of-tree module


def test_a_warning_that_moved_is_not_new():
    assert new(warning("f"), warning("f.cold", "mm/memory.c:99") * 2) == []


def test_an_old_warning_does_not_hide_a_new_one():
    old = warning("f")
    assert titles(new(old, old + warning("g"))) == ["WARNING in g"]
    assert [found.site for found in new(old, old + warning("f", "mm/b.c:7"))] == ["mm/b.c:7"]


@pytest.mark.parametrize(
    "helpers",
    [
        ["refcount_warn_saturate"],
        ["__list_add_valid_or_report"],
        ["debug_print_object", "debug_object_activate"],
    ],
)
def test_a_helper_that_warns_for_an_old_caller_does_not_hide_a_new_one(helpers):
    old, now = (warning(helpers[0], callers=[*helpers[1:], name]) for name in ("old", "fresh"))
    assert [found.function for found in new(old, old + now)] == ["fresh"]


def test_a_panic_after_an_oops_is_told_by_the_oops():
    panic = "Kernel panic - not syncing: Fatal exception"
    cause, detail = describe_stop(GuestCrashed(panic, "tail"), warning("f") + NULL + panic)
    assert cause == f"BUG: kernel NULL pointer dereference in culprit ({panic})"
    assert "RIP: 0010:culprit" in detail


def test_a_lock_left_held_is_named_by_where_it_was_taken():
    (report,) = read_reports(
        "WARNING: lock held when returning to user space!\n"
        "dd/82 is leaving the kernel with locks still held!\n"
        "1 lock held by dd/82:\n"
        " #0: ffffffffa0002068 (pond_lock){+.+.}-{3:3}, at: pond_write+0x16/0x60 [pond]\n"
    )
    assert report.title == "WARNING: lock held when returning to user space in pond_write"
