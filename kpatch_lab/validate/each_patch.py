"""Builds a series patch by patch, and blames each error and warning on its patch."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from kpatch_lab import __version__
from kpatch_lab.build import extra_warnings
from kpatch_lab.build.config.request import Config, format_options
from kpatch_lab.build.diagnostics import Diagnostic, compiled_objects, read_diagnostics
from kpatch_lab.build.failure import BuildFailed, failed_targets
from kpatch_lab.build.progress import ObjectCounter
from kpatch_lab.build.update import Update
from kpatch_lab.build.workspace import Workspace
from kpatch_lab.core import events
from kpatch_lab.core.cache import digest
from kpatch_lab.core.finding_kind import FindingKind
from kpatch_lab.core.policy import Policy
from kpatch_lab.observe.facts import failure, inconclusive
from kpatch_lab.prepare.kernels import Kernels
from kpatch_lab.source.changes import changed_lines, is_prose
from kpatch_lab.validate.built_steps import BuiltStep, BuiltSteps
from kpatch_lab.validate.old_warnings import OldWarnings
from kpatch_lab.verdict.result import Finding, Severity

_FORMAT = "2"  # of a stored EachPatch
_AT_EVERY_LINK = "init/version-timestamp.o"


@dataclass(frozen=True)
class EachPatch:
    findings: list[Finding]
    broken: list[int]  # the patches at which the tree does not build
    no_sparse: str  # why it did not run, though it was wanted
    failed_log: str  # of the last build that failed


def build_each_patch(kernels: Kernels, policy: Policy, keep_each: bool) -> EachPatch:
    """The last kernel is stored on the way, and with `keep_each` all of them."""
    walk = _Walk(kernels, policy, keep_each)
    trees, form = kernels.trees, TypeAdapter(EachPatch)
    key = (__version__, trees.parent.commit, trees.patched.commit, str(walk.wanted), walk.sparse)
    configs = digest(
        *(format_options(config) for config in walk.configs if not isinstance(config, BuildFailed))
    )

    def fill(directory: Path) -> None:
        (directory / "findings.json").write_bytes(form.dump_json(walk.run()))

    directory = kernels.builder.entry("reviews", trees.patched, (*key, configs, _FORMAT), fill)
    done = form.validate_json((directory / "findings.json").read_bytes())
    arch = kernels.arch
    for kind in (FindingKind.BUILD, *walk.wanted):
        events.reviewed(kind, arch, done.no_sparse if kind is FindingKind.SPARSE else "")
    if not done.no_sparse:
        return done
    message = f"sparse did not run. {done.no_sparse}"
    if policy.sparse != "fail":
        events.note(message)
        return done
    doubt = inconclusive(FindingKind.SPARSE, message, arch)
    return replace(done, findings=[*done.findings, doubt])


class _Walk:
    def __init__(self, kernels: Kernels, policy: Policy, keep_each: bool) -> None:
        self.kernels, self.trees, self.builder = kernels, kernels.trees, kernels.builder
        self.keep_each = keep_each
        kinds = FindingKind.WARNING, FindingKind.SPARSE
        self.wanted = [kind for kind in kinds if policy.level(kind) != "off"]
        self.sparse = extra_warnings.sparse_version() if FindingKind.SPARSE in self.wanted else ""
        is_missing = FindingKind.SPARSE in self.wanted and not self.sparse
        self.no_sparse = "It is not installed." if is_missing else ""
        self.configs = [self._config(patch.number) for patch in self.trees.patches]
        self.failures: dict[int, BuildFailed] = {}
        self.seen: dict[int, list[Diagnostic]] = {}

    def run(self) -> EachPatch:
        trees, base = self.trees, self.kernels.base
        with self.builder.workspace(trees.parent) as workspace:
            with self.kernels.base_at_fault():
                title = f"the base's objects ({self.kernels.arch})"
                self.builder.compile(
                    workspace, trees.parent, self.kernels.base_config, title, wants_kernel=False
                )
            self._build_each(workspace)
            old = OldWarnings(workspace, trees, base, self.kernels.base_config, bool(self.sparse))
            wanted = {
                number: [warning for warning in seen if warning.kind in self.wanted]
                for number, seen in self.seen.items()
            }
            new = old.left_out_of(wanted)
        findings = [*self._build_findings(), *self._warning_findings(new)]
        log = self.failures[max(self.failures)].log if self.failures else ""
        return EachPatch(findings, list(self.failures), self.no_sparse, log)

    def _build_each(self, workspace: Workspace) -> None:
        trees, settings = self.trees, (__version__, _FORMAT, str(self.wanted), self.sparse)
        steps = BuiltSteps(self.kernels, self.configs, settings)
        known = steps.known() if self.builder.takes_shortcuts and not self.keep_each else []
        for number, step in enumerate(known, 1):
            self.seen[number], self.no_sparse = step.diagnostics, step.no_sparse
        with self.builder.confined(workspace, trees.after_each, steps.scope_of_first(len(known))):
            if known and not isinstance(config := self.configs[len(known) - 1], BuildFailed):
                source, title = (
                    trees.after_each[len(known) - 1],
                    f"patches 1 to {len(known)} at once",
                )
                workspace.checkout(source)
                with suppress(BuildFailed):  # then the next patch has the error too
                    self.builder.compile(workspace, source, config, title, wants_kernel=False)
            for number in range(len(known) + 1, len(trees.patches) + 1):
                try:
                    self._build(workspace, number, self.configs[number - 1])
                except BuildFailed as error:
                    self.failures[number] = error
                if not self.failures:
                    steps.keep(number, BuiltStep(self.seen.get(number, []), self.no_sparse))

    def _config(self, number: int) -> Config | BuildFailed:
        try:
            return self.kernels.config_after(number)
        except BuildFailed as error:
            return error

    def _build(self, workspace: Workspace, number: int, config: Config | BuildFailed) -> None:
        if isinstance(config, BuildFailed):
            raise config
        trees = self.trees
        before, source = (trees.parent, *trees.after_each)[number - 1 : number + 1]
        wants_kernel = self.keep_each or number == len(trees.patches)
        changed = trees.store.changed_files(before, source)
        if all(map(is_prose, changed)) and not wants_kernel and number - 1 not in self.failures:
            return
        title = f"patch {number}/{len(trees.patches)} ({self.kernels.arch})"
        workspace.checkout(source)
        with events.stage("build", f"build {title}") as stage:
            update = Update(stage, workspace, source, config, wants_kernel)
            with update.narrowed():
                first = self._compile_with_warnings(workspace, config, update.counter)
            # Beside an error, warnings only follow from it.
            failed = {None, *failed_targets(first)}
            self.seen[number] = [
                warning for warning in read_diagnostics(first) if warning.target not in failed
            ]
            built = update.finish(self.builder.targets(config))
            if wants_kernel:
                self.builder.keep(workspace, source, config, first + built)
            self.seen[number] += read_diagnostics(first)
            self.seen[number] += [
                warning for warning in read_diagnostics(built) if warning.file is None
            ]
            # Those whose flags the patch changed, the boot loader's, and any that was cut off.
            rest = compiled_objects(built) - (compiled_objects(first) - failed)
            rest.discard(_AT_EVERY_LINK)
            if rest := {name for name in rest if self.wanted and _has_source(workspace, name)}:
                again = extra_warnings.compile_again(workspace, rest, bool(self.sparse))
                self.seen[number] += read_diagnostics(again)

    def _compile_with_warnings(
        self, workspace: Workspace, config: Config, counter: ObjectCounter
    ) -> str:
        if not self.wanted:
            return ""
        modules = config.get("MODULES") == "y"
        log = extra_warnings.compile_what_changed(
            workspace, modules, bool(self.sparse), counter.count
        )
        if extra_warnings.sparse_was_refused(log):
            self.no_sparse = "This tree needs a newer version than the one installed."
        return log

    def _build_findings(self) -> Iterator[Finding]:
        for number, error in self.failures.items():
            earlier = self.failures.get(number - 1)
            if earlier and earlier.recurs_in(error.log):
                continue
            later = range(number + 1, len(self.trees.patches) + 1)
            fixed_by = next((fix for fix in later if fix not in self.failures), None)
            when = f", so a bisection stops there; patch {fixed_by} fixes it" if fixed_by else ""
            fault = self.kernels.does_not_compile(self.trees.patches[number - 1], error, when)
            yield failure(fault, self.kernels.arch).model_copy(update={"mended_by": fixed_by})

    def _warning_findings(self, new: dict[int, list[Diagnostic]]) -> Iterator[Finding]:
        for number, diagnostics in new.items():
            for warning in diagnostics:
                guilty = self._author_of(warning, number)
                tool = "sparse warning" if warning.kind is FindingKind.SPARSE else "warning"
                place = f"{warning.file}:{warning.line}: " if warning.file else ""
                said = f"{place}{warning.message}\n{warning.excerpt}"
                yield Finding(
                    kind=warning.kind,
                    severity=Severity.FAIL,
                    message=f"patch {guilty} adds a {tool}: {said}",
                    arch=self.kernels.arch,
                    patch=guilty,
                    file=warning.file,
                    line=warning.line,
                )

    def _author_of(self, diagnostic: Diagnostic, number: int) -> int:
        """The warnings of a patch that does not compile show only once a later one fixes it."""
        if number - 1 not in self.failures:
            return number
        lines = changed_lines(self.trees.store, self.trees.parent, self.trees.after_each[:number])
        author = lines.added.get(diagnostic.file or "", {}).get(diagnostic.line or 0)
        return author if author is not None and author in self.failures else number


def _has_source(workspace: Workspace, name: str) -> bool:
    return (workspace.source / name).with_suffix(".c").is_file()
