"""How far a build is. The total is an estimate; make alone decides what is compiled."""

import re
from collections.abc import Iterator
from pathlib import Path

from kpatch_lab.build.config import Options, parse_options
from kpatch_lab.build.objects import COMPILING, record_of
from kpatch_lab.build.workspace import Workspace
from kpatch_lab.core import events

_OBJECT_LIST = re.compile(r"([\w-]+?)-(?:y|m|objs|\$[({]CONFIG_(\w+)[)}])\s*[:+]?=(.*)")
_IF_OPTION = re.compile(r"if(?:def CONFIG_|eq \(\$\(CONFIG_)(\w+)")


class ObjectCounter:
    def __init__(self, stage: events.Stage, expected: int) -> None:
        self._stage = stage
        self._expected = expected
        self._compiled: set[str] = set()
        stage.outcome = "0 objects"

    def count(self, line: str) -> None:
        if compiling := COMPILING.match(line):
            self._compiled.add(compiling[1])
            done = len(self._compiled)
            self._stage.outcome = f"{done} object{'s' * (done != 1)}"
            self._stage.progress(done, max(self._expected, done), "objects")


def objects_to_compile(
    workspace: Workspace, last_config: str, config: Options, changed_files: list[str]
) -> int:
    before = parse_options(last_config, "the last build's config")
    options = [
        name for name in {*config, *before} if config.get(name, "n") != before.get(name, "n")
    ]
    changes = {f"../{name}".encode() for name in changed_files}
    changes |= {f"include/config/{name})".encode() for name in options}
    arch = workspace.source / "arch" / workspace.toolchain.arch.kernel_arch
    # The top Makefile, not a Kbuild file, brings in these folders.
    roots = (workspace.source, workspace.source / "lib", arch, arch / "lib", arch / "pci")
    records = (
        record_of(workspace.objects / path.relative_to(workspace.source))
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
