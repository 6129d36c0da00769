"""What kbuild's own records say: how each file was made, and which went into a kernel."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kpatch_lab.build.workspace import Workspace
from kpatch_lab.core.errors import LabError, SeriesError
from kpatch_lab.core.finding_kind import FindingKind

COMPILING = re.compile(r"  (?:CC|AS)(?: \[M\])? +(?!/)(\S+\.o)$")
_DEPENDENCY = re.compile(rb"(?:^source_\S+ := |^  )\.\./(\S+)", re.M)
_INPUTS = re.compile(rb"^(?:savedcmd|cmd|source)_\S+ := (.*)", re.M)
_ASSEMBLY = re.compile(rb"^source_\S+ := \.\./(\S+\.S)$", re.M)
_INCBIN = re.compile(rb'\.incbin\s+"([^"]+)"')
_FILE_NAME = re.compile(rb"(?<![\w./+-])\w[\w./+-]*")
_MEMBER_SYMBOL = re.compile(r"^(\S+)\[(\S+)\]: (\S+) (\w)", re.M)
_LIBRARIES = re.compile(r"--start-group(.*)--end-group")
_WITHOUT_OBJECTS = ("usr/include", "include")


@dataclass(frozen=True)
class CommandRecord:
    """The .cmd file beside a target: its command, its source, and the files that it depends on."""

    path: Path

    @classmethod
    def of(cls, workspace: Workspace, name: str) -> "CommandRecord":
        target = workspace.objects / name
        return cls(target.with_name(f".{target.name}.cmd"))

    @cached_property
    def text(self) -> bytes:
        """Empty if there is no such record."""
        return _read(self.path)

    @property
    def target(self) -> str | None:
        """As kbuild names it, if it was compiled from a source file."""
        found = re.search(rb"^source_(\S+) :=", self.text, re.M)
        return os.fsdecode(found[1]) if found else None

    def command(self) -> bytes:
        """The first line, without reading the rest."""
        with self.path.open("rb") as file:
            return file.readline()

    def prerequisites(self, target: str) -> set[bytes]:
        """With make's own words among them."""
        return set(self.text.rpartition(b"source_" + os.fsencode(target))[2].split())


def all_records(workspace: Workspace, suffix: str = ".cmd") -> Iterator[CommandRecord]:
    skipped = {str(workspace.objects / name) for name in _WITHOUT_OBJECTS}
    for parent, below, names in os.walk(workspace.objects):
        below[:] = [name for name in below if os.path.join(parent, name) not in skipped]
        yield from (CommandRecord(Path(parent, name)) for name in names if name.endswith(suffix))


def module_names(workspace: Workspace) -> list[str]:
    """The modules of the last build, as kbuild's paths without a suffix."""
    order = workspace.objects / "modules.order"
    has_modules = "CONFIG_MODULES=y" in workspace.read_config().splitlines()
    listed = order.read_text().split() if has_modules and order.exists() else []
    return [inside(line).rpartition(".")[0] for line in listed]


def inside(name: str) -> str:
    """A name that the tree's Makefiles wrote, if it cannot lead out of a directory."""
    if os.path.isabs(name) or os.path.normpath(name).split("/")[0] == "..":
        message = f"The build names a file outside its directory: {name}"
        raise SeriesError(FindingKind.BUILD, message)
    return name


def remove_objects(workspace: Workspace, objects: Iterable[str]) -> None:
    for name in objects:
        (workspace.objects / inside(name)).unlink(missing_ok=True)


def linked_objects(workspace: Workspace) -> list[str]:
    """Objects of earlier configs stay in the workspace, so only these count."""
    return built_in_objects(workspace) + modular_objects(workspace)


def built_in_objects(workspace: Workspace) -> list[str]:
    return _binutil(workspace, "ar", "t", "vmlinux.a").split()


def modular_objects(workspace: Workspace) -> list[str]:
    return [name for own in module_names(workspace) for name in module_objects(workspace, own)]


def module_objects(workspace: Workspace, module: str) -> list[str]:
    return (workspace.objects / f"{module}.mod").read_text().split()


