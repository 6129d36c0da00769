"""How often a failure shows, and how many clean runs it takes to say that it is gone."""

from math import ceil, exp, lgamma, log

# The chance that a failure which is still there is taken to be gone.
RISK = 0.001
MOST_CLEAN_RUNS = 2000
_TAIL = 0.025


def interval(hits: int, runs: int) -> tuple[float, float]:
    """The exact 95% confidence interval of the rate (Clopper and Pearson)."""
    return _lowest_rate(hits, runs), 1 - _lowest_rate(runs - hits, runs)


def clean_runs_needed(hits: int, runs: int) -> int | None:
    """None if it is more than `MOST_CLEAN_RUNS`.

    If both kernels were alike, the hits would be spread at random over the runs of both. This
    asks for so many that the chance of all falling on the first is `RISK`: Fisher's exact test.
    """
    chance = 1.0
    for clean in range(1, MOST_CLEAN_RUNS + 1):
        chance *= (runs + clean - hits) / (runs + clean)
        if chance <= RISK:
            return clean
    return None


def runs_to_show(hits: int, runs: int, risk: float) -> int:
    """So many runs that all of them miss the failure only with the chance `risk`."""
    return ceil(log(risk) / log(1 - hits / (runs + 1)))


def _lowest_rate(hits: int, runs: int) -> float:
    low, high = 0.0, 1.0
    for _ in range(30 if hits else 0):
        rate = (low + high) / 2
        as_many = sum(_chance_of(count, runs, rate) for count in range(hits, runs + 1))
        low, high = (rate, high) if as_many < _TAIL else (low, rate)
    return low


def _chance_of(hits: int, runs: int, rate: float) -> float:
    ways = lgamma(runs + 1) - lgamma(hits + 1) - lgamma(runs - hits + 1)
    return exp(ways + hits * log(rate) + (runs - hits) * log(1 - rate))
