"""Repeated runs on one kernel: what they show, and how many more are needed."""

from collections import Counter
from collections.abc import Collection, Sequence

from kpatch_lab.core.data import Model
from kpatch_lab.verdict.rates import interval
from kpatch_lab.verdict.result import ResultModel

# With fewer, the rate is so uncertain that far more clean runs are needed.
ENOUGH_HITS = 10
_MOST_RUNS_FOR_A_RATE = 300
_SPOILT_FOR_EACH_CLEAN = 10


class Trial(Model):
    """One run from the snapshot."""

    titles: tuple[str, ...] = ()  # of what went wrong, the first cause first
    whole: bool = True  # nothing kept it from showing a failure that it could have shown
    status: int | None = 0  # None if it did not end by itself
    stopped: bool = False  # at its timeout, on a kernel that seemed sound
    # The kernel functions in which it slept when it was stopped; None if the guest did not say.
    waits: tuple[str, ...] | None = ()
    pending: tuple[str, ...] = ()  # changed functions that were still to run at its end
    said: str = ""  # the last line of its output


class Tally(ResultModel):
    runs: int
    reproduced: int
    clean: int
    rate: float
    interval: tuple[float, float]
    different: dict[str, int]
    statuses: dict[str, int]
    stopped: int = 0
    said: str = ""  # in the last run that lacked the crash and had any output


def tally(trials: Sequence[Trial], wanted: str | None) -> Tally:
    hits, runs = _hits(trials, wanted), len(trials)
    low, high = interval(hits, runs)
    others = (title for trial in trials if wanted not in trial.titles for title in trial.titles)
    statuses = ("none" if trial.status is None else str(trial.status) for trial in trials)
    return Tally(
        runs=runs,
        reproduced=hits,
        clean=_clean(trials, wanted),
        rate=round(hits / (runs or 1), 4),
        interval=(round(low, 4), round(high, 4)),
        different=dict(Counter(others).most_common()),
        statuses=dict(Counter(statuses).most_common()),
        stopped=sum(trial.stopped for trial in trials),
        said=next((run.said for run in trials[::-1] if run.said and wanted not in run.titles), ""),
    )


def commonest(trials: Sequence[Trial], but: Collection[str] = ()) -> str | None:
    """Of each run only the first title counts, since the others may follow from it."""
    firsts = (next((title for title in run.titles if title not in but), None) for run in trials)
    counts = Counter(filter(None, firsts))
    return counts.most_common(1)[0][0] if counts else None


def titles_of(trials: Sequence[Trial]) -> set[str]:
    return {title for trial in trials for title in trial.titles}


def more_for_a_rate(trials: Sequence[Trial], wanted: str | None, patience: int) -> int:
    """At least so many more runs. It gives up if the first `patience` runs show nothing."""
    hits = _hits(trials, wanted)
    limit = max(patience, _MOST_RUNS_FOR_A_RATE) if hits else patience
    return max(0, min(ENOUGH_HITS - hits, limit - len(trials)))


def more_for_a_hit(trials: Sequence[Trial], wanted: str | None, patience: int) -> int:
    return 0 if _hits(trials, wanted) else max(0, patience - len(trials))


def more_to_be_gone(trials: Sequence[Trial], wanted: str, needed: int) -> int:
    """At least so many more runs: 0 once it has shown, or if other crashes spoil most runs."""
    clean = _clean(trials, wanted)
    if _hits(trials, wanted) or len(trials) - clean >= _SPOILT_FOR_EACH_CLEAN * (clean + 1):
        return 0
    return max(0, needed - clean)


def is_present(trials: Sequence[Trial], wanted: str, needed: int) -> bool | None:
    if _hits(trials, wanted):
        return True
    return False if _clean(trials, wanted) >= needed else None


def _hits(trials: Sequence[Trial], wanted: str | None) -> int:
    return sum(wanted in trial.titles for trial in trials)


def _clean(trials: Sequence[Trial], wanted: str | None) -> int:
    return sum(trial.whole and wanted not in trial.titles for trial in trials)
