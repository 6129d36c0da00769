"""Looks for an order of events in which a workload makes the kernel fail."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from kpatch_lab.core import events
from kpatch_lab.core.text import counted
from kpatch_lab.crash.culprit import culprit
from kpatch_lab.race.forcing import Forcing
from kpatch_lab.race.sources import Definition, KernelSources
from kpatch_lab.race.suspects import entry_of, likeliest_first, other_sides, places_in
from kpatch_lab.race.table import two_columns
from kpatch_lab.source.c.statements import Kind
from kpatch_lab.verdict.races import Order, Place, Race

# One run from a snapshot. It gives the titles of the kernel's failures that count.
Workload = Callable[[Forcing], Sequence[str]]

# The first to arrive may only be setting up, and a loop takes a while to get going.
_SKIPS, _SKIPS_IN_A_LOOP = (0, 1, 10), (2, 10, 0)
_MOST_TOO_EARLY = 3
_IN_THE_TABLE = 3  # functions


@dataclass
class RaceSearch:
    sources: KernelSources
    workload: Workload
    budget: float  # in seconds
    # What came of it:
    race: Race | None = None
    held_at: set[Place] = field(default_factory=set)
    waits: set[str] = field(default_factory=set)  # where the others blocked meanwhile
    untried: int = 0  # places, for lack of time
    unrepeatable: set[str] = field(default_factory=set)  # titles that came, but not each time
    _loops: bool = False
    _calls: Counter[Place] = field(default_factory=Counter)  # of each function, in a plain run
    # For a held function and its skip: the calls of others that have to come before it.
    _passed: dict[tuple[str, int], Counter[Place]] = field(default_factory=dict)

    def run(self, functions: Iterable[str], title: str) -> "RaceSearch":
        """A function is NAME or FILE:NAME."""
        with events.stage("check", f"search for a race in {title}") as stage:
            self._search(list(functions), stage)
            found = "found" if self.race else "none"
            stage.outcome = f"{found}, after holds at {counted(len(self.held_at), 'place')}"
        return self

    def _search(self, functions: list[str], stage: events.Stage) -> None:
        deadline = time.monotonic() + self.budget
        suspects = [own for name in functions for own in self.sources.named(name)]
        sides = {entry_of(own): other_sides(self.sources, own, suspects) for own in suspects}
        every = dict.fromkeys([*sides, *(entry_of(own) for each in sides.values() for own in each)])
        survey = Forcing(self.sources, None, list(every))
        self.unrepeatable.update(self.workload(survey)[:1])
        self._loops = survey.goes_on
        self._calls = Counter(passage.place for passage in survey.passages)
        places = likeliest_first(own for own in suspects if self._calls[entry_of(own)])
        for turn in range(len(_SKIPS)):
            places = [own for own in places if turn < len(self._skips(own[0]))]
            for done, (definition, place) in enumerate(places):
                if time.monotonic() > deadline:
                    self.untried = 0 if turn else len(places) - done
                    return
                stage.progress(done, len(places), "places")
                others = [own for own in sides[entry_of(definition)] if self._calls[entry_of(own)]]
                self._try(definition, place.skipping(self._skips(definition)[turn]), others)
                if self.race:
                    return

    def _skips(self, definition: Definition) -> list[int]:
        calls = self._calls[entry_of(definition)]
        if self._loops or calls > _SKIPS[-1]:
            return list(_SKIPS_IN_A_LOOP)
        loops = any(own.kind is Kind.LOOP or "goto" in own.text for own in definition.statements)
        return [skip for skip in _SKIPS if skip < calls or loops]

    def _try(self, definition: Definition, place: Place, others: list[Definition]) -> None:
        passed = self._passed.setdefault((place.function, place.skip), Counter())
        while True:
            late = tuple(
                entry.skipping(passed[entry])
                for entry in map(entry_of, others)
                if passed[entry] < min(self._calls[entry], _MOST_TOO_EARLY)
                and not (self._loops and place.skip)  # they will come again anyway
            )
            forcing = Forcing(self.sources, Order(held=place, late=late))
            titles = self.workload(forcing)
            self._judge(forcing, place, titles, [definition, *others])
            if self.race or not forcing.too_early:
                return
            passed[forcing.too_early.skipping(0)] += 1

    def _judge(
        self, forcing: Forcing, place: Place, titles: Sequence[str], definitions: list[Definition]
    ) -> None:
        if forcing.held is None:
            self.unrepeatable.update(titles[:1])
            return
        self.held_at.add(place.skipping(0))
        if (at := culprit(forcing.blocked_in)) is not None:
            self.waits.add(forcing.blocked_in[at])
        if titles:
            order = Order(held=place, late=tuple(filter(None, [forcing.late])))
            self._confirm(order, titles[0], definitions)

    def _confirm(self, order: Order, title: str, definitions: list[Definition]) -> None:
        def fails(forcing: Forcing) -> bool:
            return title in self.workload(forcing) and forcing.held is not None

        late = {place.function for place in order.late}
        shown = [
            own
            for at, own in enumerate(definitions)
            if at < _IN_THE_TABLE or entry_of(own).function in late
        ]
        plain = Forcing(self.sources, order)
        # Watching slows the guest, so a run that then misses the crash says nothing.
        watching = Forcing(self.sources, order, [each for own in shown for each in places_in(own)])
        if fails(plain) and ((is_seen := fails(watching)) or fails(Forcing(self.sources, order))):
            table = two_columns(watching if is_seen else plain, title)
            self.race = Race(title=title, order=order, table=table)
        else:
            self.unrepeatable.add(title)

    @property
    def why_none(self) -> str:
        """A lock of the workload's own, such as that of a shared pipe, may prevent the race."""
        waits = ", ".join(f"{name}()" for name in sorted(self.waits))
        return self.doubt or (waits and f"While a task was held, the others waited in {waits}.")

    @property
    def is_unfinished(self) -> bool:
        return not self.race and bool(self.unrepeatable or self.untried)

    @property
    def doubt(self) -> str:
        """Why it says little that no race was found. Empty if it does say so."""
        if self.unrepeatable:
            return f"During the search there was {min(self.unrepeatable)}, but in no fixed order."
        if self.untried:
            return f"The budget left {counted(self.untried, 'place')} untried. Raise --budget."
        return "" if self.held_at else "No task got to any place at which the search could hold it."
