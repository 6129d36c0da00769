"""Calls a function of a `drgn.Program` on a guest's kernel, in the confined reader.

The reader gets a read-only descriptor of QEMU's memory, and no monitor.
"""

import os
import secrets
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, TypeVarTuple

import drgn

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.core.errors import LabError
from kpatch_lab.guest.guest import Guest
from kpatch_lab.guest.qemu.machine import Machine
from kpatch_lab.probe import program
from kpatch_lab.probe.reader import ask, reader_of, return_type

Ts = TypeVarTuple("Ts")
T = TypeVar("T")


@dataclass(frozen=True)
class _View:
    name: str
    ram: tuple[tuple[range, int], ...]


_views: dict[Machine, _View] = {}


def read_guest(guest: Guest, function: Callable[[drgn.Program, *Ts], T], *arguments: *Ts) -> T:
    """The guest is paused meanwhile. Raises LabError if drgn or `function` fails."""
    program.require_vmlinux(guest.kernel)
    machine, reader = guest.machine, reader_of(guest.kernel.directory)
    kernel = Kernel(guest.kernel.directory.absolute(), guest.kernel.arch)
    with guest.paused(), ExitStack() as cleanup:
        memory = []
        with suppress(OSError):  # the host may forbid it, as Yama can
            memory = [cleanup.enter_context(open(f"/proc/{machine.pid}/mem", "rb")).fileno()]
        if machine not in _views:
            _views[machine] = _View(secrets.token_hex(8), machine.ram)
            machine.at_end(lambda: reader.tell(_forget, _views.pop(machine).name))
        call = partial(_call, _views[machine], kernel, function, arguments)
        try:
            return reader.call(
                call, descriptors=memory, answering=machine.read_page, returns=return_type(function)
            )
        finally:
            machine.watch.raise_if_lab_stopped()  # an ended QEMU's memory reads as unmapped


# The rest runs in the reader.


class _Attached:
    def __init__(self, view: _View, kernel: Kernel, memory: int | None) -> None:
        self.memory = memory  # each call brings its own descriptor
        self.forget_pages: Callable[[], None] = lambda: None
        try:
            self.prog = self._program(view, kernel)
        except Exception as error:  # drgn raises plain Exception for most of its errors
            try:
                self.prog, self.forget_pages = program.early_program(kernel, ask)
            except Exception:
                raise error from None

    def _program(self, view: _View, kernel: Kernel) -> drgn.Program:
        if self.memory is None or not kernel.arch.cpu.drgn_translates:
            raise LabError("QEMU's memory cannot be read")
        prog = program.new_program(kernel)
        for part, start in view.ram:
            prog.add_memory_segment(part.start, len(part), partial(self._read, start), True)
        program.recognise_kernel(prog, [part for part, _ in view.ram])
        program.load_debug_info(prog, kernel)
        return prog

    def _read(self, start: int, _address: int, count: int, offset: int, _physical: bool) -> bytes:
        assert self.memory is not None
        return os.pread(self.memory, count, start + offset)


_attached: dict[str, _Attached] = {}


def _call(
    view: _View, kernel: Kernel, function: Callable[..., T], args: Any, memory: int | None = None
) -> T:
    if guest := _attached.get(view.name):
        guest.memory = memory
        guest.forget_pages()
        with suppress(Exception):  # a dead kernel's list of modules may be damaged
            program.load_debug_info(guest.prog, kernel)
    else:
        guest = _attached[view.name] = _Attached(view, kernel, memory)
    return function(guest.prog, *args)


def _forget(name: str) -> None:
    if guest := _attached.pop(name, None):
        guest.prog.cache.clear()  # it refers back to the program, which would keep the debug info
        del guest.prog
