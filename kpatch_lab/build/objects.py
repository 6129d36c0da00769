"""What kbuild's own records say: which files went into a kernel."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from kpatch_lab.build.workspace import Workspace
from kpatch_lab.core.errors import LabError, SeriesError

COMPILING = re.compile(r"  (?:CC|AS)(?: \[M\])? +(?!/)(\S+\.o)$")
_DEPENDENCY = re.compile(rb"(?:^source_\S+ := |^  )\.\./(\S+)", re.M)
# Built for the kernel, but no members of vmlinux.a: the vDSO, boot code, generated offsets.
_LINKED_APART = (".*.cmd", "arch/**/.*.cmd", "init/.*.cmd", "kernel/.*.s.cmd", "**/libstub/.*.cmd")


def module_names(workspace: Workspace) -> list[str]:
    """The modules of the last build, as kbuild's paths without a suffix."""
    order = workspace.objects / "modules.order"
    has_modules = "CONFIG_MODULES=y" in workspace.read_config().splitlines()
    listed = order.read_text().split() if has_modules and order.exists() else []
    return [inside(line).rpartition(".")[0] for line in listed]


def inside(name: str) -> str:
    """A name that the tree's Makefiles wrote, if it cannot lead out of a folder."""
    if os.path.isabs(name) or os.path.normpath(name).split("/")[0] == "..":
        raise SeriesError("build", f"The build names a file outside its folder: {name}")
    return name


def remove_objects(workspace: Workspace, objects: Iterable[str]) -> None:
    for name in objects:
        (workspace.objects / inside(name)).unlink(missing_ok=True)


def module_objects(workspace: Workspace) -> list[str]:
    listings = (workspace.objects / f"{module}.mod" for module in module_names(workspace))
    return [name for listing in listings for name in listing.read_text().split()]


def linked_objects(workspace: Workspace) -> list[str]:
    """Objects of earlier configs stay in the workspace, so only these count."""
    members = workspace.run([workspace.toolchain.ar, "t", "vmlinux.a"], in_objects=True)
    if members.returncode:
        raise LabError(f"Cannot list the objects of the kernel: {members.log}")
    return [*members.log.split(), *module_objects(workspace)]


def compiled_files(workspace: Workspace) -> list[str]:
    """The sources and headers that the last build used."""
    objects = workspace.objects
    records = {record_of(objects / inside(name)) for name in linked_objects(workspace)}
    records.update(*(objects.glob(pattern) for pattern in _LINKED_APART))
    lines: set[bytes] = set()  # nearly all are in many records
    for record in records:
        if record.exists():
            lines.update(record.read_bytes().split(b"\n"))
    used = _DEPENDENCY.findall(b"\n".join(lines))
    return sorted({os.path.normpath(os.fsdecode(name)) for name in used})


def objects_using(workspace: Workspace, path: str, objects: Iterable[str]) -> Iterator[str]:
    """Those of `objects` into which the source file or header `path` went."""
    wanted = os.fsencode(f"../{path}")
    for name in objects:
        record = record_of(workspace.objects / name)
        if record.is_file() and wanted in record.read_bytes().split():
            yield name


def record_of(target: Path) -> Path:
    return target.with_name(f".{target.name}.cmd")
