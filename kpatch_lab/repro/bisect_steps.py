"""The kernels that a bisection chooses from: a series' patches, or the commits of a history."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from kpatch_lab.build.failure import BuildFailed
from kpatch_lab.core.errors import InputError, SeriesError
from kpatch_lab.core.finding_kind import FindingKind
from kpatch_lab.prepare.kernels import BaseDoesNotWork, BuiltKernel, Kernels
from kpatch_lab.series.model import Patch
from kpatch_lab.series.userrepo import UserRepository
from kpatch_lab.source.base import import_user_tree
from kpatch_lab.source.store import Source
from kpatch_lab.verdict.bisection import first_bad
from kpatch_lab.verdict.investigation import Suspect


@dataclass(frozen=True)
class Step:
    suspect: Suspect
    build: Callable[[str], BuiltKernel]  # given the side; raises SeriesError

    @property
    def side(self) -> str:
        return f"step-{self.suspect.number}" if self.suspect.number else "base"


IsBad = Callable[[Step], bool | None]


class PatchSteps:
    def __init__(self, kernels: Kernels) -> None:
        self._kernels, trees = kernels, kernels.trees
        commit = trees.found.user_commit or trees.base.commit
        base = Suspect(number=0, subject=f"Linux {trees.found.version}", commit=commit)
        self.good = Step(base, kernels.built)
        self._steps = [self.good, *map(self._step, trees.patches, trees.after_each)]
        self.bad = self._steps[-1]

    def search(self, is_bad: IsBad) -> list[Suspect]:
        """Those among which the first bad one is."""
        numbers = first_bad(len(self._steps) - 1, lambda number: is_bad(self._steps[number]))
        return [self._steps[number].suspect for number in numbers]

    def _step(self, patch: Patch, source: Source) -> Step:
        def build(side: str) -> BuiltKernel:
            try:
                return self._kernels.after(patch.number, side)
            except BuildFailed as error:
                raise SeriesError(FindingKind.BUILD, f"It does not build:\n{error}") from error

        commit = patch.commit or source.commit
        return Step(Suspect(number=patch.number, subject=patch.subject, commit=commit), build)


class HistorySteps:
    """For a range with merges, or a long one. Each commit is configured on its own."""

    def __init__(self, kernels: Kernels, repository: UserRepository, tip: str) -> None:
        self._kernels, self._repository = kernels, repository
        base = kernels.trees.found.user_commit
        assert base
        listing = repository.text(
            "rev-list", "--topo-order", "--reverse", "--format=%s.", tip, f"^{base}", "--"
        ).split("\n")
        pairs = zip(listing[::2], listing[1::2], strict=True)
        self._suspects = {
            head.split()[1]: Suspect(number=number, subject=subject[:-1], commit=head.split()[1])
            for number, (head, subject) in enumerate(pairs, 1)
        }
        self.good = PatchSteps(kernels).good
        self.bad = self._step(tip)

    def search(self, is_bad: IsBad) -> list[Suspect]:
        good, bad = [f"^{self.good.suspect.commit}"], self.bad.suspect.commit
        skipped: set[str] = set()
        while True:
            # git orders them by how evenly each would halve the rest.
            listing = self._repository.text("rev-list", "--bisect-all", bad, *good, "--")
            left = [line.split()[0] for line in listing.splitlines()]
            untried = [commit for commit in left if commit != bad and commit not in skipped]
            if not untried:
                return sorted(
                    (self._suspects[commit] for commit in left), key=lambda suspect: suspect.number
                )
            # The neighbours of a commit that does not build seldom do.
            commit = untried[len(untried) * (len(skipped) * 3 % 7) // 14]
            answer = is_bad(self._step(commit))
            if answer is None:
                skipped.add(commit)
            elif answer:
                bad = commit
            else:
                good.append(f"^{commit}")

    def _step(self, commit: str) -> Step:
        return Step(self._suspects[commit], partial(self._build, commit))

    def _build(self, commit: str, side: str) -> BuiltKernel:
        host, trees = self._kernels.host, self._kernels.trees
        try:
            found = import_user_tree(trees.store, self._repository.path, commit)
            source = found.source
            # They share the base's build directory, whichever release their Makefiles name.
            found = replace(found, version=trees.found.version)
            kernels = Kernels(host, replace(trees, found=found, parent=source, base=source))
            kernel = kernels.builder.build(source, kernels.base_config, f"commit {commit[:12]}")
            return BuiltKernel(host, side, kernel, source=source)
        except (BuildFailed, BaseDoesNotWork, InputError) as error:
            raise SeriesError(
                FindingKind.BUILD, f"It does not build:\n{error.__cause__ or error}"
            ) from error


Steps = PatchSteps | HistorySteps
