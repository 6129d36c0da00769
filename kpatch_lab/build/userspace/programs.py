"""Compiles C programs for the guest: the agent, and the workloads of checks."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from kpatch_lab.build.toolchain import Toolchain, tool_environment
from kpatch_lab.core.cache import Cache, digest
from kpatch_lab.core.confined import is_confining
from kpatch_lab.core.errors import LabError
from kpatch_lab.core.limits import Limits
from kpatch_lab.core.sandbox import Sandbox
from kpatch_lab.core.scratch import scratch_directory
from kpatch_lab.core.supervisor import Done, supervise

_FLAGS = ("-static", "-O2", "-g", "-Wall", "-pthread")
_INCLUDED = (".h", ".c", ".inc", ".def", ".S")
_QUOTED_FILE = re.compile(rb'(?:include|incbin)\w*[\s(]*\\?"([^"\\\0\n]{1,250})')
_BEFORE_A_PATH = re.compile(r"^(-[ILT]|-isystem|-iquote|-idirafter|-include|(--[\w-]+|-specs)=)")


def compile_program(
    cache: Cache,
    toolchain: Toolchain,
    source: Path,
    flags: Sequence[str] = (),
    headers: Path | None = None,
    confined_to: Sequence[Path] | None = None,
) -> Path:
    """A static binary of `source`. It is compiled again only if what it includes has changed.

    `headers` are a series'. They can include only what `source` and `flags` name themselves, and
    the C headers in `source`'s directory and in `confined_to`: those may be the user's home.
    """
    if not source.is_file():
        raise LabError(f"The workload {source} does not exist.")
    include = ["-isystem", str(headers)] if headers else []
    home = source.parent.resolve()
    readable = [home / source.name, *_quoted_by(source.resolve()), *_named_by(flags, home)]
    readable += [headers] if headers else []
    readable += (path for place in (home, *(confined_to or ())) for path in _headers_in(place))

    def cc(*args: str | Path) -> bytes:
        argv = [*_FLAGS, *include, source.resolve(), *flags, *args]
        done, output = _run_compiler(toolchain, argv, home, readable)
        if done.returncode and is_confining():
            readable.extend(_own_includes(toolchain, source.resolve(), flags, home))
            done, output = _run_compiler(toolchain, argv, home, readable)
        if done.returncode:
            raise LabError(f"{source.name} does not compile:\n{done.log.strip()}")
        return output

    def text_of(*args: str) -> str:
        return cc(*args).decode(errors="replace")

    sys.audit("kpatch_lab.compile", source.resolve(), flags, text_of)  # for `run --each`
    # Flags may name further inputs, such as a linker script, which preprocessing does not show.
    named = (source.parent / part for flag in flags for part in flag.split(",") if len(part) < 255)
    inputs = [path.read_bytes() for path in named if path.is_file()]
    key = digest(toolchain.description, text_of("-E", "-P"), source.read_bytes(), *flags, *inputs)
    name = source.stem

    def link(into: Path) -> None:
        (into / name).write_bytes(cc())
        (into / name).chmod(0o755)

    return cache.entry("programs", digest(key, name), link) / name


def _run_compiler(
    toolchain: Toolchain, arguments: Sequence[str | Path], cwd: Path, readable: Sequence[Path]
) -> tuple[Done, bytes]:
    """With the content of the file that it made."""
    with scratch_directory() as scratch:
        output, tmp = scratch / "out" / "output", scratch / "tmp"
        for directory in (output.parent, tmp):
            directory.mkdir()
        sandbox = Sandbox(toolchain.programs, readable, [output.parent, tmp], tmp=tmp)
        done = supervise(
            # /tmp itself may be among what is only readable.
            ["env", f"TMPDIR={tmp}", *toolchain.compiler, *arguments, "-o", output],
            cwd=cwd,
            env=tool_environment(),
            sandbox=sandbox if is_confining() else None,
            limits=Limits.read(),
            directories=[scratch],
        )
        is_plain = output.is_file() and not output.is_symlink()
        return done, output.read_bytes() if is_plain else b""


def _named_by(flags: Sequence[str], directory: Path) -> Iterator[Path]:
    for part in (part for flag in flags for part in flag.split(",")):
        name = _BEFORE_A_PATH.sub("", part)
        if name and (os.path.isfile(directory / name) or os.path.isdir(directory / name)):
            yield from (Path(os.path.normpath(directory / name)), (directory / name).resolve())


def _quoted_by(source: Path) -> set[Path]:
    """With what those quote in turn. A hidden file could be replaced by a system header."""
    found, todo = set[Path](), [source]
    while todo:
        if (file := todo.pop()) not in found and os.path.isfile(file):
            found.add(file)
            for name in map(os.fsdecode, _QUOTED_FILE.findall(file.read_bytes())):
                todo += (Path(os.path.normpath(near.parent / name)) for near in (file, source))
    return found


def _headers_in(directory: Path) -> list[Path]:
    return [path for path in directory.glob("*.h") if path.is_file()]


def _own_includes(
    toolchain: Toolchain, source: Path, flags: Sequence[str], directory: Path
) -> Iterator[Path]:
    """Those that `source` finds without the series' headers, and the headers beside them."""
    everything = [
        path
        for path in Path("/").iterdir()
        if path.name not in ("dev", "proc", "sys") and not path.is_symlink()
        if os.access(path, os.X_OK)
    ]
    _, rule = _run_compiler(toolchain, [source, *flags, "-MM", "-MG"], directory, everything)
    for word in re.findall(r"(?:\\.|[^\s\\])+", os.fsdecode(rule)):
        path = (directory / re.sub(r"\\(.)", r"\1", word)).resolve()
        if path.suffix in _INCLUDED and path.is_file():
            yield from (path, *_headers_in(path.parent))
