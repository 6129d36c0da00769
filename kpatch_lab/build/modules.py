"""Kernel modules: what each says of itself, and the form in which a guest gets many of them."""

import lzma
import shutil
import struct
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from kpatch_lab.core import capacity
from kpatch_lab.core.errors import InputError

ELF_HEADER_SIZE = 64
# Beyond this, modules weigh on the guest's memory.
_MANY_BYTES = 8 << 20
_DAMAGE = (struct.error, LookupError, ValueError, OverflowError, MemoryError)


@dataclass(frozen=True)
class Module:
    path: Path
    release: str
    depends: tuple[str, ...]
    aliases: tuple[str, ...]
    has_debug_info: bool

    @property
    def name(self) -> str:
        return self.path.stem.replace("-", "_")


def read_module(path: Path, label: str) -> Module:
    try:
        with path.open("rb") as file:
            sections = _sections(file)
            offset, size = sections[b".modinfo"]
            file.seek(offset)
            text = file.read(size).decode(errors="replace")
    except _DAMAGE as error:
        raise InputError(f"{label} is no kernel module, or is cut short.") from error
    info = [entry.partition("=") for entry in text.split("\0")]

    def values(key: str) -> list[str]:
        return [value for name, _, value in info if name == key]

    depends = ",".join(values("depends")).replace("-", "_").split(",")
    return Module(
        path,
        "".join(values("vermagic")).partition(" ")[0],
        tuple(filter(None, depends)),
        tuple(values("alias")),
        b".debug_info" in sections,
    )


def read_sections(path: Path, *names: bytes) -> list[bytes]:
    """Those of them that it has. A file that is no module has none."""
    found = []
    with suppress(*_DAMAGE), path.open("rb") as file:
        sections = _sections(file)
        for offset, size in (sections[name] for name in names if name in sections):
            file.seek(offset)
            found.append(file.read(size))
    return found


def are_many(paths: Iterable[Path]) -> bool:
    return sum(path.stat().st_size for path in paths) > _MANY_BYTES


def index_modules(
    root: Path, release: str, at_boot: Sequence[str] = (), packed: Mapping[Path, Path] = {}
) -> None:
    """Do what depmod does for the modules under a guest's `root`, and compress them if many.

    The agent loads those in `at_boot`, after what they depend on. `packed` has files that hold
    a module compressed already.
    """
    top = root / "lib/modules" / release
    found = (read_module(path, path.name) for path in sorted(top.rglob("*.ko")))
    modules = {module.name: module for module in found}
    early = _in_loading_order(modules, at_boot)
    paths = {name: module.path for name, module in modules.items()}
    if are_many(paths.values()):
        late = [name for name in modules if name not in early]
        with ThreadPoolExecutor(capacity.cores()) as pool:
            done = pool.map(lambda name: _compress(paths[name], packed.get(paths[name])), late)
            paths |= zip(late, list(done), strict=True)

    def dependencies(name: str) -> str:
        order = reversed(_in_loading_order(modules, [name]))
        own, *others = (str(paths[each].relative_to(top)) for each in order)
        return " ".join([f"{own}:", *others])

    _write_lines(top / "modules.dep", map(dependencies, modules))
    _write_lines(top / "modules.alias", _aliases(modules))
    if early:
        in_guest = (f"/{paths[name].relative_to(root)}" for name in early)
        _write_lines(root / "etc/boot-modules", in_guest)


def add_to_index(top: Path, paths: Sequence[Path]) -> None:
    """The index in `top`, if there is one, may be another kernel's too."""
    lines, aliases = (_take_lines(top / name) for name in ("modules.dep", "modules.alias"))
    needed = {_name_of(line.partition(":")[0]): line.replace(":", "").split() for line in lines}
    added = {module.name: module for module in (read_module(path, path.name) for path in paths)}
    for name in _in_loading_order(added, added):
        below = [file for other in added[name].depends for file in needed.get(other, ())]
        # Of two mentions the last counts, since modprobe loads them from the end.
        below = list(dict.fromkeys(reversed(below)))[::-1]
        needed[name] = [str(added[name].path.relative_to(top)), *below]
        lines.append(" ".join([f"{needed[name][0]}:", *below]))
    _write_lines(top / "modules.dep", lines)
    _write_lines(top / "modules.alias", [*aliases, *_aliases(added)])


def _take_lines(path: Path) -> list[str]:
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    path.unlink(missing_ok=True)
    return lines


def _aliases(modules: Mapping[str, Module]) -> list[str]:
    return [f"alias {alias} {name}" for name in modules for alias in modules[name].aliases]


def _name_of(file: str) -> str:
    return Path(file).name.partition(".ko")[0].replace("-", "_")


def _in_loading_order(modules: Mapping[str, Module], names: Iterable[str]) -> list[str]:
    order: list[str] = []
    seen: set[str] = set()

    def visit(name: str) -> None:
        if name in modules and name not in seen:
            seen.add(name)
            for needed in modules[name].depends:
                visit(needed)
            order.append(name)

    for name in names:
        visit(name)
    return order


def _compress(path: Path, ready: Path | None) -> Path:
    """xz with this checksum is what busybox, kmod and the kernel all unpack."""
    packed = path.with_name(f"{path.name}.xz")
    if ready:
        shutil.copyfile(ready, packed)
    else:
        packed.write_bytes(lzma.compress(path.read_bytes(), check=lzma.CHECK_CRC32, preset=0))
    path.unlink()
    return packed


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def section_table(header: bytes) -> tuple[int, int, int, struct.Struct]:
    """Its offset, its length, the index of the names, and the format of an entry.

    An entry has the name, flags, address, offset and size.
    """
    order = {1: "<", 2: ">"}[header[5]]
    formats = {b"\x7fELF\1": ("32xI12xHH", "I4xIIII16x"), b"\x7fELF\2": ("40xQ12xHH", "I4xQQQQ24x")}
    top, entry = formats[header[:5]]
    start, count, names_index = struct.unpack_from(order + top, header)
    return start, count, names_index, struct.Struct(order + entry)


def _sections(file: BinaryIO) -> dict[bytes, tuple[int, int]]:
    """Offset and size by name. pyelftools is too slow for thousands."""
    header = file.read(ELF_HEADER_SIZE)
    start, count, names_index, entry = section_table(header)
    file.seek(start)
    table = list(entry.iter_unpack(file.read(entry.size * count)))
    file.seek(table[names_index][3])
    names = file.read(table[names_index][4])
    return {names[at : names.index(0, at)]: (offset, size) for at, *_, offset, size in table}
