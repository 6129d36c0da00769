"""The options that make a series' own code compile."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import partial

from kpatch_lab.build.builder import Builder
from kpatch_lab.build.config.request import Config, format_options, on_top
from kpatch_lab.build.derive.files import TreeFiles
from kpatch_lab.build.derive.logic import Condition, option
from kpatch_lab.build.derive.needs import Needs
from kpatch_lab.build.derive.search import Problem, find_despite_detectors, without_defaults
from kpatch_lab.build.derive.stored import remembered
from kpatch_lab.build.derive.users import Users
from kpatch_lab.build.failure import BuildFailed
from kpatch_lab.core.cache import digest
from kpatch_lab.prepare.kernels import BaseDoesNotWork, Kernels
from kpatch_lab.source.c.changed_code import is_kernel_code
from kpatch_lab.source.changes import Blame
from kpatch_lab.source.store import Source

# Built in, such a test would run in every boot, and some take longer than a boot may.
_RUNS_WHEN_LOADED = re.compile(r"^TEST_|_(TORTURE|SCALE)_TEST$")


def derived_kernels(plain: Kernels, undefined: Collection[str] = ()) -> Kernels:
    """`plain`, with what the changed code needs, and with what defines the `undefined` symbols."""
    builder, trees, changed = plain.builder, plain.trees, plain.trees.changed
    code = sorted(filter(is_kernel_code, changed.files))
    if not code:
        return plain

    def configs(wanted_options: Config) -> list[Config]:
        kernels = plain.with_options(wanted_options)
        return [kernels.config_after(len(trees.patches)), kernels.base_config]

    def find() -> dict[str, str]:
        patched_config, base_config = configs({})
        after = needs_of(builder, trees.patched, patched_config)
        before = needs_of(builder, trees.parent, base_config)
        after.files.fetch(code)
        gone = [path for path in code if after.files.read(path) is None]
        problems = [
            _problem(after, code, changed.added, Users(after).of(trees.changed_code, code)),
            _problem(before, gone, changed.removed, before.of_symbols(undefined)),
        ]
        # Most edits ask what the last one did, and reading the Kconfig files takes seconds.
        kind = digest(trees.base.tree, *plain.kconfig_changes(trees.base, trees.patched))
        asked = [repr((own.goals, own.code, own.firm, sorted(own.modular))) for own in problems]
        return remembered(builder, Source(kind, kind), [*key, *asked], partial(solve, problems))

    def solve(problems: Sequence[Problem]) -> dict[str, str]:
        request = builder.request
        fixed = request.fixed_in(problems[0].config)
        if not (
            wanted_options := find_despite_detectors(problems, fixed, request.yielding, configs)
        ):
            return {}
        return without_defaults(
            problems, fixed & request.fixed_in(configs(wanted_options)[0]), configs, wanted_options
        )

    try:
        key = [trees.parent.tree, trees.base.tree, *map(format_options, configs({}))]
        wanted_options = remembered(builder, trees.patched, [*key, *sorted(undefined)], find)
    except (BuildFailed, BaseDoesNotWork):
        return plain  # kconfig fails, and the build will say whose fault that is
    return plain.with_options(wanted_options)


def _problem(needs: Needs, paths: list[str], lines: Blame, more: Sequence[Condition]) -> Problem:
    code = [
        goal for path in filter(is_kernel_code, lines) for goal in needs.of_lines(path, lines[path])
    ]
    # Only one of a branch on the config and its else is compiled. The latter mostly holds stubs.
    code.sort(key=lambda goal: goal.holds(needs.config))
    files = [needs.of_file(path) for path in paths]
    goals = [*files, *code, *more]
    tests = {name for file in files for name in file.options() if _RUNS_WHEN_LOADED.search(name)}
    return Problem(needs.files, needs.arch, needs.config, goals, code, files, tests)


def options_to_compile(
    builder: Builder, source: Source, config: Config, literals: Mapping[str, Collection[str]]
) -> dict[str, str]:
    """What `config` needs on top to compile some files, and the string literals named for each.

    A file that no option brings in is passed over. Raises BuildFailed if kconfig fails.
    """
    wanted = {path: sorted(literals[path]) for path in sorted(literals)}

    def find() -> dict[str, str]:
        needs = needs_of(builder, source, config)
        code = [needs.of_mentions(path, f'"{text}"') for path in wanted for text in wanted[path]]
        goals = [*map(needs.of_file, wanted), *code]
        problem = Problem(needs.files, needs.arch, config, goals, code or goals)
        return _solved(builder, source, problem)

    return remembered(builder, source, ["files", format_options(config), repr(wanted)], find)


def options_for_lines(
    builder: Builder,
    source: Source,
    config: Config,
    lines: Mapping[str, Sequence[int]],
    names: Sequence[str],
) -> dict[str, str]:
    """As `options_to_compile`, for some lines, and to set the options `names` if it can."""

    def find() -> dict[str, str]:
        needs = needs_of(builder, source, config)
        code = [goal for path in lines for goal in needs.of_lines(path, lines[path])]
        goals = [*map(needs.of_file, lines), *code, *map(option, names)]
        return _solved(builder, source, Problem(needs.files, needs.arch, config, goals, goals))

    return remembered(builder, source, ["lines", format_options(config), repr(lines), *names], find)


def _solved(builder: Builder, source: Source, problem: Problem) -> dict[str, str]:
    config, request = problem.config, builder.request

    def resolve(wanted_options: Config) -> list[Config]:
        return [builder.configure(source, "the derived options", on_top(config, wanted_options))]

    return find_despite_detectors([problem], request.fixed_in(config), request.yielding, resolve)


def needs_of(builder: Builder, source: Source, config: Config) -> Needs:
    return Needs(TreeFiles(builder.store, source), builder.toolchain.arch.kernel_arch, config)
