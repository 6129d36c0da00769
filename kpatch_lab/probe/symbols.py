"""Finds `symbol+offset` in a kernel's files. It needs no guest, so a boot's log can be read too."""

import threading
from functools import lru_cache
from pathlib import Path

import drgn
from elftools.elf.elffile import ELFFile

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.probe.sources import Location, locate, tree_prefix

_ALLOCATED = 2  # SHF_ALLOC
_MODULE_START = 1 << 32
_one_at_a_time = threading.Lock()


class NoDebugInfo(Exception):
    """Its message completes a sentence that ends in "since"."""


def locate_symbol(
    kernel: Kernel, module: str | None, name: str, offset: int, size: int | None
) -> list[Location]:
    """Nothing where several functions have this name and size, since a guess would mislead."""
    with _one_at_a_time:
        main = prog = _loaded(kernel.vmlinux)
        if module:
            if module not in kernel.debug_modules:
                raise NoDebugInfo(f"there is no debug info for the module {module}")
            prog = _loaded(kernel.debug_modules[module])
        if isinstance(prog, str):
            raise NoDebugInfo(prog)
        symbols = {it.address: it for it in prog.symbols(name) if it.size == 0 or offset < it.size}
        if len(symbols) > 1 and size:
            # The kernel gives the distance to the next symbol as the size.
            fitting = [it for it in symbols.values() if it.size <= size]
            nearest = max((it.size for it in fitting), default=0)
            symbols = {it.address: it for it in fitting if it.size == nearest}
        prefix = "" if isinstance(main, str) else tree_prefix(main)
        found = {tuple(locate(prog, at + offset, prefix, spans=True)) for at in symbols}
        return list(found.pop()) if len(found) == 1 else []


def symbol_before(kernel: Kernel, module: str | None, name: str) -> tuple[str, int] | None:
    """The name and size of the function that ends where `name` starts, if that can be told."""
    with _one_at_a_time:
        path = kernel.debug_modules.get(module) if module else kernel.vmlinux
        prog = _loaded(path) if path else ""
        if isinstance(prog, str):
            return None
        starts = {it.address for it in prog.symbols(name)}
        found = [
            (it.name, it.size)
            for start in starts
            for it in prog.symbols(start - 1)
            if it.kind is drgn.SymbolKind.FUNC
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
            relocatable = elf["e_type"] == "ET_REL"
            sections = [it for it in elf.iter_sections() if it["sh_flags"] & _ALLOCATED]
        prog = drgn.Program()
        prog.set_enabled_debug_info_finders([])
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
                min(it["sh_addr"] for it in sections),
                max(it["sh_addr"] + it["sh_size"] for it in sections),
            )
        module.try_file(path, force=True)
    except Exception as error:  # drgn raises plain Exception for most of its errors
        return f"{path.name} cannot be read: {error}"
    return f"{path.name} has no debug info" if module.wants_debug_file() else prog
