"""Attaches drgn to a guest, from the host. The guest may be running, stuck or dead."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import drgn

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.core.errors import LabError
from kpatch_lab.guest.guest import Guest
from kpatch_lab.guest.machine import Machine
from kpatch_lab.probe.vmcoreinfo import find_vmcoreinfo

# What drgn needs to recognise a kernel behind QMP.
_NEEDED = ("PROC_KCORE", "DEBUG_INFO")
_RAM = re.compile(r"([0-9a-f]{16})-([0-9a-f]{16}) \(prio -?\d+, ram\)")

# QEMU greets drgn only once, so all who look into a guest share one program.
_programs: dict[Machine, drgn.Program | None] = {}


@contextmanager
def attached(guest: Guest) -> Iterator[drgn.Program]:
    """A program on the live kernel. It learns of new modules after each `guest.run`."""
    watch = guest.machine.watch
    try:
        prog = program_of(guest)
    except Exception as error:  # drgn raises plain Exception for most of its errors
        watch.raise_if_stopped()
        raise watch.fault(
            LabError(f"drgn could not attach: {error}{_hint(guest.kernel)}")
        ) from error

    def refresh() -> None:
        try:
            with guest.paused():
                _load_modules(prog, guest.kernel)
        except Exception as error:
            watch.raise_if_stopped()
            raise watch.fault(LabError(f"drgn could not read the modules: {error}")) from error

    if guest.kernel.debug_modules:
        guest.after_command.append(refresh)
    drgn.set_default_prog(prog)
    try:
        yield prog
    finally:
        drgn.set_default_prog(None)
        guest.after_command.clear()


def program_of(guest: Guest) -> drgn.Program:
    """With debug info for the kernel and for the modules that it has now."""
    if guest.kernel.prebuilt and guest.kernel.prebuilt.why_no_drgn:
        raise LabError(guest.kernel.prebuilt.why_no_drgn)
    if not guest.kernel.vmlinux.exists():
        raise LabError("this kernel comes without its vmlinux")
    prog = _connected(guest.machine)
    if not prog.flags & drgn.ProgramFlags.IS_LINUX_KERNEL:
        listing = guest.machine.monitor("info mtree -f")
        ram = {range(int(start, 16), int(end, 16) + 1) for start, end in _RAM.findall(listing)}
        note = find_vmcoreinfo(lambda at, size: prog.read(at, size, True), ram)
        if note is None:
            raise LabError("the guest's memory holds no VMCOREINFO")
        prog.set_linux_kernel_custom(note, True)
    load_debug_info(prog, guest.kernel)
    return prog


def load_debug_info(prog: drgn.Program, kernel: Kernel) -> None:
    main, _ = next(prog.loaded_modules())
    main.try_file(kernel.vmlinux)
    if main.wants_debug_file():
        raise LabError(f"{kernel.vmlinux} has no debug info for the guest's kernel")
    _load_modules(prog, kernel)


def _connected(machine: Machine) -> drgn.Program:
    def forget() -> None:
        if (prog := _programs.pop(machine)) is not None:
            prog.cache.clear()  # it refers back to the program, which would keep the debug info

    if machine not in _programs:
        _programs[machine] = None
        machine.at_end(forget)
        new = drgn.Program()
        new.set_enabled_debug_info_finders([])  # neither the host's files nor debuginfod
        new.set_qemu_qmp(os.dup(machine.sockets["probe"].fileno()))  # drgn closes it
        _programs[machine] = new
    prog = _programs[machine]
    if prog is None:
        raise LabError("an earlier attempt to connect to QEMU failed")
    return prog


def _load_modules(prog: drgn.Program, kernel: Kernel) -> None:
    for module, new in prog.loaded_modules():
        if new and module.name in kernel.debug_modules:
            module.try_file(kernel.debug_modules[module.name])


def _hint(kernel: Kernel) -> str:
    if kernel.prebuilt:
        return ""
    missing = [f"CONFIG_{name}=y" for name in _NEEDED if kernel.config.get(name) != "y"]
    return f". It needs {' and '.join(missing)}." if missing else ""
