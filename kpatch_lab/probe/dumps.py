"""Saves a guest's memory, and opens it again with drgn."""

import mmap
from pathlib import Path

import drgn
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.core.arch import load_arch
from kpatch_lab.core.data import Model, read_text
from kpatch_lab.core.errors import InputError
from kpatch_lab.guest.guest import Guest
from kpatch_lab.probe.program import find_vmcoreinfo, load_debug_info, new_program


class _Origin(Model):
    """Lies beside a dump, and names the kernel whose debug info goes with it."""

    kernel: Path
    arch: str


def save_dump(guest: Guest, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        guest.machine.dump(path)
        origin = _Origin(kernel=guest.kernel.directory, arch=guest.arch)
        _origin_file(path).write_text(origin.model_dump_json() + "\n", encoding="utf-8")
    except BaseException:
        remove_dump(path)
        raise


def remove_dump(path: Path) -> None:
    for file in (path, _origin_file(path)):
        file.unlink(missing_ok=True)


def kernel_of(dump: Path) -> Kernel:
    advice = "Name its kernel as for a guest: by the series and options, or with --kernel."
    try:
        origin = _Origin.model_validate_json(read_text(_origin_file(dump)))
    except (InputError, ValueError) as error:
        raise InputError(f"No {_origin_file(dump).name} says whose {dump} is. {advice}") from error
    if not origin.kernel.is_dir():
        raise InputError(f"The kernel of {dump} is no longer at {origin.kernel}. {advice}")
    return Kernel(origin.kernel, load_arch(origin.arch))


def open_dump(dump: Path, kernel: Kernel) -> drgn.Program:
    try:
        prog = new_program(vmcoreinfo=_vmcoreinfo(dump))
        prog.set_core_dump(dump)
        if not prog.flags & drgn.ProgramFlags.IS_LINUX_KERNEL:
            raise ValueError("it holds no VMCOREINFO, as when a kernel dies early in its boot")
        load_debug_info(prog, kernel)
    except Exception as error:  # drgn raises plain Exception for most of its errors
        raise InputError(f"drgn cannot open {dump}: {error}") from error
    return prog


def _origin_file(dump: Path) -> Path:
    return dump.with_name(f"{dump.name}.json")


def _vmcoreinfo(dump: Path) -> bytes | None:
    """Only if QEMU has not put it into the dump's notes, as it cannot without a device for it."""
    with dump.open("rb") as file:
        try:
            segments = list(ELFFile(file).iter_segments())
        except ELFError:
            return None  # drgn knows other formats
        memory = [
            range(segment["p_offset"], segment["p_offset"] + segment["p_filesz"])
            for segment in segments
            if segment["p_type"] == "PT_LOAD" and segment["p_filesz"]
        ]
        if any(part.stop > dump.stat().st_size for part in memory):
            raise ValueError("it is cut short")
        if any(note["p_type"] == "PT_NOTE" and b"VMCOREINFO" in note.data() for note in segments):
            return None
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            return find_vmcoreinfo(lambda at, size: data[at : at + size], memory)
