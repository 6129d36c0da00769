"""A monitor that fails says how."""

import socket
from contextlib import closing

import pytest

from kpatch_lab.core.errors import LabError
from kpatch_lab.guest.qemu import qmp


def test_one_that_stays_silent_has_timed_out(monkeypatch):
    ours, silent = socket.socketpair()
    with ours, closing(qmp.Qmp()) as client, silent, monkeypatch.context() as patches:
        patches.setattr(qmp, "_TIMEOUT", 0.05)
        with pytest.raises(LabError, match="QMP connect failed: TimeoutError"):
            client.connect(ours, print)
        assert silent.recv(1, socket.MSG_DONTWAIT) == b""  # the attempt has ended
