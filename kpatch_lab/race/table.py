"""An order as the two columns of a commit message, from what was seen to run."""

from collections.abc import Iterator
from itertools import groupby

from kpatch_lab.race.forcing import Forcing, Passage

_BEFORE, _MEANWHILE, _AFTER = 5, 12, 4
_WIDTH = 44


def two_columns(forcing: Forcing, title: str) -> str:
    assert forcing.order
    pid, during = forcing.held, forcing.during
    passages = forcing.passages
    first_statements = {own.function: own for own in reversed(forcing.watched)}.values()
    held = Passage(pid or 0, forcing.order.held.skipping(0))
    before = [own for own in passages[: during.start] if own.pid == pid]
    before = before[:-1] if before[-1:] == [held] else before
    meanwhile = [own for own in passages[during] if own.pid != pid]
    if not meanwhile and forcing.late:
        meanwhile = [Passage(-1, forcing.late)]
    # The other side may have stood at its first statement since before the hold.
    earlier = [own for own in passages[: during.start] if own.pid != pid][-1:]
    if earlier and earlier[0].place in first_statements and earlier[0] not in meanwhile[:1]:
        meanwhile = [*earlier, *meanwhile]
    after = [own for own in passages[during.stop :] if own.pid == pid and own != held]
    rows = [
        "CPU 0".ljust(_WIDTH) + "CPU 1",
        "-----".ljust(_WIDTH) + "-----",
    ]
    left = list(_lines([*before[-_BEFORE:], held, *after[:_AFTER]]))
    gap = max(at for at, (own, text) in enumerate(left) if own == held and text.startswith(" "))
    right = [text for _, text in _lines(meanwhile[:_MEANWHILE])] or ["(the other tasks go on)"]
    right += ["..."] * (len(meanwhile) > _MEANWHILE)
    rows += [text for _, text in left[:gap]]
    rows += [" " * _WIDTH + text for text in right]
    rows += [text for _, text in left[gap:]]
    return "\n".join([*rows, f"=> {title}"])


def _lines(passages: list[Passage]) -> Iterator[tuple[Passage, str]]:
    function = ""
    for passage, _ in groupby(passages):  # a macro such as WARN_ON() is passed several times
        if function != (function := passage.place.name):
            yield passage, f"{function}()"
        for statement in passage.place.statement:
            yield passage, f"  {statement}"
