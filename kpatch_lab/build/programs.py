"""Compiles C programs for the guest: the agent, and the workloads of checks."""

from collections.abc import Sequence
from pathlib import Path

from kpatch_lab.build.toolchain import Toolchain, tool_environment
from kpatch_lab.core import process
from kpatch_lab.core.cache import Cache, digest
from kpatch_lab.core.errors import LabError
from kpatch_lab.core.sandbox import Sandbox

_FLAGS = ("-static", "-O2", "-g", "-Wall", "-pthread")


def compile_program(
    cache: Cache,
    toolchain: Toolchain,
    source: Path,
    flags: Sequence[str] = (),
    headers: Path | None = None,
    confined_to: Sequence[Path] | None = None,
) -> Path:
    """A static binary of `source`. It is compiled again only if what it includes has changed.

    With `confined_to`, the headers are a stranger's, and can include no file outside these folders.
    """
    if not source.is_file():
        raise LabError(f"The workload {source} does not exist.")
    include = ["-isystem", str(headers)] if headers else []

    folder = source.parent.resolve()

    def cc(*args: str | Path, writable: Sequence[Path] = ()) -> str:
        argv = [*toolchain.compiler, *_FLAGS, *include, source.resolve(), *flags, *args]
        if confined_to is not None:
            readable = [*confined_to, folder, source.resolve(), *([headers] if headers else [])]
            argv = Sandbox(toolchain.programs, readable, writable).wrap(argv, folder)
        done = process.run(argv, cwd=folder, env=tool_environment())
        if done.returncode:
            raise LabError(f"{source.name} does not compile:\n{done.stderr.strip()}")
        return done.stdout

    # Flags may name further inputs, such as a linker script, which preprocessing does not show.
    named = (source.parent / part for flag in flags for part in flag.split(",") if len(part) < 255)
    inputs = [path.read_bytes() for path in named if path.is_file()]
    key = digest(toolchain.description, cc("-E", "-P"), source.read_bytes(), *flags, *inputs)
    name = source.stem

    def link(into: Path) -> None:
        cc("-o", into / name, writable=[into])

    return cache.entry("programs", digest(key, name), link) / name
