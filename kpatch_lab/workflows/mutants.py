"""Tries the wrong versions of a series against the checks that they name."""

from collections.abc import Iterator, Sequence

from kpatch_lab.core.errors import SeriesError, suggestion
from kpatch_lab.series.model import Mutant
from kpatch_lab.source.apply import apply_patches
from kpatch_lab.verdict.mutants import judge_mutant, mutant_error
from kpatch_lab.verdict.observation import Check
from kpatch_lab.verdict.result import MutantResult
from kpatch_lab.workflows.comparison import Comparison


def try_mutants(
    mutants: Sequence[Mutant], comparisons: Sequence[Comparison]
) -> Iterator[MutantResult]:
    """Each is tried on the first architecture that has a check that it names."""
    every_check = [check for comparison in comparisons for check in comparison.checks]
    functions = [check.id.partition("[")[0].rpartition("::")[2] for check in every_check]
    for mutant in mutants:
        comparison = next((it for it in comparisons if _named(mutant, it)), comparisons[0])
        unknown = [
            f"it names the check {name}, which does not exist.{suggestion(name, functions)}"
            for name in mutant.expected_catchers
            if not any(check.is_named(name) for check in every_check)
        ]
        if unknown:
            yield mutant_error(mutant.name, comparison.sides.arch, unknown)
        else:
            yield _try(mutant, comparison)


def _try(mutant: Mutant, comparison: Comparison) -> MutantResult:
    sides, trees = comparison.sides, comparison.sides.kernels.trees
    try:
        sources = apply_patches(trees.store, trees.patched, mutant.patches)
        side = sides.build(
            f"mutant-{mutant.name}",
            sources[-1],
            lambda: sides.kernels.mutant(mutant.name, mutant.patches, sources),
        )
        sides.boot(side)
    except SeriesError as error:
        return mutant_error(mutant.name, sides.arch, [str(error)])
    runs = sides.check(side, side, _named(mutant, comparison))
    return judge_mutant(mutant.name, sides.arch, comparison.patched_runs, runs)


def _named(mutant: Mutant, comparison: Comparison) -> list[Check]:
    names = mutant.expected_catchers
    return [check for check in comparison.checks if any(map(check.is_named, names))]
