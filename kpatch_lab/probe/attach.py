"""Attaches drgn to a guest in this process, for the user's own Python. The lab uses `live`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import drgn

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.core.errors import LabError
from kpatch_lab.guest.guest import Guest
from kpatch_lab.guest.qemu.machine import Machine
from kpatch_lab.probe import program

# What drgn needs to recognise a kernel behind QMP.
_NEEDED = ("PROC_KCORE", "DEBUG_INFO")

# QEMU greets drgn only once, so all who look into a guest share one program.
_programs: dict[Machine, drgn.Program | None] = {}


@contextmanager
def attached(guest: Guest, as_default: bool = True) -> Iterator[drgn.Program]:
    """A program on the live kernel. It learns of new modules after each `guest.run`."""
    with _as_lab_error(guest, "attach", _hint(guest.kernel)):
        prog = program_of(guest)

    def refresh() -> None:
        with _as_lab_error(guest, "read the modules"), guest.paused():
            program.load_debug_info(prog, guest.kernel)

    def follow() -> None:
        with _as_lab_error(guest, "follow the power cut"):
            _read_from(prog, guest.machine)

    if guest.kernel.debug_modules:
        guest.after_command.append(refresh)
    guest.after_restart.append(follow)
    if as_default:
        drgn.set_default_prog(prog)
    try:
        yield prog
    finally:
        if as_default:
            drgn.set_default_prog(None)
        guest.after_command.clear()
        guest.after_restart.clear()


def _read_from(prog: drgn.Program, machine: Machine) -> None:
    """Later segments hide earlier ones, so `prog` can follow its kernel to another QEMU."""
    memory = os.open(f"/proc/{machine.pid}/mem", os.O_RDONLY)
    machine.at_end(partial(os.close, memory))

    def read(start: int, _address: int, count: int, offset: int, _physical: bool) -> bytes:
        return os.pread(memory, count, start + offset)

    for part, start in machine.ram:
        prog.add_memory_segment(part.start, len(part), partial(read, start), True)


def program_of(guest: Guest) -> drgn.Program:
    """With debug info for the kernel and for the modules that it has now."""
    program.require_vmlinux(guest.kernel)
    # If drgn paused it, QEMU would wait for the disks' threads, and those for drgn's GIL.
    with guest.paused():
        prog = _connected(guest)
    if not prog.flags & drgn.ProgramFlags.IS_LINUX_KERNEL:
        program.recognise_kernel(prog, [part for part, _ in guest.machine.ram])
    program.load_debug_info(prog, guest.kernel)
    return prog


def program_of_failed(guest: Guest) -> drgn.Program:
    """For a paused guest that may have died before it had a VMCOREINFO."""
    try:
        return program_of(guest)
    except Exception as error:  # drgn raises plain Exception for most of its errors
        try:
            return program.early_program(guest.kernel, guest.machine.read_page)[0]
        except Exception:
            raise LabError(str(error)) from error


@contextmanager
def _as_lab_error(guest: Guest, action: str, hint: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # drgn raises plain Exception for most of its errors
        guest.machine.watch.raise_if_stopped()
        raise guest.lab_error(f"drgn could not {action}: {error}{hint}") from error


def _connected(guest: Guest) -> drgn.Program:
    machine = guest.machine

    def forget() -> None:
        if (prog := _programs.pop(machine)) is not None:
            prog.cache.clear()  # it refers back to the program, which would keep the debug info

    if machine not in _programs:
        _programs[machine] = None
        machine.at_end(forget)
        _programs[machine] = _new_program(guest)
    prog = _programs[machine]
    if prog is None:
        raise LabError("an earlier attempt to connect to QEMU failed")
    return prog


def _new_program(guest: Guest) -> drgn.Program:
    if not guest.kernel.arch.cpu.drgn_translates:
        return program.early_program(guest.kernel, lambda at: guest.machine.read_page(at), 0)[0]
    # Over QMP drgn would list the memory itself, and so pin the devices; see `Machine.ram`.
    if guest.hotplug.has_devices:
        with suppress(OSError):  # the host may forbid it, as Yama can
            _read_from(prog := program.new_program(guest.kernel), guest.machine)
            return prog
    prog = program.new_program()
    prog.set_qemu_qmp(os.dup(guest.machine.sockets["probe"].fileno()))  # drgn closes it
    return prog


def _hint(kernel: Kernel) -> str:
    if kernel.prebuilt:
        return ""
    missing = [f"CONFIG_{name}=y" for name in _NEEDED if kernel.config.get(name) != "y"]
    return f". It needs {' and '.join(missing)}." if missing else ""
