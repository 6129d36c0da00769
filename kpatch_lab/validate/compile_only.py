"""Compiles the touched objects under a config whose kernel is not built."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter

from kpatch_lab import __version__
from kpatch_lab.build.config.request import format_options
from kpatch_lab.build.failure import BuildFailed, failed_targets
from kpatch_lab.build.kernel import Kernel
from kpatch_lab.build.objects.compiled_lines import compiled_lines
from kpatch_lab.build.objects.linking import link_errors
from kpatch_lab.build.objects.records import objects_using, remove_objects
from kpatch_lab.build.workspace import Workspace
from kpatch_lab.core import events
from kpatch_lab.core.policy import Policy
from kpatch_lab.observe.facts import Yielding, failure
from kpatch_lab.prepare.config.derive import needs_of
from kpatch_lab.prepare.kernels import Kernels
from kpatch_lab.source.c.changed_code import is_kernel_code
from kpatch_lab.source.changes import Blame
from kpatch_lab.source.store import Source
from kpatch_lab.verdict.findings import under_policy
from kpatch_lab.verdict.lines import Coverage, Marks
from kpatch_lab.verdict.result import Finding

_ERROR = re.compile(
    r"^.*(?:\b[Ee]rror: |: undefined reference to |\*\*\* (?!\[|Waiting|No rule)).*", re.M
)
_PLAIN_TARGET = re.compile(r"[\w./+,-]+", re.A)  # make reads others as variables or patterns
# Each finding, and whether the whole series still has its error.
_FINDINGS = TypeAdapter(list[tuple[Finding, bool]])


def compile_only(kernels: Kernels, known: Coverage, each: bool, policy: Policy) -> Yielding[None]:
    """For the code that no kernel of the run has. With `each`, after every patch."""
    builder, trees, changed = kernels.builder, kernels.trees, kernels.trees.changed
    paths = [
        path
        for path in sorted(filter(is_kernel_code, changed.files))
        if path not in known.files
        or not all([*known.added.get(path, {}).values(), *known.removed.get(path, {}).values()])
    ]
    if not paths:
        return
    directory = yield from compile_files(kernels, paths, each, policy, " with the derived config")

    def marks(side: Kernel, source: Source, lines: Blame) -> Marks:
        return compiled_lines(
            builder, source, side, {path: lines[path] for path in paths if path in lines}
        )

    # These hold only a config and a list of files, which is all that is asked of them.
    arch = builder.toolchain.arch
    base, patched = (Kernel(_side(directory, side), arch) for side in ("base", "patched"))
    added = marks(patched, trees.patched, changed.added)
    never_ran = {
        path: {
            at: False
            for at, compiled in own.items()
            if compiled and not known.added.get(path, {}).get(at)
        }
        for path, own in added.items()
    }
    files = {*base.compiled_files, *patched.compiled_files}
    entered: Marks = {}
    for unit in trees.changed_code:
        if any(added.get(unit.path, {}).get(line) for line in unit.added):
            entered.setdefault(unit.path, {})[unit.lines.start] = False
    removed = marks(base, trees.parent, changed.removed)
    yield Coverage(files, added, removed, never_ran, entered=entered)
    if files:
        names = ", ".join(sorted(files))
        events.note(f"Compiled with the derived config, but never linked or run with it: {names}.")


def compile_files(
    kernels: Kernels, paths: list[str], each: bool, policy: Policy, when: str = ""
) -> Yielding[Path]:
    """Yields the errors that the series adds, and returns the entry that tells of both sides."""
    trees, walk = kernels.trees, _Walk(kernels, paths, each, when)
    key = [__version__, trees.parent.commit, trees.patched.commit, str(each), *paths]
    key += walk.config_texts()
    directory = kernels.builder.entry("objects", trees.patched, key, walk.run)
    for finding, lasts in _FINDINGS.validate_json((directory / "findings.json").read_bytes()):
        yield from [finding] if lasts else under_policy([finding], policy)
    return directory


def _side(entry: Path, name: str) -> Path:
    """A kernel's directory is named by its key."""
    return entry / f"{entry.stem}-{name}"


class _Walk:
    """Trees go by the number of their last patch; the series' parent is 0."""

    def __init__(self, kernels: Kernels, paths: list[str], each: bool, when: str) -> None:
        self._kernels, self._paths, self._each, self._when = kernels, paths, each, when
        self._sources = [kernels.trees.parent, *kernels.trees.after_each]
        self._last = len(self._sources) - 1
        self._configs = {0: kernels.base_config}
        for number in range(1, self._last + 1):
            with suppress(BuildFailed):  # the plain config's build has reported it
                self._configs[number] = kernels.config_after(number)
        self._logs: dict[int, str] = {}
        self._compiled: dict[int, list[str]] = {}

    def config_texts(self) -> list[str]:
        return [format_options(config) for config in self._configs.values()]

    def run(self, directory: Path) -> None:
        builder = self._kernels.builder
        with (
            events.stage("build", f"compile the touched objects alone ({self._kernels.arch})"),
            builder.workspace(self._sources[0], few_objects=True) as workspace,
        ):
            self._compile(workspace, 0)
            with builder.confined(workspace, self._sources[1:]):
                self._compile(workspace, self._last)
                if self._each or self._errors(self._last).keys() - self._errors(0):
                    for number in sorted(self._configs.keys() - {0, self._last}):
                        self._compile(workspace, number)
        (directory / "findings.json").write_bytes(_FINDINGS.dump_json(list(self._findings())))
        for side, number in (("base", 0), ("patched", self._last)):
            into = _side(directory, side)
            into.mkdir()
            (into / "config").write_text(format_options(self._configs[number]), encoding="utf-8")
            (into / "compiled").write_text("\n".join(self._compiled[number]))

    def _compile(self, workspace: Workspace, number: int) -> None:
        source, config = self._sources[number], self._configs[number]
        needs = needs_of(self._kernels.builder, source, config)
        objects: set[str] = set()
        for path in self._paths:
            users = [name for name, when in needs.objects(path).items() if when.holds(config)]
            objects.update(filter(_PLAIN_TARGET.fullmatch, users[:1]))
        workspace.checkout(source)
        workspace.write_config(format_options(config))
        remove_objects(workspace, objects)
        done = workspace.make("--keep-going", "--", *(sorted(objects) or ["prepare"]))
        built = [name for name in objects if (workspace.objects / name).is_file()]
        self._logs[number] = (done.log if done.returncode else "") + link_errors(workspace, built)
        self._compiled[number] = [
            path for path in self._paths if any(objects_using(workspace, path, built))
        ]

    def _errors(self, number: int) -> dict[str, str]:
        """Each without its position, and the log from it on."""
        log = self._logs[number]
        found = {
            re.sub(r":\d+", "", match[0]): log[match.start() :] for match in _ERROR.finditer(log)
        }
        return found or dict.fromkeys(failed_targets(log), log)

    def _findings(self) -> Iterator[tuple[Finding, bool]]:
        known, at_the_end = set(self._errors(0)), self._errors(self._last)
        for number in sorted(self._logs.keys() - {0}):
            new = {error: log for error, log in self._errors(number).items() if error not in known}
            if not new:
                continue
            known |= new.keys()
            lasts = not new.keys().isdisjoint(at_the_end)
            if not lasts and not self._each:
                continue
            kernels, error = self._kernels, BuildFailed(next(iter(new.values())))
            patch = kernels.trees.patches[number - 1]
            fault = kernels.does_not_compile(patch, error, self._when)
            yield failure(fault, kernels.arch), lasts
