"""One crash has one title, however its text arrives. Samples follow the kernel's format strings."""

import re

import pytest

from kpatch_lab.crash.culprit import culprit
from kpatch_lab.crash.marks import mark_patches
from kpatch_lab.crash.model import Frame, titled
from kpatch_lab.crash.reports import read_reports
from kpatch_lab.crash.text import crash_text, place_text

X86_OOPS = """\
BUG: kernel NULL pointer dereference, address: 0000000000000008
#PF: supervisor read access in kernel mode
Oops: Oops: 0000 [#1] SMP
RIP: 0010:handle_widget+0x4/0x20
Call Trace:
 <TASK>
 ? stale+0x1/0x9
 caller+0x1a/0x90 [widgets]
 </TASK>
---[ end trace 0000000000000000 ]---
RIP: 0010:handle_widget+0x4/0x20
Kernel panic - not syncing: Fatal exception
"""
PREFIXES = [
    "",
    "    ",
    "> ",
    "> > [   12.000001] ",
    "<4>[   12.000001][ T5071] ",
    "[ T5071] ",
    "[  +0.000012] ",
    "[Fri Mar  6 10:00:00 2026] ",
    "kern  :alert : [Fri Mar  6 10:00:00 2026] ",
    "2026-03-06T10:00:00,123456+00:00 ",
    "Mar 06 10:00:00 box kernel: ",
    "Mar  6 10:00:00 box kernel: [   12.000001] ",
    "2026-03-06T10:00:00+0000 box.example.org kernel: ",
    "[   12.000001] box kernel: ",
    "1,512,12000001,-;",
]
ARM64_TRACE = "Call trace:\n culprit+0x4/0x20\n caller+0x1a/0x90\n"
ARM64_REGISTERS = f"pc : culprit+0x4/0x20\nlr : caller+0x1a/0x90\n{ARM64_TRACE}"
S390_REGISTERS = """\
Krnl PSW : 0704e00180000000 000003ffe0100004 (culprit+0x4/0x20)
Call Trace:
 [<000003ffe0100004>] culprit+0x4/0x20
([<000003ffe0100002>] culprit+0x2/0x20)
 [<000003ffe020001a>] caller+0x1a/0x90
Last Breaking-Event-Address:
 [<000003ffe0300000>] elsewhere+0x0/0x10
"""
OTHERS = {
    "Unable to handle kernel NULL pointer dereference": (
        "Unable to handle kernel NULL pointer dereference at virtual address 0000000000000008\n"
        f"Internal error: Oops: 0000000096000004 [#1] SMP\n{ARM64_REGISTERS}"
        "Kernel panic - not syncing: Oops: Fatal exception\n"
    ),
    "Undefined instruction": (
        f"Internal error: Oops - Undefined instruction: 0000000002000000 [#1]\n{ARM64_REGISTERS}"
    ),
    "Unable to handle kernel pointer dereference": (
        "Unable to handle kernel pointer dereference in virtual kernel address space\n"
        f"Oops: 0004 ilc:3 [#1] SMP\n{S390_REGISTERS}"
        "Kernel panic - not syncing: Fatal exception: panic_on_oops\n"
    ),
    "specification exception": f"specification exception: 0006 ilc:2 [#1] SMP\n{S390_REGISTERS}",
    "invalid opcode": (
        "Oops: invalid opcode: 0000 [#1] SMP\nRIP: 0010:culprit+0x4/0x20\n caller+0x1a/0x90\n"
    ),
    "RCU stall": (
        "rcu: INFO: rcu_sched detected stalls on CPUs/tasks:\n"
        "rcu: RCU grace-period kthread stack dump:\nCall Trace:\n schedule+0x1/0x9\n"
        " rcu_gp_fqs_loop+0x1/0x9\nSending NMI from CPU 0 to CPUs 1:\nNMI backtrace for cpu 1\n"
        "RIP: 0010:delay_tsc+0x1/0x9\nCall Trace:\n culprit+0x4/0x20\n caller+0x1a/0x90\n"
    ),
    "BUG: Invalid wait context": (
        "[ BUG: Invalid wait context ]\n #0: ffff8880 (&a){+.+.}-{2:2}, at: holder+0x1/0x9\n"
        "stack backtrace:\nCall Trace:\n dump_stack_lvl+0x1/0x9\n __lock_acquire+0x1/0x9\n"
        " lock_acquire+0x1/0x9\n _raw_spin_lock+0x1/0x9\n culprit+0x4/0x20\n caller+0x1a/0x90\n"
    ),
}
SYZBOT = """\
The reproducer still triggers an issue:
WARNING: bad thing in peek

BUG: KASAN: slab-use-after-free in peek include/linux/widget.h:7 [inline]
BUG: KASAN: slab-use-after-free in culprit+0x4/0x20 drivers/widget.c:40
Read of size 4 at addr ffff888000000008 by task repro/5071
Call Trace:
 <TASK>
 __dump_stack lib/dump_stack.c:94 [inline]
 dump_stack_lvl+0x1/0x9 lib/dump_stack.c:120
 print_report+0x1/0x9 mm/kasan/report.c:488
 kasan_report+0x1/0x9 mm/kasan/report.c:601
 peek include/linux/widget.h:7 [inline]
 culprit+0x4/0x20 drivers/widget.c:40
 </TASK>

Freed by task 12:
 kfree+0x1/0x9 mm/slub.c:4727
 release+0x1/0x9 drivers/widget.c:20
Kernel panic - not syncing: KASAN: panic_on_warn set ...
"""


