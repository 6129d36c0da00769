"""Takes ever smaller chunks out of a list, and keeps the answers until the search has ended."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from kpatch_lab.core import events
from kpatch_lab.core.cache import Cache, write_atomically
from kpatch_lab.core.text import counted

T = TypeVar("T")
_ANSWERS = TypeAdapter(dict[str, bool])


def reduced(
    items: Sequence[T],
    still_crash: Callable[[Sequence[list[T]]], Sequence[bool]],
    at_once: int = 1,
) -> list[T]:
    """Without any one item of the result, the crash is gone."""
    kept, size = list(items), len(items)
    while kept:
        at, before = 0, len(kept)
        while starts := range(at, len(kept), size)[:at_once]:
            tries = [kept[:start] + kept[start + size :] for start in starts]
            if True in (answers := list(still_crash(tries))):
                kept, at = tries[answers.index(True)], starts[answers.index(True)]
            else:
                at = starts[-1] + size
        if size == 1 and len(kept) == before:
            break
        size = max(1, (min(size, len(kept)) + 1) // 2)
    return kept


class Answers:
    """Whether each candidate crashed, by a digest of it."""

    def __init__(self, key: str) -> None:
        self._file = Cache.open().root / "bisections" / f"{key}.json"
        self.known: dict[str, bool] = {}
        with suppress(OSError, ValidationError):
            self.known = _ANSWERS.validate_json(self._file.read_bytes())
            tries = counted(len(self.known), "try", "tries")
            events.note(f"Going on with the search that was interrupted after {tries}.")

    def add(self, answers: dict[str, bool]) -> None:
        self.known |= answers
        write_atomically(self._file, _ANSWERS.dump_json(self.known))

    def forget(self) -> None:
        self._file.unlink(missing_ok=True)
