"""An oops as riscv64, ppc64le and i386 print it."""

import pytest

from kpatch_lab.crash.reports import read_reports

RISCV = """Unable to handle kernel access to user memory without uaccess routines \
at virtual address {}
Oops [#1]
epc : pond_take+0x1c/0x34
 ra : pond_write+0x10/0x40
epc : ffffffff8005c9fc ra : ffffffff8005ca40 sp : ff60000003cffae0
[<ffffffff8005c9fc>] pond_take+0x1c/0x34
[<ffffffff80201000>] vfs_write+0x100/0x400
"""
POWERPC = """BUG: Kernel NULL pointer dereference on read at 0x00000000
Oops: Kernel access of bad area, sig: 11 [#1]
NIP:  c000000000122afc LR: c000000000122b40 CTR: 0000000000000000
NIP [c000000000122afc] pond_take+0x2c/0x54
LR [c000000000122b40] pond_write+0x28/0x54
Call Trace:
[c000000003e87bb0] [c000000000100000] stale+0x28/0x54 (unreliable)
[c000000003e87be0] [c000000000400000] vfs_write+0x100/0x400
"""
I386 = """BUG: kernel NULL pointer dereference, address: 00000000
Oops: Oops: 0000 [#1] SMP
EIP: pond_take+0x6/0x14
Call Trace:
 pond_write+0x10/0x40
 vfs_write+0x100/0x400
EIP: 0xb7ff4579
"""


@pytest.mark.parametrize("text", [RISCV.format("0000000000000ff8"), POWERPC, I386])
def test_a_null_dereference_is_one_report(text):
    (report,) = read_reports(text + "Kernel panic - not syncing: Fatal exception\n")

    assert report.as_crash().is_like("BUG: kernel NULL pointer dereference", "pond_take")
    assert [call.function for call in report.calls] == ["pond_take", "pond_write", "vfs_write"]


def test_other_user_memory_is_no_null_pointer():
    assert "user memory" in read_reports(RISCV.format("0000000000001000"))[0].title
