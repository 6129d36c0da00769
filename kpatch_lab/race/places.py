"""A place in the source, which means the same on two kernels, and its instructions in one."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

from kpatch_lab.core import events
from kpatch_lab.core.errors import LabError, suggestion
from kpatch_lab.core.symbols import source_name
from kpatch_lab.guest.trace import Section
from kpatch_lab.probe.code_map import map_code
from kpatch_lab.probe.code_ranges import symbols_of
from kpatch_lab.probe.lines import ElfSymbol
from kpatch_lab.race.sources import Definition, KernelSources
from kpatch_lab.source.c.statements import Kind, Statement
from kpatch_lab.verdict.races import Place

_MOST_CANDIDATES = 20


class Instruction(NamedTuple):
    section: Section
    address: int  # as linked; in a module, from the start of its section
    symbol: ElfSymbol  # the function that holds it


@dataclass(frozen=True)
class Resolved:
    instructions: list[Instruction]  # for a return, those of the entry
    candidates: str  # for a message: what else the user might have meant
    definition: Definition | None = None


@lru_cache(maxsize=256)
def resolve(sources: KernelSources, place: Place) -> Resolved:
    """Raises LabError, with the candidates, unless `place` is exactly one that has code."""
    definition = _definition(sources, place)
    is_inside = bool(place.statement or place.call)
    if definition is None:
        found = [] if is_inside else _symbols_named(sources, place.name)
        if not found or len({own.symbol.name for own in found}) < len(found):
            raise LabError(_no_such_function(sources, place))
        return Resolved(found, "")
    candidates = _listed(definition, "".join(place.statement[:1]) or place.call)
    if is_inside:
        statement = _statement(definition, place, candidates)
        starts = (statement_starts(sources, definition, [line]) for line in statement.lines)
        found = next(filter(None, starts), [])
    else:
        found = _entries(sources, definition)
    if not found:
        raise LabError(f"This kernel has no code for {place}.{candidates}")
    return Resolved(found, candidates, definition)


def statement_starts(
    sources: KernelSources, definition: Definition, lines: Collection[int]
) -> list[Instruction]:
    """In every copy of the function."""
    rows = _rows(sources, definition)
    return list({own: None for line, starts, own in rows if starts and line in lines})


def later_places(sources: KernelSources, definition: Definition) -> list[Instruction]:
    """One of these comes soon after whatever the function has inlined."""
    lines = {statement.lines.start for statement in definition.statements}
    last = definition.function.lines[-1]
    leaving = [own for line, _, own in _rows(sources, definition) if line == last]
    return [*statement_starts(sources, definition, lines), *leaving]


def _entries(sources: KernelSources, definition: Definition) -> list[Instruction]:
    function = definition.function
    head = set(range(function.lines.start, function.body.lines.start + 1))
    head |= {own.lines.start for own in definition.statements[:1] if own.kind is not Kind.LOOP}
    inlined = statement_starts(sources, definition, head)
    copies = {own.symbol: own for _, _, own in _rows(sources, definition)}.values()
    return [
        *(own for own in inlined if source_name(own.symbol.name) != function.name),
        *(
            own._replace(address=own.symbol.span.start)
            for own in copies
            if _is_copy_of(own.symbol, function.name)
        ),
    ]


def _is_copy_of(symbol: ElfSymbol, name: str) -> bool:
    return source_name(symbol.name) == name and ".cold" not in symbol.name


def _rows(sources: KernelSources, definition: Definition) -> list[tuple[int, bool, Instruction]]:
    """Each with its line, and whether a statement starts there."""
    lines = {definition.path: definition.function.lines}
    found: list[tuple[int, bool, Instruction]] = []
    with events.unheard():
        code_map = map_code(sources.cache, sources.kernel, lines)
    for module, rows in code_map.rows.items():
        symbols, symbol = symbols_of(sources.kernel, module), None
        for row in rows:
            section = module, row.section
            if not (symbol and row.address in symbol.span and found[-1][2].section == section):
                own = symbols.get(section, ())
                symbol = next((each for each in own if row.address in each.span), None)
            if symbol:
                instruction = Instruction(section, row.address, symbol)
                found.append((row.line, row.starts_statement, instruction))
    return found


def _definition(sources: KernelSources, place: Place) -> Definition | None:
    named = sources.named(place.function)
    every = named or sources.definitions(place.name)
    compiled = [own for own in named if _rows(sources, own)]
    if len(compiled) > 1 or (every and not named):
        names = ", ".join(f"{own.path}:{place.name}" for own in compiled or every)
        raise LabError(f"{place.function} is not exactly one function. Candidates: {names}.")
    return next(iter(compiled or named), None)


def _statement(definition: Definition, place: Place, candidates: str) -> Statement:
    texts = [f"{place.call}("] if place.call else place.statement
    found = next(filter(None, map(definition.matching, texts)), [])
    if place.nth > len(found) or not found:
        what = f"number {place.nth} of {place}" if found else str(place)
        near = "" if found else suggestion(texts[0], map(definition.text_of, definition.statements))
        raise LabError(f"This kernel lacks {what}.{near}{candidates}")
    if len(found) > 1 and not place.nth:
        rows = (f"nth={n}: {_row(definition, own)}" for n, own in enumerate(found, 1))
        lines = ", ".join(str(own.lines.start) for own in found)
        raise LabError(
            f"The statements at lines {lines} all fit {place}. Choose one with nth."
            + _candidates(rows)
        )
    return found[max(place.nth - 1, 0)]


def _listed(definition: Definition, wanted: str) -> str:
    def distance(statement: Statement) -> float:
        return -SequenceMatcher(None, wanted, statement.text).ratio() if wanted else 0

    nearest = sorted(definition.statements, key=distance)[:_MOST_CANDIDATES]
    return _candidates(_row(definition, own) for own in sorted(nearest, key=lambda own: own.span))


def _row(definition: Definition, statement: Statement) -> str:
    return f"{definition.path}:{statement.lines.start}: {definition.text_of(statement)}"


def _candidates(rows: Iterable[str]) -> str:
    listed = "".join(f"\n  {row}" for row in rows)
    return f"\nCandidates:{listed}" if listed else ""


def _every_symbol(sources: KernelSources) -> Iterator[Instruction]:
    for module in ("", *sources.kernel.debug_modules):
        for section, symbols in symbols_of(sources.kernel, module).items():
            yield from (Instruction(section, own.span.start, own) for own in symbols)


def _symbols_named(sources: KernelSources, name: str) -> list[Instruction]:
    """For what a macro defines, and for a kernel that comes without its source."""
    own = symbols_of(sources.kernel, "").items()
    return [
        Instruction(section, symbol.span.start, symbol)
        for section, symbols in own
        for symbol in symbols
        if _is_copy_of(symbol, name)
    ]


def _no_such_function(sources: KernelSources, place: Place) -> str:
    names = {source_name(own.symbol.name) for own in _every_symbol(sources)}
    if place.name in names:
        return f"{place.name}() has no C source here, so only one entry or return can be a place."
    return f"This kernel has no function {place.name}().{suggestion(place.name, names)}"
