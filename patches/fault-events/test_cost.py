"""What the series adds to a page fault. `kpatch-lab bench` runs these."""

import pytest

PAGES = 20_000
NO_SUCH_EVENT = 3


def per_fault(measure, touch, *mode):
    """With the clearing and the freeing of its page, and without the program's start."""
    measure([touch, PAGES + 1, *mode], baseline=[touch, 1, *mode], count=PAGES, per="page fault")


def test_event_off(guest, measure):
    per_fault(measure, guest.workload("touch.c"))


def test_event_on(guest, measure):
    touch = guest.workload("touch.c")
    if guest.run([touch, 1, "count"]).returncode == NO_SUCH_EVENT:
        pytest.skip("this kernel has no vma-lock-faults event")
    per_fault(measure, touch, "count")
