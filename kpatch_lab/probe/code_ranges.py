"""The machine code that a C function has become, with each of its inlined copies."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.core.cache import Cache
from kpatch_lab.core.symbols import source_name
from kpatch_lab.guest.trace import VMLINUX, Section
from kpatch_lab.probe.code_map import map_code
from kpatch_lab.probe.lines import ElfSymbol, functions_in

# The last instructions of an inlined copy may be those of a header's function, such as kmalloc().
_BEYOND_THE_LAST_LINE = 64


@dataclass(frozen=True)
class CodeRange:
    section: Section
    symbol: ElfSymbol
    span: range  # within the symbol's


def ranges_of(cache: Cache, kernel: Kernel, path: str, name: str, lines: range) -> list[CodeRange]:
    found = []
    for module, rows in map_code(cache, kernel, {path: lines}).rows.items():
        addresses = defaultdict(list)
        for row in rows:
            addresses[module, row.section].append(row.address)
        for section, own in addresses.items():
            edges = min(own), max(own)
            for symbol in symbols_of(kernel, module).get(section, ()):
                span = symbol.span
                is_near = span.start <= edges[1] and edges[0] < span.stop
                if is_near and (within := [address for address in own if address in span]):
                    if source_name(symbol.name) != name:
                        span = range(
                            min(within), min(max(within) + _BEYOND_THE_LAST_LINE, span.stop)
                        )
                    found.append(CodeRange(section, symbol, span))
    return list({(code.section, code.span): code for code in found}.values())


@lru_cache(maxsize=16)
def symbols_of(kernel: Kernel, module: str) -> dict[Section, list[ElfSymbol]]:
    """Those of a module count from the start of their section."""
    if not module:
        return {VMLINUX: functions_in(kernel.vmlinux)}
    found = defaultdict(list)
    for section, symbol in _module_functions(kernel, module):
        found[module, section].append(symbol)
    return dict(found)


def _module_functions(kernel: Kernel, module: str) -> Iterator[tuple[str, ElfSymbol]]:
    with kernel.debug_modules[module].open("rb") as file:
        elf = ELFFile(file)
        table = elf.get_section_by_name(".symtab")
        for symbol in table.iter_symbols() if isinstance(table, SymbolTableSection) else ():
            start, index = symbol["st_value"], symbol["st_shndx"]
            if symbol["st_info"]["type"] == "STT_FUNC" and isinstance(index, int):
                span = range(start, start + symbol["st_size"])
                yield elf.get_section(index).name, ElfSymbol(symbol.name, span)
