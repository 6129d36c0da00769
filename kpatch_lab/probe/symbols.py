"""Finds `symbol+offset` in a kernel's files. It needs no guest, so a boot's log can be read too."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import drgn
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.probe.program import new_program
from kpatch_lab.probe.reader import ReadFailed, reader_of
from kpatch_lab.probe.sources import Location, locate, tree_prefix

_MODULE_START = 1 << 32


class NoDebugInfo(Exception):
    """Its message completes a sentence that ends in "since"."""


def locate_symbol(
    kernel: Kernel, module: str | None, name: str, offset: int, size: int | None
) -> list[Location]:
    """Nothing where several functions have this name and size, since a guess would mislead."""
    if module and module not in kernel.debug_modules:
        raise NoDebugInfo(f"there is no debug info for the module {module}")
    files = (kernel.debug_modules[module] if module else kernel.vmlinux), kernel.vmlinux
    reader = reader_of(kernel.directory)
    try:
        return reader.call(_locate, *map(Path.absolute, files), name, offset, size)
    except ReadFailed as error:
        raise NoDebugInfo(str(error)) from error


def symbol_before(kernel: Kernel, module: str | None, name: str) -> tuple[str, int] | None:
    """The name and size of the function that ends where `name` starts, if that can be told."""
    if path := kernel.debug_modules.get(module) if module else kernel.vmlinux:
        with suppress(ReadFailed):
            return reader_of(kernel.directory).call(_before, path.absolute(), name)
    return None


def _locate(path: Path, vmlinux: Path, name: str, offset: int, size: int | None) -> list[Location]:
    main, prog = _loaded(vmlinux), _loaded(path)
    if isinstance(prog, str):
        raise NoDebugInfo(prog)
    symbols = {
        symbol.address: symbol.size
        for symbol in prog.symbols(name)
        if symbol.size == 0 or offset < symbol.size
    }
    if len(symbols) > 1 and size:
        # The kernel gives the distance to the next symbol as the size.
        nearest = max((own for own in symbols.values() if own <= size), default=None)
        symbols = {address: own for address, own in symbols.items() if own == nearest}
    prefix = "" if isinstance(main, str) else tree_prefix(main)
    found = {tuple(locate(prog, address + offset, prefix, spans=True)) for address in symbols}
    return list(found.pop()) if len(found) == 1 else []


def _before(path: Path, name: str) -> tuple[str, int] | None:
    prog = _loaded(path)
    if isinstance(prog, str):
        return None
    starts = {symbol.address for symbol in prog.symbols(name)}
    found = [
        (symbol.name, symbol.size)
        for start in starts
        for symbol in prog.symbols(start - 1)
        if symbol.kind is drgn.SymbolKind.FUNC
    ]
    return found[0] if found and len(starts) == 1 else None


@lru_cache(maxsize=4)
def _loaded(path: Path) -> drgn.Program | str:
    """A program of this file alone, or the reason why there is none."""
    if not path.exists():
        return f"this kernel comes without its {path.name}"
    try:
        with path.open("rb") as file:
            elf = ELFFile(file)
            relocatable, every = elf["e_type"] == "ET_REL", list(elf.iter_sections())
        sections = [section for section in every if section["sh_flags"] & SH_FLAGS.SHF_ALLOC]
        prog = new_program()
        module: drgn.Module
        if relocatable:
            module = prog.relocatable_module(path.stem, _MODULE_START, create=True)
            end = _MODULE_START
            for section in sections:
                module.section_addresses[section.name] = end
                end += (section["sh_size"] | 0xFFF) + 1
            module.address_range = (_MODULE_START, end)
        else:
            module = prog.extra_module(path.name, create=True)
            module.address_range = (
                min(part["sh_addr"] for part in sections),
                max(part["sh_addr"] + part["sh_size"] for part in sections),
            )
        module.try_file(path, force=True)
    except Exception as error:  # drgn raises plain Exception for most of its errors
        return f"{path.name} cannot be read: {error}"
    return f"{path.name} has no debug info" if module.wants_debug_file() else prog
