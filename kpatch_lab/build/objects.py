"""What kbuild's own records say: which files went into a kernel, and how much a build will do."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from kpatch_lab.build.config import Options, parse_options
from kpatch_lab.build.workspace import Workspace
from kpatch_lab.core import process

_OBJECT_LIST = re.compile(r"([\w-]+?)-(?:y|m|objs|\$[({]CONFIG_(\w+)[)}])\s*[:+]?=(.*)")
_IF_OPTION = re.compile(r"if(?:def CONFIG_|eq \(\$\(CONFIG_)(\w+)")
_DEPENDENCY = re.compile(rb"(?:^source_\S+ := |^  )\.\./(\S+)", re.M)
# Built for the kernel, but no members of vmlinux.a: the vDSO, boot code, generated offsets.
_LINKED_APART = (".*.cmd", "arch/**/.*.cmd", "init/.*.cmd", "kernel/.*.s.cmd", "**/libstub/.*.cmd")


def module_names(workspace: Workspace) -> list[str]:
    """The modules of the last build, as kbuild's paths without a suffix."""
    order = workspace.objects / "modules.order"
    return [line.rpartition(".")[0] for line in order.read_text().split()] if order.exists() else []


def compiled_files(workspace: Workspace, modules: list[str]) -> list[str]:
    """The sources and headers that the last build used.

    Objects of earlier configs stay in the workspace, so only the linked ones count.
    """
    objects = workspace.objects
    linked = process.output([workspace.toolchain.ar, "t", "vmlinux.a"], cwd=objects).split()
    for module in modules:
        linked += (objects / f"{module}.mod").read_text().split()
    records = {_record_of(objects / name) for name in linked}
    records.update(*(objects.glob(pattern) for pattern in _LINKED_APART))
    used: set[bytes] = set()
    for record in records:
        if record.exists():
            used.update(_DEPENDENCY.findall(record.read_bytes()))
    return sorted({os.path.normpath(os.fsdecode(name)) for name in used})


def objects_to_compile(workspace: Workspace, config: Options, changed_files: list[str]) -> int:
    """An estimate for the progress display; make alone decides what is compiled."""
    last = workspace.objects / ".config"
    before = parse_options(last.read_text(), str(last)) if last.exists() else {}
    options = [
        name for name in {*config, *before} if config.get(name, "n") != before.get(name, "n")
    ]
    changes = {f"../{name}".encode() for name in changed_files}
    changes |= {f"include/config/{name})".encode() for name in options}
    arch = workspace.source / "arch" / workspace.toolchain.arch.kernel_arch
    # The top Makefile, not a Kbuild file, brings in these folders.
    roots = (workspace.source, workspace.source / "lib", arch, arch / "lib", arch / "pci")
    records = (
        _record_of(workspace.objects / path.relative_to(workspace.source))
        for root in roots
        for path in _planned_objects(root, config)
    )
    return sum(
        not record.exists() or bool(changes and changes.intersection(record.read_bytes().split()))
        for record in records
    )


def _planned_objects(folder: Path, config: Options) -> Iterator[Path]:
    """Follows the plain `obj-$(CONFIG_X) += a.o b/` lines, which is most of kbuild."""
    makefile = next(
        (path for name in ("Kbuild", "Makefile") if (path := folder / name).is_file()), None
    )
    if makefile is None:
        return
    lists: dict[str, list[str]] = {}
    enabled = [True]
    for line in makefile.read_text(errors="replace").replace("\\\n", " ").splitlines():
        line = line.strip()
        if line.startswith(("ifdef", "ifndef", "ifeq", "ifneq")):
            option = _IF_OPTION.match(line)
            enabled.append(not option or config.get(option[1], "n") != "n")
        elif line == "else" and len(enabled) > 1:
            enabled[-1] = not enabled[-1]
        elif line.startswith("endif") and len(enabled) > 1:
            enabled.pop()
        elif (
            all(enabled)
            and (listed := _OBJECT_LIST.match(line))
            and (not listed[2] or config.get(listed[2], "n") != "n")
        ):
            lists.setdefault(listed[1], []).extend(listed[3].split())
    words = {*lists.get("obj", []), *lists.get("lib", [])}
    # A word may stand for a list of its own: a composite `name.o`, or `$(name-y)`.
    parts = (lists.get(re.sub(r"^\$\(|-y\)$|\.o$", "", word), []) for word in words)
    for word in words.union(*parts):
        path = folder / word
        if word.endswith("/") and ".." not in word:
            yield from _planned_objects(path, config)
        elif word.endswith(".o") and any(path.with_suffix(end).exists() for end in (".c", ".S")):
            yield path


def _record_of(target: Path) -> Path:
    return target.with_name(f".{target.name}.cmd")
