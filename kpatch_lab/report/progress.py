"""Progress events as lines of text."""

import time
from collections.abc import Callable

from kpatch_lab.core import events
from kpatch_lab.core.escaping import plain
from kpatch_lab.core.text import duration

_SECONDS_BETWEEN_LINES = 15
_FEWEST_FOR_A_RATE = 10


class PlainProgress:
    """A listener for logs and pipes: a line as a stage starts and ends, and a few in between."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write
        self._first_progress: dict[events.Stage, tuple[float, int]] = {}
        self._notes: set[str] = set()
        self._last_line = time.monotonic()

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.Started):
            self.started(event.stage)
        elif isinstance(event, events.Progress):
            self.advanced(event, self._how_far(event))
        elif isinstance(event, events.Finished):
            self.finished(event.stage)
            outcome = event.stage.outcome or ("done" if event.completed else "stopped")
            self.line(f"{event.stage.title}: {outcome} ({duration(event.seconds)})")
        elif isinstance(event, events.Note) and event.text not in self._notes:
            self._notes.add(event.text)
            self.line(event.text)

    def started(self, stage: events.Stage) -> None:
        self.line(f"{stage.title} ...")

    def advanced(self, event: events.Progress, how_far: str) -> None:
        if time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self.line(f"{event.stage.title}: {how_far}")

    def finished(self, stage: events.Stage) -> None:
        self._first_progress.pop(stage, None)

    def line(self, text: str) -> None:
        self._last_line = time.monotonic()
        self._write(plain(text))

    def _how_far(self, event: events.Progress) -> str:
        now = time.monotonic()
        since, done_then = self._first_progress.setdefault(event.stage, (now, event.done))
        if event.done > event.expected:
            return f"{event.done} {event.unit} so far"
        text = f"{event.done} of {event.expected} {event.unit}"
        if now - since > 2 and done_then + _FEWEST_FOR_A_RATE <= event.done < event.expected:
            left = (event.expected - event.done) * (now - since) / (event.done - done_then)
            text += f", about {duration(left)} left"
        return text
