"""Keeps what the solver found, so that a second run reads no Makefile or Kconfig file."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from kpatch_lab import __version__
from kpatch_lab.build.builder import Builder
from kpatch_lab.build.config.request import format_options
from kpatch_lab.source.store import Source

_PLAIN_OPTION = re.compile(r"\w+=[ymn]", re.A)
_RULES = "6"  # raised whenever the same question gets another answer


def remembered(
    builder: Builder, source: Source, parts: Sequence[str], find: Callable[[], dict[str, str]]
) -> dict[str, str]:
    def fill(directory: Path) -> None:
        found = {}
        # Only a tree that was made for it nests its Makefiles or Kconfig files so deeply.
        with suppress(RecursionError):
            found = find()
        (directory / "options.json").write_text(json.dumps(found))

    request = builder.request
    asked = map(format_options, (request.profile, request.required, request.wished))
    entry = builder.entry("derived", source, [__version__, _RULES, *asked, *parts], fill)
    found = json.loads((entry / "options.json").read_text())
    return {
        name: value for name, value in found.items() if _PLAIN_OPTION.fullmatch(f"{name}={value}")
    }
