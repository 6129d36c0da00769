"""Lets gdb attach to a guest."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from kpatch_lab.core import events
from kpatch_lab.core.errors import InputError
from kpatch_lab.core.scratch import socket_directory
from kpatch_lab.guest.guest import Guest
from kpatch_lab.prepare.kernels import BuiltKernel


@contextmanager
def gdb_stub(guest: Guest, built: BuiltKernel) -> Iterator[None]:
    """Open QEMU's stub on a socket that only this user can reach, and announce the command."""
    kernel = guest.kernel
    if not kernel.vmlinux.exists():
        raise InputError("gdb needs the kernel's vmlinux. Name it with another --kernel.")
    with socket_directory() as directory:
        command = ["gdb" if kernel.arch.is_native else "gdb-multiarch", str(kernel.vmlinux)]
        if built.trees and built.source:
            # The build tree may have moved on to another tree, so gdb gets the sources of this one.
            # The debug info names them from the object directory, as ../kernel/fork.c.
            objects = directory / "linux" / "objects"
            objects.mkdir(parents=True)
            built.trees.store.extract(built.source, kernel.compiled_files, objects.parent)
            command += ["-d", str(objects)]
        socket = directory / "gdb"
        guest.machine.open_gdb_stub(socket)
        command += ["-ex", f"target remote {socket}"]
        events.note(f"To attach gdb, run in another terminal:\n  {shlex.join(command)}")
        yield
