"""Slips in a check file that pytest passes over, or finds only once the kernels are built."""

import ast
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
                nearest = suggestion(name, ("guest", "prog", "measure"))
                yield f"{item.nodeid}: there is no fixture {name}.{nearest}"
