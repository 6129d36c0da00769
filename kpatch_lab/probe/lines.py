"""Where in a kernel or a module the code of given source lines is."""

import bisect
import os
import re
import shutil
import struct
import subprocess
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from kpatch_lab.core import process
from kpatch_lab.core.confined import binutils_command
from kpatch_lab.core.errors import LabError
from kpatch_lab.core.scratch import scratch_directory

LinesByFile = Mapping[str, Collection[int]]

# readelf names the file whenever it changes, and then gives rows of base name, line and address.
_FILE = re.compile(rb"(?:CU: )?(\S+):(?:\[\+\+\])?$")
_ROW = re.compile(
    r"(?P<name>\S+) +(?P<line>\d+|-) +(?P<address>0x\w+|0)\b *(?P<view>\d*) *(?P<statement>x?)"
)
# The compiler gives KASAN's constructors the last line of their file.
_CONSTRUCTOR = re.compile(r"_sub_[ID]_|_GLOBAL__sub_|asan\.module_")
_MOST_RANGES = 100
# A symbol's format, where its value and its section are in that, and the bits of a section's room.
_SYMBOL_TABLES = {64: ("6sHQQ", 2, 1, 32), 32: ("II6sH", 1, 3, 24)}


class Row(NamedTuple):
    """An instruction of a line. Inlining makes many copies."""

    path: str
    line: int
    starts_statement: bool
    address: int  # in a module, from the start of `section`
    section: str = ""
    is_empty: bool = False  # the instruction is that of the next row


class ElfSymbol(NamedTuple):
    name: str
    span: range


def rows_in_vmlinux(vmlinux: Path, lines: LinesByFile, functions: Sequence[ElfSymbol]) -> list[Row]:
    text = _text_ranges(vmlinux)
    with scratch_directory() as scratch:
        tables = _line_tables_naming(vmlinux, lines, scratch)
        rows = _rows(tables, lines, functions) if tables else []
        # Code that the linker dropped keeps its rows, at address 0.
        return [row for row in rows if any(row.address in span for span in text)]


def rows_in_module(module: Path, lines: LinesByFile) -> list[Row]:
    """All sections of a module start at 0, so a copy gets each at an address of its own."""
    with scratch_directory() as scratch, Path(shutil.copy(module, scratch)).open("r+b") as file:
        elf = ELFFile(file)
        sections = list(elf.iter_sections())
        code = {
            number: section.name
            for number, section in enumerate(sections)
            if section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR
        }
        table = next(section for section in sections if section["sh_type"] == "SHT_SYMTAB")
        fields, at_value, at_index, shift = _SYMBOL_TABLES[elf.elfclass]
        symbol, moved = struct.Struct(("<" if elf.little_endian else ">") + fields), bytearray()
        for values in map(list, symbol.iter_unpack(table.data())):
            values[at_value] += values[at_index] << shift if values[at_index] in code else 0
            moved += symbol.pack(*values)
        file.seek(table["sh_offset"])
        file.write(moved)
        file.flush()
        rows = _rows(Path(file.name), lines, functions_in(Path(file.name)))
    return [
        row._replace(section=code[index], address=row.address - (index << shift))
        for row in rows
        if (index := row.address >> shift) in code
    ]


def byte_order(vmlinux: Path) -> Literal["little", "big"]:
    with vmlinux.open("rb") as file:
        return "little" if ELFFile(file).little_endian else "big"


def _line_tables_naming(vmlinux: Path, paths: Iterable[str], into: Path) -> Path | None:
    """An ELF file with only those, if any. Decoding all would take seconds of each edit."""
    order = byte_order(vmlinux)
    with vmlinux.open("rb") as file:
        elf = ELFFile(file)
        found = (elf.get_section_by_name(name) for name in (".debug_line", ".debug_line_str"))
        tables, strings = (section.data() if section else b"" for section in found)
    names = {os.fsencode(os.path.basename(path)) + b"\0" for path in paths}
    # Since DWARF 5 a table names a file by the offset of a string, or of the end of one.
    mentions = names | {
        offset.to_bytes(4, order)
        for name in names
        for match in re.finditer(re.escape(name), strings)
        for offset in range(strings.rfind(b"\0", 0, match.start()) + 1, match.start() + 1)
        if offset == match.start() or strings[offset - 1 : offset] in (b"", b"\0", b"/")
    }
    wanted, start = [], 0
    while start < len(tables):
        end = start + 4 + int.from_bytes(tables[start : start + 4], order)
        version = int.from_bytes(tables[start + 4 : start + 6], order)
        at = start + (8 if version >= 5 else 6)
        header = tables[at : at + 4 + int.from_bytes(tables[at : at + 4], order)]
        if any(mention in header for mention in mentions):
            wanted.append(tables[start:end])
        start = end
    if not wanted:
        return None
    (into / "tables").write_bytes(b"".join(wanted))
    (into / "strings").write_bytes(strings)
    process.output(
        [
            process.require("objcopy", "binutils"),
            *("-I", "binary", "-O", f"elf64-{order}", "--rename-section", ".data=.debug_line"),
            *("--add-section", ".debug_line_str=strings", "tables", "lines.o"),
        ],
        cwd=into,
    )  # unconfined, since it copies these bytes without reading them
    return into / "lines.o"


