"""Attaches drgn to a running guest, from the host."""

import os
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import drgn
from elftools.elf.elffile import ELFFile

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.core.errors import LabError
from kpatch_lab.guest.guest import Guest

# What drgn needs to recognise a kernel behind QMP.
_NEEDED = ("PROC_KCORE", "DEBUG_INFO")
_NEEDED_FOR_DEVICE = ("FW_CFG_SYSFS",)


@contextmanager
def attached(guest: Guest) -> Iterator[drgn.Program]:
    """A program on the live kernel. It learns of new modules after each `guest.run`."""
    watch = guest.machine.watch
    try:
        prog = _attach(guest)
        _load_modules(prog, guest.kernel)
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


def _attach(guest: Guest) -> drgn.Program:
    if guest.kernel.prebuilt and guest.kernel.prebuilt.why_no_drgn:
        raise LabError(guest.kernel.prebuilt.why_no_drgn)
    note = None if guest.kernel.tells_qemu else _read_vmcoreinfo(guest)
    prog = drgn.Program(vmcoreinfo=note)
    prog.set_enabled_debug_info_finders([])  # neither the host's files nor debuginfod
    prog.set_qemu_qmp(os.dup(guest.machine.sockets["probe"].fileno()))  # drgn closes it
    if note:
        prog.set_linux_kernel_custom(note, True)
    if not prog.flags & drgn.ProgramFlags.IS_LINUX_KERNEL:
        raise LabError("QEMU has no VMCOREINFO from the guest")
    main, _ = next(prog.loaded_modules())
    main.try_file(guest.kernel.vmlinux)
    if main.wants_debug_file():
        raise LabError(f"{guest.kernel.vmlinux} has no debug info for the running kernel")
    return prog


def _read_vmcoreinfo(guest: Guest) -> bytes:
    """Without QEMU's device for it, the note is read from where the kernel says that it lies."""
    address, size = (int(word, 16) for word in guest.get("/sys/kernel/vmcoreinfo").split())
    with tempfile.NamedTemporaryFile(prefix="kpatch-lab-") as file:
        guest.machine.execute("pmemsave", {"val": address, "size": size, "filename": file.name})
        data = file.read()
    with guest.kernel.vmlinux.open("rb") as vmlinux:
        order = "<" if ELFFile(vmlinux).little_endian else ">"
    name_size, text_size, _ = struct.unpack_from(f"{order}III", data)
    start = 12 + name_size + -name_size % 4
    return data[start : start + text_size]


def _load_modules(prog: drgn.Program, kernel: Kernel) -> None:
    for module, new in prog.loaded_modules():
        if new and module.name in kernel.debug_modules:
            module.try_file(kernel.debug_modules[module.name])


def _hint(kernel: Kernel) -> str:
    if kernel.prebuilt:
        return ""
    needed = _NEEDED + (_NEEDED_FOR_DEVICE if kernel.arch.qemu.vmcoreinfo_device else ())
    missing = [f"CONFIG_{name}=y" for name in needed if kernel.config.get(name) != "y"]
    return f". It needs {' and '.join(missing)}." if missing else ""