def titles(text):
    return [report.title for report in read_reports(text)]


@pytest.mark.parametrize("prefix", PREFIXES)
def test_prefixes_change_nothing(prefix):
    (report,) = read_reports("".join(f"{prefix}{line}\r\n" for line in X86_OOPS.splitlines()))

    assert report.title == "BUG: kernel NULL pointer dereference in handle_widget"
    assert [(call.symbol, call.offset, call.module, call.exact) for call in report.calls] == [
        ("handle_widget", 4, None, True),
        ("caller", 0x1A, "widgets", False),
    ]


def test_trace_that_the_kernels_script_has_decoded():
    assert titles(re.sub(r"\+0x\w+/0x\w+", " (drivers/widget.c:40)", X86_OOPS)) == titles(X86_OOPS)


@pytest.mark.parametrize("kind", OTHERS)
def test_other_formats(kind):
    (report,) = read_reports(OTHERS[kind])

    assert report.title == f"{kind} in culprit"
    assert [call.symbol for call in report.calls][-2:] == ["culprit", "caller"]


def test_syzbots_inlined_frames_and_own_title_are_no_reports():
    (report,) = read_reports(SYZBOT)

    assert report.title == "KASAN: slab-use-after-free in culprit"
    assert [(trace.heading, trace.calls[-1].symbol) for trace in report.related] == [
        ("Freed by task 12", "release")
    ]


def test_a_second_oops_and_an_unrelated_panic_count():
    again = "Oops: invalid opcode: 0000 [#2] SMP\nRIP: 0010:other+0x4/0x20\n"
    panic = "Kernel panic - not syncing: bad state 0x1f of 3 widgets\n"

    assert titles(X86_OOPS + again + panic)[1:] == [
        "invalid opcode in other",
        "panic: bad state N of N widgets",
    ]


def test_a_memory_helper_is_not_the_culprit():
    assert titles(X86_OOPS.replace("handle_widget", "memcpy_orig"))[0].endswith(" in caller")


@pytest.mark.parametrize(
    ("kind", "other", "function", "alike"),
    [
        ("deadlock", "hung task", "f", True),
        ("deadlock", "hung task", "g", False),
        ("BUG: kernel NULL pointer dereference", "general protection fault", "f", True),
        ("BUG: kernel NULL pointer dereference", "BUG: unable to handle page fault", "f", False),
        ("Unable to handle kernel paging request", "BUG: unable to handle page fault", "f", True),
        ("KASAN: slab-use-after-free", "KASAN: use-after-free", "f", True),
        ("KASAN: slab-use-after-free", "KASAN: slab-out-of-bounds", "f", False),
        ("WARNING", "kernel BUG", "f", False),
    ],
)
def test_names_of_one_bug(kind, other, function, alike):
    assert titled(kind, "f").is_like(other, function) is alike


def test_frames_are_marked_by_line_or_by_function():
    frames = [
        Frame(function="read_once", file="a.h", line=5, inlined=True),
        Frame(function="f", file="a.c", line=12, span=(10, 20)),
        Frame(function="g", file="a.c", line=32, span=(30, 40)),
        Frame(function="h", file="a.c", line=52, span=(50, 60)),
        Frame(function="i", file="a.c", line=72, span=(70, 80)),
    ]
    crash = titled("WARNING", "f").model_copy(update={"frames": frames})
    (marked,) = mark_patches([crash], {"a.c": {12: 1, 35: 2, 65: 4}}, {"a.c": {55: 3, 70: 5}})

    assert [(frame.patch, frame.changed) for frame in marked.frames] == [
        (None, None),
        (1, "line"),
        (2, "function"),
        (3, "function"),
        (None, None),
    ]
    assert place_text(marked) == "a.c:12 [patch 1]"
    assert "a.c:32  [patch 2 changed this function]" in crash_text(marked)


def test_a_locks_address_is_no_frame():
    (report,) = read_reports(
        "WARNING: possible recursive locking detected\n"
        "sh/55 is trying to acquire lock:\n"
        "ffffffff820dab08 (lab_a){+.+.}-{4:4}, at: lab_lock+0x1d/0x40\n"
        "stack backtrace:\nCall Trace:\n lab_lock+0x1d/0x40\n caller+0x5/0x10\n"
    )
    assert [call.function for call in report.calls] == ["lab_lock", "caller"]


def test_a_wait_for_a_bit_is_not_the_culprit():
    stack = ["schedule", "bit_wait", "__wait_on_bit_lock", "out_of_line_wait_on_bit_lock", "pond"]
    assert culprit(stack) == 4
