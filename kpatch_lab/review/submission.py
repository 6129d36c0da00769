"""What every static check is given. A check is a function from it to findings."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from kpatch_lab.core.finding_kind import FindingKind
from kpatch_lab.series.model import Patch
from kpatch_lab.source.c.files import read_texts
from kpatch_lab.source.changes import FileChange, file_changes
from kpatch_lab.source.store import GitStore, Source
from kpatch_lab.verdict.result import Finding, Severity


@dataclass(frozen=True)
class PatchStep:
    patch: Patch
    before: Source
    after: Source
    changes: Sequence[FileChange]

    @property
    def paths(self) -> list[str]:
        return [path for file in self.changes for path in file.paths]


@dataclass(frozen=True)
class Submission:
    store: GitStore
    base: Source  # without any patch, so its scripts are trusted
    parent: Source  # the base with the required series on it
    patches: Sequence[Patch]
    after_each: Sequence[Source]
    repository: Path | None = None  # the user's, which has history
    base_commit: str | None = None  # the base's name in that repository
    sandboxed: bool = False

    @property
    def patched(self) -> Source:
        return self.after_each[-1] if self.after_each else self.parent

    @cached_property
    def steps(self) -> list[PatchStep]:
        trees = pairwise([self.parent, *self.after_each])
        return [
            PatchStep(patch, before, after, file_changes(self.store, before, after))
            for patch, (before, after) in zip(self.patches, trees, strict=True)
        ]

    def texts(self, source: Source, paths: Iterable[str]) -> Iterator[tuple[str, str]]:
        return read_texts(self.store, source, paths)

    def path_at_the_end(self, path: str, after: int) -> str:
        """What a file is called in the patched tree, given its name after that many patches."""
        for step in self.steps[after:]:
            path = {change.old_path: change.new_path for change in step.changes}.get(path) or path
        return path


StaticCheck = Callable[[Submission], list[Finding]]


def finding(
    kind: FindingKind, patch: int, message: str, file: str | None = None, line: int | None = None
) -> Finding:
    """A warning, until the policy says otherwise."""
    place = f"{file}:{line}: " if file and line else f"{file}: " if file else ""
    return Finding(
        kind=kind,
        severity=Severity.WARN,
        message=f"Patch {patch}: {place}{message}",
        patch=patch,
        file=file,
        line=line,
    )
