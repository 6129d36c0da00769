"""The options that make a series' own code compile."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from kpatch_lab import __version__
from kpatch_lab.build.builder import Builder
from kpatch_lab.build.config import Options as Config
from kpatch_lab.build.config import format_options
from kpatch_lab.build.derive.files import TreeFiles
from kpatch_lab.build.derive.needs import Needs
from kpatch_lab.build.derive.search import Problem, find_options, without_defaults
from kpatch_lab.build.failure import BuildFailed
from kpatch_lab.source.changes import Blame, ChangedLines
from kpatch_lab.source.store import Source
from kpatch_lab.verdict.lines import is_kernel_code
from kpatch_lab.workflows.kernels import BaseDoesNotWork, Kernels, on_top

_PLAIN_OPTION = re.compile(r"\w+=[ymn]", re.A)


def derived_kernels(
    plain: Kernels, changed: ChangedLines, undefined: Collection[str] = ()
) -> Kernels:
    """`plain`, with what the changed code needs, and with what defines the `undefined` symbols."""
    builder, trees = plain.builder, plain.trees
    code = sorted(filter(is_kernel_code, changed.files))
    if not code:
        return plain

    def configs(wishes: Config) -> list[Config]:
        kernels = plain.with_options(wishes)
        return [kernels.config_after(len(trees.patches)), kernels.base_config]

    def find() -> dict[str, str]:
        patched_config, base_config = configs({})
        after = needs_of(builder, trees.patched, patched_config)
        before = needs_of(builder, trees.beneath, base_config)
        after.files.fetch(code)
        gone = [path for path in code if after.files.read(path) is None]
        problems = [
            _problem(after, code, changed.added, ()),
            _problem(before, gone, changed.removed, undefined),
        ]
        fixed = fixed_options(builder, patched_config)
        wishes = find_options(problems, fixed, configs)
        return without_defaults(problems, fixed, configs, wishes) if wishes else {}

    try:
        key = [trees.beneath.tree, trees.base.tree, *map(format_options, configs({}))]
        wishes = remembered(builder, trees.patched, [*key, *sorted(undefined)], find)
    except (BuildFailed, BaseDoesNotWork):
        return plain  # kconfig fails, and the build will say whose fault that is
    return plain.with_options(wishes)


def _problem(needs: Needs, paths: list[str], lines: Blame, symbols: Collection[str]) -> Problem:
    code = [
        goal for path in filter(is_kernel_code, lines) for goal in needs.of_lines(path, lines[path])
    ]
    # Of an #ifdef and its #else only one can be had, and the latter mostly holds stubs.
    code.sort(key=lambda goal: goal.holds(needs.config))
    goals = [*map(needs.of_file, paths), *code, *needs.of_symbols(symbols)]
    return Problem(needs.files, needs.arch, needs.config, goals, code)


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
        problem = Problem(needs.files, needs.arch, config, goals, goals)

        def resolve(wishes: Config) -> list[Config]:
            return [builder.configure(source, "the derived options", on_top(config, wishes))]

        return find_options([problem], fixed_options(builder, config), resolve)

    return remembered(builder, source, ["files", format_options(config), *wanted], find)


def needs_of(builder: Builder, source: Source, config: Config) -> Needs:
    return Needs(TreeFiles(builder.store, source), builder.toolchain.arch.kernel_arch, config)


def fixed_options(builder: Builder, config: Config) -> set[str]:
    """What the user has set, and what `config` has of the lab's profile."""
    request = builder.request
    kept = (name for name, value in request.profile.items() if config.get(name, "n") == value)
    return {*kept, *request.required}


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
