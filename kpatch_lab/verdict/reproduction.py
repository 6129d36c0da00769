"""From a reproducer's runs to what they show."""

from collections import Counter
from collections.abc import Sequence

from kpatch_lab.verdict.investigation import ReproOutcome
from kpatch_lab.verdict.trials import Tally, Trial, tally, titles_of

Judgement = tuple[ReproOutcome, str]


def judge_reproduction(base: Sequence[Trial], wanted: str | None) -> Judgement:
    counts = tally(base, wanted)
    if counts.reproduced:
        return ReproOutcome.REPRODUCED, ""
    if counts.different:
        other = next(iter(counts.different))
        return ReproOutcome.DIFFERENT, f"The report has {wanted}, but this kernel has {other}."
    if not counts.clean:
        why = "Lockdep is off after the boot, so a report may be missed."
        return ReproOutcome.INCONCLUSIVE, why
    if counts.statuses.keys().isdisjoint(("0", "none")):
        return ReproOutcome.NOT_REPRODUCED, (
            "The kernel reported nothing, but the reproducer never ended with status 0. "
            "Make sure that it reaches the code."
        )
    return ReproOutcome.NOT_REPRODUCED, (
        f"The kernel reported nothing. A rate of up to {counts.interval[1]:.0%} "
        "could still hide; --repeat and --timeout look harder."
    )


def judge_fix(
    base: Sequence[Trial], patched: Sequence[Trial], wanted: str | None, needed: int | None
) -> Judgement:
    before, after = tally(base, wanted), tally(patched, wanted)
    if not before.reproduced:
        why = "The base did not reproduce it, so no fix can show."
        return ReproOutcome.INCONCLUSIVE, f"{why} {judge_reproduction(base, wanted)[1]}"
    if after.reproduced:
        return ReproOutcome.NOT_FIXED, f"With the fix it still came in {_share(after)}."
    if related := related_titles(base, patched, wanted):
        if related[0] in titles_of(base):
            return ReproOutcome.NOT_FIXED, (
                f"With the fix there is still {related[0]}. The base had that only together with "
                "the crash, so it may be the same bug."
            )
        return ReproOutcome.NOT_FIXED, f"With the fix there is a different crash: {related[0]}."
    if needed is None:
        return ReproOutcome.INCONCLUSIVE, (
            f"It came in only {_share(before)} on the base, too seldom for clean runs to tell. "
            "Raise --repeat or --timeout."
        )
    if after.clean < needed:
        other = next(iter(after.different), "a detector that is off")
        return ReproOutcome.INCONCLUSIVE, (
            f"It takes {needed} clean runs, and only {after.clean} of {after.runs} were. "
            f"The others were spoilt by {other}."
        )
    if after.stopped and before.clean and not before.stopped:
        return ReproOutcome.INCONCLUSIVE, (
            f"With the fix the reproducer had to be stopped in {after.stopped} of {after.runs} "
            "runs, and on the base in none. The fix may block it; if not, raise --timeout."
        )
    if not before.stopped and (state := sign_of_blocking(patched)):
        return ReproOutcome.INCONCLUSIVE, (
            f"With the fix the reproducer had to be stopped in {after.stopped} of {after.runs} "
            f"runs, {state}. The fix may block it. If it is meant to wait, have it end by itself."
        )
    # A sound fix may well refuse what the reproducer asks, so this cannot decide.
    if after.stopped == after.runs and not before.stopped:
        return ReproOutcome.FIXED, (
            "With the fix the reproducer never ends by itself. Make sure that it is meant to go on."
        )
    if "0" not in after.statuses and not before.stopped:
        return ReproOutcome.FIXED, "With the fix the reproducer never ends with status 0."
    return ReproOutcome.FIXED, ""


def related_titles(
    base: Sequence[Trial], patched: Sequence[Trial], wanted: str | None
) -> list[str]:
    """What went wrong with the fix, less what the base showed in runs without the wanted crash.

    A fix may move a crash, or silence its first report and leave the rest.
    """
    return sorted(titles_of(patched) - titles_of([run for run in base if wanted not in run.titles]))


def sign_of_blocking(trials: Sequence[Trial]) -> str | None:
    """A reproducer that loops is caught now here and now there, a blocked one mostly in one place.

    On a busy host a run may be stopped before it gets there, or the guest may not say in time.
    """
    waits = [trial.waits for trial in trials if trial.stopped]
    places = Counter(place for seen in waits for place in seen or ())
    place, runs = max(sorted(places.items()), key=lambda item: item[1], default=("", 0))
    unseen = waits.count(None)
    if 2 * (runs + unseen) <= len(waits):
        return None
    if place:
        return f"{runs} of them asleep in {place}"
    return f"and in {unseen} of them the guest did not say where it was"


def _share(counts: Tally) -> str:
    return f"{counts.reproduced} of {counts.runs} runs"