def _binutil(workspace: Workspace, name: str, *args: str) -> str:
    done = workspace.run([workspace.toolchain.binutil(name), *args], in_objects=True)
    if done.returncode:
        raise LabError(f"{name} cannot list what is in the kernel: {done.log}")
    return done.log


def compiled_files(workspace: Workspace) -> list[str]:
    """The sources and headers that the last build used."""
    lines: set[bytes] = set()  # nearly all are in many records
    for record in _current_records(workspace):
        lines.update(record.split(b"\n"))
    used = _DEPENDENCY.findall(b"\n".join(lines))
    return sorted({os.path.normpath(os.fsdecode(name)) for name in used})


def _current_records(workspace: Workspace) -> Iterator[bytes]:
    """Those of earlier configs stay too, so this goes from each product to what it is made of.

    That finds what is linked apart, such as the vDSO and the boot code.
    """
    linked = {os.path.normpath(inside(name)) for name in linked_objects(workspace)}
    taken, left_out = _library_members(workspace)
    new = {*linked, *taken, *_named_by_no_command(workspace, linked)}
    seen = {"vmlinux", "vmlinux.o", *left_out}
    while new := new - seen:
        seen |= new
        inputs: set[bytes] = set()
        for name in new:
            record = CommandRecord.of(workspace, name).text
            yield record
            head = record.partition(b"\ndeps_")[0]
            inputs.update(b" ".join(_INPUTS.findall(head)).split())
            for source in map(os.fsdecode, _ASSEMBLY.findall(head)):
                inputs.update(_INCBIN.findall(_read(workspace.source / inside(source))))
        names = map(os.fsdecode, _FILE_NAME.findall(b" ".join(inputs)))
        new = {name for name in names if ".." not in name and len(name) < 250}


def _named_by_no_command(workspace: Workspace, linked: Collection[str]) -> Iterator[str]:
    objects, arch = workspace.objects, workspace.toolchain.arch
    yield from ("init/version-timestamp.o", f"arch/{arch.kernel_arch}/kernel/vmlinux.lds")
    if "CONFIG_MODULES=y" in workspace.read_config().splitlines():
        yield ".vmlinux.export.o"
    yield arch.image
    # These become headers: the output of the architecture's tools, and tables of offsets.
    records = [*objects.glob(f"arch/{arch.kernel_arch}/tools/.*.cmd")]
    for directory in {os.path.dirname(name) for name in linked}:
        listings = (objects / directory).glob(".*.s.cmd")
        records += [record for record in listings if not _ASSEMBLY.search(_read(record))]
    for record in records:
        yield str(record.with_name(record.name[1:].removesuffix(".cmd")).relative_to(objects))


def _library_members(workspace: Workspace) -> tuple[set[str], set[str]]:
    """Those that the linker took, and the others. Without modules, lib-y is only searched."""
    command = os.fsdecode(CommandRecord.of(workspace, "vmlinux.o").text)
    libraries = [inside(name) for group in _LIBRARIES.findall(command) for name in group.split()]
    if not libraries:
        return set(), set()
    paths = (f"./{name}" for name in libraries)
    listing = _binutil(workspace, "nm", "-A", "-P", "--defined-only", "vmlinux", *paths)
    in_kernel = set(re.findall(r"^vmlinux: (\S+) (\w)", listing, re.M))
    defined = {(symbol, kind in "VW") for symbol, kind in in_kernel}  # each, and whether it is weak
    members: dict[str, bool] = {}
    for library, member, symbol, kind in _MEMBER_SYMBOL.findall(listing):
        # GNU nm gives a thin archive's member with its directory, and LLVM's without.
        directory = os.path.dirname(os.path.normpath(library))
        name = os.path.normpath(member)
        name = name if name.startswith(f"{directory}/") else os.path.normpath(f"{directory}/{name}")
        is_taken = kind.isupper() and (symbol, kind in "VW") in defined
        members[name] = members.get(name, False) or is_taken
    taken = {inside(name) for name, is_taken in members.items() if is_taken}
    return taken, members.keys() - taken


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def objects_using(workspace: Workspace, path: str, objects: Iterable[str]) -> Iterator[str]:
    """Those of `objects` into which the source file or header `path` went."""
    wanted = os.fsencode(f"../{path}")
    return (name for name in objects if wanted in CommandRecord.of(workspace, name).text.split())