def _rows(elf: Path, lines: LinesByFile, functions: Sequence[ElfSymbol]) -> list[Row]:
    names = tuple({os.fsencode(os.path.basename(path)) + b" " for path in lines})
    starts = {function.span.start for function in functions}
    rows: list[Row] = []
    unit, named, follows_a_row = "", "", False
    for text in _decoded(elf):
        if text.endswith((b":\n", b"]\n")) and (heading := _FILE.match(text)):
            named = _in_the_tree(os.fsdecode(heading[1]))
            unit = named if text.startswith(b"CU: ") else unit
        elif text.startswith(names) or follows_a_row or (rows and rows[-1].address in starts):
            if not (row := _ROW.match(os.fsdecode(text))):
                continue
            address = int(row["address"], 16)
            if follows_a_row and rows[-1].address == address:
                rows[-1] = rows[-1]._replace(is_empty=True)
            # A statement that ends a function, such as BUG(), may have a row past its end. The
            # next function's first row has the same address, and starts the views anew.
            while rows and rows[-1].address == address and address in starts and not row["view"]:
                rows.pop()
            # A new sequence goes back to the unit's own file without naming it.
            path = next((own for own in (named, unit) if os.path.basename(own) == row["name"]), "")
            if follows_a_row := row["line"] != "-" and int(row["line"]) in lines.get(path, ()):
                rows.append(Row(path, int(row["line"]), bool(row["statement"]), address))
    generated = {
        address for name, span in functions if _CONSTRUCTOR.match(name) for address in span
    }
    return [row for row in rows if row.address not in generated]


def _decoded(elf: Path) -> Iterator[bytes]:
    """pyelftools would take minutes over a header that all of the kernel includes."""
    argv = binutils_command("readelf", ["-W", "--debug-dump=decodedline", elf], [elf])
    with process.started(argv, stderr=subprocess.DEVNULL) as readelf:
        assert readelf.stdout
        yield from readelf.stdout
    if readelf.returncode:
        raise LabError("readelf cannot read the kernel's line tables.")


def _in_the_tree(path: str) -> str:
    """The compiler names sources from the object directory, which is directly below the tree."""
    return os.path.normpath(path.rpartition("/.build/")[2]).removeprefix("../")


def functions_in(elf: Path) -> list[ElfSymbol]:
    """readelf reads any architecture's symbols, and pyelftools would take seconds."""
    listing = process.output(binutils_command("readelf", ["-Ws", elf], [elf]))
    rows = re.findall(r"^ *\d+: (\w+) +(\w+) FUNC .* (\S+)$", listing, re.M)
    return [
        ElfSymbol(name, range(int(address, 16), int(address, 16) + int(size, 0)))
        for address, size, name in rows
    ]


def enclosing_functions(
    vmlinux: Path, starts: Iterable[int], addresses: Iterable[int]
) -> tuple[tuple[int, int], ...]:
    """A few ranges, as start and size, that hold each address's whole function."""
    text = _text_ranges(vmlinux)
    edges = sorted({*starts, *(edge for span in text for edge in (span.start, span.stop))})
    spans: list[list[int]] = []
    for address in sorted(addresses):
        at = bisect.bisect_right(edges, address)
        if not any(address in span for span in text):
            continue
        if spans and edges[at - 1] <= spans[-1][1]:
            spans[-1][1] = edges[at]
        else:
            spans.append([edges[at - 1], edges[at]])
    gaps = sorted(range(1, len(spans)), key=lambda at: spans[at - 1][1] - spans[at][0])
    for at in sorted(gaps[_MOST_RANGES - 1 :], reverse=True):
        spans[at - 1][1] = spans.pop(at)[1]
    return tuple((start, end - start) for start, end in spans)


def extent_of_text(vmlinux: Path) -> tuple[int, int]:
    text = _text_ranges(vmlinux)
    return min(span.start for span in text), max(span.stop for span in text)


def _text_ranges(vmlinux: Path) -> list[range]:
    with vmlinux.open("rb") as file:
        return [
            range(section["sh_addr"], section["sh_addr"] + section["sh_size"])
            for section in ELFFile(file).iter_sections()
            if section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR and section["sh_addr"]
        ]
