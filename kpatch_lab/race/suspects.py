"""Where a search holds a task, and which functions may be the other side."""

import re
from collections.abc import Iterable, Sequence

from kpatch_lab.crash.culprit import culprit
from kpatch_lab.crash.reports import KernelReport
from kpatch_lab.race.sources import Definition, KernelSources
from kpatch_lab.source.c.statements import Statement
from kpatch_lab.verdict.races import Place

_FRAMES_OF_A_TRACE, _EQUALLY_LIKELY, _MOST_OTHER_SIDES = 3, 2, 8
_TOUCHES_NOTHING = re.compile(r"(return|goto|break|continue)\b[\s\w-]*;|[\w\s*]+= *-E[A-Z]+;")
_SYNCHRONISES = re.compile(r"\b\w*(lock|free|_put|_get|refcount|kref|atomic|down|up|list_)\w*\(")
_LETS_GO = re.compile(r"\b(\w*unlock\w*|up(_read|_write)?|\w*(lookup|find)\w*)\(")
_SHARED = re.compile(r"(?:->|&|_ONCE\()\s*([a-z_]\w*)(?!\w|\s*->)")
_CALLED = re.compile(r"\b(\w+)\s*\(")


def functions_of(reports: Iterable[KernelReport]) -> list[str]:
    """The first few of each trace, such as of the access and of the free."""
    depths: list[tuple[int, str]] = []
    for report in reports:
        for calls in (report.calls, *(trace.calls for trace in report.related)):
            functions = [call.function for call in calls]
            depths += enumerate(functions[culprit(functions) or 0 :][:_FRAMES_OF_A_TRACE])
    return list(dict.fromkeys(name for _, name in sorted(depths, key=lambda own: own[0])))


def entry_of(definition: Definition) -> Place:
    return Place(function=f"{definition.path}:{definition.function.name}")


def places_in(definition: Definition) -> list[Place]:
    """In the order of the source."""
    return [place for _, place in _ranked(definition)]


def likeliest_first(definitions: Iterable[Definition]) -> list[tuple[Definition, Place]]:
    """The first few of `definitions` are likelier than the next."""
    ranked = [
        (rank + number // _EQUALLY_LIKELY, own, place)
        for number, own in enumerate(definitions)
        for rank, place in _ranked(own)
    ]
    return [(own, place) for _, own, place in sorted(ranked, key=lambda entry: entry[0])]


def _ranked(definition: Definition) -> list[tuple[int, Place]]:
    """A window often opens where a lock is dropped, and closes where the next is taken."""
    statements = definition.statements
    return [
        (
            0 if _LETS_GO.search(before.text) else 1 if _SYNCHRONISES.search(own.text) else 2,
            _place_of(definition, own),
        )
        for before, own in zip([*statements[-1:], *statements], statements, strict=False)
        if not _TOUCHES_NOTHING.fullmatch(own.text) and own.text != "do"
    ]


def _place_of(definition: Definition, statement: Statement) -> Place:
    text = definition.text_of(statement)
    same = definition.matching(text)
    nth = same.index(statement) + 1 if len(same) > 1 else 0
    return entry_of(definition).model_copy(update={"statement": (text,), "nth": nth})


def other_sides(
    sources: KernelSources, definition: Definition, suspects: Sequence[Definition]
) -> list[Definition]:
    """Those that use the same members and variables, and then the other suspects."""
    neighbours = {own.function.name: own for own in sources.definitions_in(definition.path)}

    def shared_by(own: Definition) -> set[str]:
        text = " ".join(statement.text for statement in own.statements)
        callees = (neighbours[name] for name in _CALLED.findall(text) if name in neighbours)
        text += " ".join(statement.text for each in callees for statement in each.statements)
        return set(_SHARED.findall(text))

    names, known = shared_by(definition), {own.function.name: own for own in suspects}
    others = {**neighbours, **known}
    others.pop(definition.function.name, None)
    overlap = {name: len(names & shared_by(own)) for name, own in others.items()}
    chosen = [name for name in others if overlap[name] or name in known]
    chosen.sort(key=lambda name: (not overlap[name], name not in known, -overlap[name]))
    return [others[name] for name in chosen[:_MOST_OTHER_SIDES]]
