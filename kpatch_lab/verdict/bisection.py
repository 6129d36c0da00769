"""Finds where a line of trees goes bad."""

from collections.abc import Callable


def first_bad(
    count: int,
    is_bad: Callable[[int], bool | None],
    choose: Callable[[int, list[int]], int] = lambda middle, _: middle,
) -> range:
    """The steps among which the first bad one is; step 0 is good and step `count` is bad.

    `is_bad` gives None for a step that cannot be judged. Only that makes the answer more than one.
    `choose` may take another of the untried steps than the middle one.
    """
    good, bad = 0, count
    unjudged: set[int] = set()
    while untried := [step for step in range(good + 1, bad) if step not in unjudged]:
        middle = (good + bad) / 2
        step = choose(min(untried, key=lambda step: abs(step - middle)), untried)
        answer = is_bad(step)
        if answer is None:
            unjudged.add(step)
        elif answer:
            bad = step
        else:
            good = step
    return range(good + 1, bad + 1)
