"""A snapshot from which the guest does not wake is never kept."""

from unittest.mock import Mock

import pytest

from kpatch_lab.core.arch import load_arch
from kpatch_lab.core.errors import LabError
from kpatch_lab.guest import booting


def saves(monkeypatch, arch, *wakes):
    guest = Mock()
    guest.kernel.arch = load_arch(arch)
    monkeypatch.setattr(booting, "_UNTIL_IDLE", 0)
    monkeypatch.setattr(booting, "replace", Mock())
    monkeypatch.setattr(booting, "_wakes", Mock(side_effect=wakes))
    booting._save(guest, Mock(), Mock())
    return guest.machine.save.call_count


def test_it_is_saved_again_where_qemu_loses_interrupts(monkeypatch):
    assert saves(monkeypatch, "s390x", False, False, True) == 3
    assert saves(monkeypatch, "x86_64") == 1


def test_one_that_never_wakes_is_no_fault_of_the_kernel(monkeypatch):
    with pytest.raises(LabError, match="never woke"):
        saves(monkeypatch, "s390x", *[False] * 9)
