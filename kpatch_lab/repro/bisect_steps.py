"""The kernels that a bisection chooses from: a series' patches, or the commits of a history."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from kpatch_lab.build.failure import BuildFailed
from kpatch_lab.core.errors import InputError, SeriesError
from kpatch_lab.core.finding_kind import FindingKind
from kpatch_lab.prepare.kernels import BaseDoesNotWork, BuiltKernel, Kernels
from kpatch_lab.repro.experiments import KernelRecipe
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
    recipe: Callable[[], KernelRecipe]  # for a worker; likewise

    @property
    def side(self) -> str:
        return f"step-{self.suspect.number}" if self.suspect.number else "base"


IsNew = Callable[[Step], bool | None]  # whether it is like the last step, and unlike the first
Choose = Callable[[Step, Sequence[Step]], Step]  # the best step to try next, or another untried one


class PatchSteps:
    def __init__(self, kernels: Kernels) -> None:
        self._kernels, trees = kernels, kernels.trees
        commit = trees.found.user_commit or trees.base.commit
        base = Suspect(number=0, subject=f"Linux {trees.found.version}", commit=commit)
        self.first = Step(
            base, kernels.built, lambda: KernelRecipe(kernels, trees.base, kernels.base_config)
        )
        self._steps = [self.first, *map(self._step, trees.patches, trees.after_each)]
        self.last = self._steps[-1]

    def search(self, is_new: IsNew, choose: Choose) -> list[Suspect]:
        """Those among which the first new one is."""
        steps = self._steps

        def number_to_try(best: int, untried: list[int]) -> int:
            return steps.index(choose(steps[best], [steps[number] for number in untried]))

        numbers = first_bad(len(steps) - 1, lambda number: is_new(steps[number]), number_to_try)
        return [steps[number].suspect for number in numbers]

    def _step(self, patch: Patch, source: Source) -> Step:
        def build(side: str) -> BuiltKernel:
            with _building():
                return self._kernels.after(patch.number, side)

        def recipe() -> KernelRecipe:
            with _building():
                return KernelRecipe(self._kernels, source, self._kernels.config_after(patch.number))

        commit = patch.commit or source.commit
        return Step(
            Suspect(number=patch.number, subject=patch.subject, commit=commit), build, recipe
        )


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
        subject = repository.text("rev-list", "-1", "--format=%s", base, "--").partition("\n")[2]
        self._suspects[base] = Suspect(number=0, subject=subject, commit=base)
        self.first, self.last = self._step(base), self._step(tip)

    def search(self, is_new: IsNew, choose: Choose) -> list[Suspect]:
        good, bad = [f"^{self.first.suspect.commit}"], self.last.suspect.commit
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
            best = self._step(untried[len(untried) * (len(skipped) * 3 % 7) // 14])
            step = choose(
                best, sorted(map(self._step, untried), key=lambda own: own.suspect.number)
            )
            answer, commit = is_new(step), step.suspect.commit
            if answer is None:
                skipped.add(commit)
            elif answer:
                bad = commit
            else:
                good.append(f"^{commit}")

    def _step(self, commit: str) -> Step:
        return Step(
            self._suspects[commit], partial(self._build, commit), partial(self._recipe, commit)
        )

    def _recipe(self, commit: str) -> KernelRecipe:
        """An option that a commit does not have yet is left out there."""
        host, trees = self._kernels.host, self._kernels.trees
        with _building():
            found = import_user_tree(trees.store, self._repository.path, commit)
            source = found.source
            # They share the base's build directory, whichever release their Makefiles name.
            found = replace(found, version=trees.found.version)
            trees = replace(trees, found=found, parent=source, base=source)
            kernels = Kernels(host, trees, f"commit {commit[:12]}")
            return KernelRecipe(kernels, source, kernels.base_config)

    def _build(self, commit: str, side: str) -> BuiltKernel:
        own = self._recipe(commit)
        with _building():
            kernel = own.kernels.builder.build(own.source, own.config, own.kernels.title(side))
        return BuiltKernel(self._kernels.host, side, kernel, source=own.source)


@contextmanager
def _building() -> Iterator[None]:
    try:
        yield
    except (BuildFailed, BaseDoesNotWork, InputError) as error:
        why = f"It does not build:\n{error.__cause__ or error}"
        raise SeriesError(FindingKind.BUILD, why) from error


Steps = PatchSteps | HistorySteps
