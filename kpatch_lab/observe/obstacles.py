"""Says what kept a run out of the changed code that it left."""

from collections.abc import Mapping

from kpatch_lab.source.c.changed_code import ChangedCode
from kpatch_lab.source.c.statements import Function
from kpatch_lab.source.c.ways_in import WaysIn
from kpatch_lab.verdict.execution import Execution


def obstacle(unit: ChangedCode, ways: WaysIn | None, files: Mapping[str, Execution]) -> str:
    """Empty if all of it ran, or if there is nothing to add to the fact that it did not."""
    file, function = files[unit.path], unit.function
    if not function or (entered := file.of_lines(unit.lines)) is None:
        return ""
    if not entered:
        why = ways and (_nearest_caller(ways, files) or _from_outside(ways))
        return f"{unit.name}() never ran. {why}" if why else ""
    left = next((at for at in unit.added if file.of_line(function, at) is False), None)
    last = left and _how_far(file, function, left)
    return f"{unit.path}:{left} never ran. {unit.name}() {last}" if last else ""


def _how_far(file: Execution, function: Function, line: int) -> str:
    last = file.last_before(function, line)
    return f"got as far as line {last.lines.start}: {last.text}" if last else ""


def _nearest_caller(ways: WaysIn, files: Mapping[str, Execution]) -> str:
    for caller in ways.callers:
        file, function = files[caller.path], caller.function
        if file.of_lines(function.lines):
            said = (
                f"The nearest function that did is {function.name}(), which leads to "
                f"{caller.callee}() at {caller.path}:{caller.line}."
            )
            is_passed = file.of_line(function, caller.line)
            last = "" if is_passed else _how_far(file, function, caller.line)
            return f"{said} It {last}" if last else said
    return ""


def _from_outside(ways: WaysIn) -> str:
    said = []
    if own := ways.operation:
        said.append(f"A way in is .{own.member} = {own.function}, at {own.path}:{own.line}.")
    if table := ways.devices:
        said.append(
            f"Its driver needs one of the {table.bus} devices in {table.name}, in {table.path}."
        )
    return " ".join(said)
