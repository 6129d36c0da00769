"""Slips in a check file that pytest passes over, or finds only once the kernels are built."""

import ast
import inspect
from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest

from kpatch_lab.core.errors import suggestion

_Function = ast.FunctionDef | ast.AsyncFunctionDef


def vanished_checks(path: Path, items: Sequence[pytest.Item]) -> Iterator[str]:
    """Functions of the file that were meant as checks, and that none of `items` will run."""
    collected = {getattr(item, "originalname", "") for item in items if item.path == path}
    for scope in ast.walk(ast.parse(path.read_bytes())):
        if not isinstance(scope, ast.Module | ast.ClassDef):
            continue
        seen = set()
        for function in (node for node in scope.body if isinstance(node, _Function)):
            where = f"{path.name}:{function.lineno}: {function.name}"
            marks = map(ast.unparse, function.decorator_list)
            if function.name in seen and function.name in collected:
                yield f"{where} replaces an earlier check of the same name."
            elif function.name not in collected and any(m.endswith("mark.proves") for m in marks):
                yield f"{where} is marked `proves`, but pytest does not take it for a check."
            seen.add(function.name)


def unknown_fixtures(item: pytest.Item) -> Iterator[str]:
    if isinstance(item, pytest.Function):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        known = {"request", *parameters, *item._fixtureinfo.name2fixturedefs}
        for name in item.fixturenames:
            if name not in known:
                nearest = suggestion(name, ("guest", "prog", "measure", "hold"))
                yield f"{item.nodeid}: there is no fixture {name}.{nearest}"


def never_awaited(item: pytest.Item) -> Iterator[str]:
    function = getattr(item, "obj", None)
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        yield f"{item.nodeid} is async, so nothing would run it. Use asyncio.run() within it."


def assertions_that_cannot_fail(path: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Assert) and _is_always_true(node.test):
            yield (
                f"{path.name}:{node.lineno}: this assertion is always true. "
                'The form is `assert condition, "message"`, with no brackets around both.'
            )


def _is_always_true(test: ast.expr) -> bool:
    match test:
        case ast.Tuple(elts=elements) | ast.List(elts=elements) | ast.Set(elts=elements):
            return any(not isinstance(element, ast.Starred) for element in elements)
        case ast.Constant(value=str() | bytes() as text):
            return bool(text)
        case ast.JoinedStr(values=parts):
            return any(map(_is_always_true, parts))
        case ast.BoolOp(op=ast.Or(), values=operands):
            return any(map(_is_always_true, operands))
    return isinstance(test, ast.GeneratorExp | ast.Lambda)
