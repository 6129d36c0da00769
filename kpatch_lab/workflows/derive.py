"""The options that make a series' own code compile."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from kpatch_lab import __version__
from kpatch_lab.build.builder import Builder
from kpatch_lab.build.config import Options as Config
from kpatch_lab.build.config import format_options
from kpatch_lab.build.derive.files import TreeFiles
from kpatch_lab.build.derive.needs import Needs
from kpatch_lab.build.derive.search import Problem, find_options
from kpatch_lab.source.store import Source

_PLAIN_OPTION = re.compile(r"\w+=[ymn]", re.A)


def options_to_compile(
    builder: Builder, source: Source, config: Config, paths: Iterable[str]
) -> dict[str, str]:
    """What `config` needs on top for the files to compile, built in where possible.

    A file that no option brings in is passed over. Raises BuildFailed if kconfig fails.
    """
    wanted = sorted(set(paths))

    def find() -> dict[str, str]:
        needs = needs_of(builder, source, config)
        goals = [needs.of_file(path) for path in wanted]
        problem = Problem(needs.files, builder.toolchain.arch.kernel_arch, config, goals, goals)

        def resolve(wishes: Config) -> list[Config]:
            return [builder.configure(source, "the derived options", on_top(config, wishes))]

        return find_options([problem], fixed_options(builder), resolve)

    return remembered(builder, source, ["files", format_options(config), *wanted], find)


def needs_of(builder: Builder, source: Source, config: Config) -> Needs:
    return Needs(TreeFiles(builder.store, source), builder.toolchain.arch.kernel_arch, config)


def fixed_options(builder: Builder) -> set[str]:
    """What the lab needs, and what the user has set."""
    return {*builder.request.profile, *builder.request.required}


def on_top(config: Config, wishes: Config) -> dict[str, str]:
    """kconfig takes the last mention of a choice, so the wishes go to the end."""
    return {name: value for name, value in config.items() if name not in wishes} | dict(wishes)


def remembered(
    builder: Builder, source: Source, parts: Sequence[str], find: Callable[[], dict[str, str]]
) -> dict[str, str]:
    def fill(folder: Path) -> None:
        found = {}
        # Only a tree that was made for it nests its Makefiles or Kconfig files so deeply.
        with suppress(RecursionError):
            found = find()
        (folder / "options.json").write_text(json.dumps(found))

    request = builder.request
    key = [__version__, format_options(request.profile), format_options(request.required), *parts]
    found = json.loads((builder.entry("derived", source, key, fill) / "options.json").read_text())
    return {name: it for name, it in found.items() if _PLAIN_OPTION.fullmatch(f"{name}={it}")}
