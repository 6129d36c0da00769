"""Which checks a run takes on each architecture."""

from collections.abc import Mapping, Sequence

from kpatch_lab.build.config.kconfig import defined_options
from kpatch_lab.checks.pytest_runner import Suite
from kpatch_lab.core import events
from kpatch_lab.core.arch import Arch
from kpatch_lab.core.errors import InputError, suggestion
from kpatch_lab.core.finding_kind import FindingKind
from kpatch_lab.observe.facts import SeriesUnderTest, Yielding
from kpatch_lab.prepare.config.in_tree_config import choose_in_tree
from kpatch_lab.prepare.exercises import named_exercises
from kpatch_lab.prepare.plan import Measuring, RunPlan
from kpatch_lab.prepare.trees import Trees
from kpatch_lab.suites.outside import ADAPTERS
from kpatch_lab.verdict.observation import Check
from kpatch_lab.verdict.result import Finding, Severity

ChecksBySuite = Mapping[Suite, Sequence[Check]]  # there is one suite for each architecture

_NO_CHECKS = (
    "The series has no checks. All that was tested is that it builds, boots and adds no kernel "
    "warning at boot; nothing more was shown."
)
_NOTHING_TO_MEASURE = (
    "There is nothing to measure. Give a command after `--`, or checks that use the `measure` "
    "fixture."
)
_UNMEASURED = "The policy has a max-slowdown, but no check uses `measure`, so nothing was measured."


def select_checks(
    plan: RunPlan, tested: SeriesUnderTest, architectures: Sequence[Arch]
) -> Yielding[ChecksBySuite]:
    series, other = tested.series, tested.second
    owner = other if other and not series.checks else series
    paths, in_tree = plan.check_paths(owner), choose_in_tree(series, plan)
    named_exercises(plan)
    for name in (adapter.name for adapter in ADAPTERS):
        if getattr(plan, f"{name}_dir") and all(suite.name != name for suite in in_tree.outside):
            events.note(f"--{name}-dir runs nothing by itself. Choose tests with --{name}.")
    if plan.mutants and not paths and not in_tree:
        raise InputError("--mutants was given, but there are no checks to catch them.")
    if plan.keyword is not None and (plan.mutants or not paths):
        raise InputError("-k selects among a series' checks, and does not go with --mutants.")
    is_own = series.directory and any(path.is_relative_to(series.directory) for path in paths)
    changes = {"foreign": not (plan.trusts_series or is_own) or plan.script is not None}
    if other:
        # What a check proves, it proves against the base. Both revisions should pass it.
        changes["proves"] = False

    limited = plan.measuring is Measuring.IF_LIMITED and tested.policy.max_slowdown is not None
    selected, unmeasured = {}, False
    for suite in (Suite(paths, owner.fixtures, arch.name, plan.keyword) for arch in architectures):
        checks = [check.model_copy(update=changes) for check in (suite.collect() if paths else ())]
        measuring = [check for check in checks if check.measures]
        unmeasured |= not measuring
        if plan.measuring is Measuring.ONLY:
            if not measuring:
                raise InputError(_NOTHING_TO_MEASURE)
            checks = measuring
        elif measuring and not limited:
            events.note("The checks that use `measure` are left to `bench`.")
            checks = [check for check in checks if not check.measures]
        selected[suite] = checks
    if limited and unmeasured:
        yield Finding(kind=FindingKind.SLOWDOWN, severity=Severity.WARN, message=_UNMEASURED)
    if not in_tree and not any(selected.values()):
        if plan.checks:
            raise InputError(
                "Every check in --checks uses `measure`. Run them with `kpatch-lab bench`."
            )
        if not plan.exercises:
            yield events.Note(_NO_CHECKS)
    return selected


def refuse_unknown_options(trees: Trees, selected: ChecksBySuite) -> None:
    """A check that needs a misspelt option would be skipped for ever."""
    checks = (check for own in selected.values() for check in own)
    needed = {option: check.id for check in checks for option in check.needed_options}
    sources = (trees.base, trees.patched) if needed else ()
    known = {
        f"CONFIG_{name}" for source in sources for name in defined_options(trees.store, source)
    }
    for option, check_id in needed.items():
        if option not in known:
            nearest = suggestion(option, known)
            raise InputError(f"{check_id} needs {option}, which neither tree has.{nearest}")
