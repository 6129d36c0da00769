"""Which suites and which of their tests a run takes, and the config that they need."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from kpatch_lab.build.config.request import Config
from kpatch_lab.build.failure import BuildFailed
from kpatch_lab.build.kunit_suites import defined_suites_after
from kpatch_lab.build.userspace.selftests import SELFTESTS
from kpatch_lab.core import events
from kpatch_lab.core.arch import Arch
from kpatch_lab.core.errors import InputError, suggestion
from kpatch_lab.prepare.config.derive import options_to_compile
from kpatch_lab.prepare.host_setup import HostSetup
from kpatch_lab.prepare.kernels import Kernels, listed
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.prepare.trees import Trees
from kpatch_lab.series.model import Series
from kpatch_lab.source.store import GitStore, Source
from kpatch_lab.suites.kunit import matches
from kpatch_lab.suites.outside import ADAPTERS
from kpatch_lab.suites.outside.adapter import Adapter

_GLOB = re.compile(r"[^\s\"'.]+(\.[^\s\"']+)?")
_BUILD_FILE = re.compile(r"Kconfig|Kbuild|Makefile")
_TARGET = re.compile(r"\w[\w+-]*(/\w[\w+-]*)*(:[\w.*?\[\]+-]+)?", re.A)
# A fragment is the tree's text, and applies to the base too. So it may only turn options on.
_WISH = re.compile(r"^CONFIG_(\w+)=([ym])\s*(?:#.*)?$", re.M | re.A)


@dataclass(frozen=True)
class InTreeChoice:
    kunit: tuple[str, ...] = ()
    kselftest: tuple[str, ...] = ()  # each TARGET or TARGET:GLOB
    outside: tuple[Adapter, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.kunit or self.kselftest or self.outside)

    @property
    def targets(self) -> list[str]:
        return list(dict.fromkeys(entry.partition(":")[0] for entry in self.kselftest))

    def programs_of(self, target: str) -> dict[str, str]:
        """Each entry for it, with its glob."""
        parts = {entry: entry.partition(":") for entry in self.kselftest}
        return {entry: glob or "*" for entry, (own, _, glob) in parts.items() if own == target}


def choose_in_tree(series: Series, plan: Plan) -> InTreeChoice:
    """What was given on the command line replaces what the series names."""
    if not plan.runs_in_tree_tests:
        return InTreeChoice()
    globs = tuple(dict.fromkeys(plan.kunit or series.kunit))
    paths = (path.removeprefix(f"{SELFTESTS}/") for path in plan.kselftest or series.kselftest)
    targets = tuple(dict.fromkeys(path.rstrip("/") for path in paths))
    for glob in globs:
        if not _GLOB.fullmatch(glob) or not glob.isprintable():
            raise InputError(
                f"{glob!r} is no KUnit glob. Write SUITE or SUITE.CASE, as in 'list*', with a ? "
                "for a space or a quote."
            )
    for target in targets:
        if not _TARGET.fullmatch(target):
            raise InputError(
                f"{target!r} is no kselftest target: name one directory of {SELFTESTS}, or some "
                "of its programs as in net:udpgso.sh."
            )
    outside = (_outside(adapter, series, plan) for adapter in ADAPTERS)
    return InTreeChoice(globs, targets, tuple(filter(None, outside)))


def names_outside_suites(series: Series, plan: Plan) -> bool:
    return any(getattr(own, adapter.name) for own in (series, plan) for adapter in ADAPTERS)


def _outside(adapter: type[Adapter], series: Series, plan: Plan) -> Adapter | None:
    name = adapter.name
    if not (selectors := getattr(plan, name) or getattr(series, name)):
        return None
    if not (directory := getattr(plan, f"{name}_dir") or os.environ.get(_directory_variable(name))):
        raise InputError(
            f"Say where you have built {name}, with --{name}-dir or {_directory_variable(name)}."
        )
    return _opened(adapter, Path(directory).resolve(), selectors)


def _directory_variable(name: str) -> str:
    return f"KPATCH_LAB_{name.upper()}_DIR"


@cache
def _opened(adapter: type[Adapter], directory: Path, selectors: tuple[str, ...]) -> Adapter:
    return adapter(directory, selectors)


def refuse_unknown_targets(trees: Trees, choice: InTreeChoice) -> None:
    sources = (trees.base, trees.patched) if choice.kselftest else ()
    known = {target for source in sources for target in targets_of(trees.store, source)}
    for target in choice.targets:
        if target not in known:
            nearest = suggestion(target, known)
            raise InputError(f"Neither tree has the kselftest target {target}.{nearest}")
        # A Makefile may make a program under another name than its source's.
        words = {
            word.removesuffix(".c").rpartition("/")[2]
            for source in sources
            for path in _files(trees.store, source, f"{SELFTESTS}/{target}")
            for word in (
                trees.store.read(source, path).decode(errors="replace").split()
                if path.endswith("/Makefile")
                else [path]
            )
        }
        for glob in choice.programs_of(target).values():
            if not any(fnmatchcase(word, glob) for word in words):
                nearest = suggestion(glob, words)
                raise InputError(f"The {target} selftests have no program {glob}.{nearest}")


def targets_of(store: GitStore, source: Source) -> set[str]:
    files = _files(store, source, SELFTESTS)
    return {
        found[1] for path in files if (found := re.fullmatch(rf"{SELFTESTS}/(.+)/Makefile", path))
    }


def wished_options(store: GitStore, source: Source, target: str, arch: Arch) -> dict[str, str]:
    names = ("config", f"config.{arch.triplet.partition('-')[0]}")
    paths = _files(store, source, *(f"{SELFTESTS}/{target}/{name}" for name in names))
    text = "\n".join(store.read(source, path).decode(errors="replace") for path in paths)
    return dict(_WISH.findall(text))


def suites_in_source(trees: Trees, source: Source, globs: Sequence[str]) -> dict[str, list[str]]:
    """The files that define a suite which a glob selects, with the names of those suites."""
    if not globs:
        return {}
    every = defined_suites_after(trees.store, trees.base, source)
    chosen = {
        path: [name for name in names if any(matches(glob, name) for glob in globs)]
        for path, names in every.items()
    }
    return {path: names for path, names in chosen.items() if names}


def with_in_tree_config(host: HostSetup, trees: Trees, choice: InTreeChoice) -> HostSetup:
    """`host` with the options that build the suites, and those that the targets wish for."""
    wanted_options: dict[str, str] = {}
    for target in choice.targets:
        for source in (trees.base, trees.patched):
            wanted_options |= wished_options(trees.store, source, target, host.arch)
    for suite in choice.outside:
        wanted_options |= suite.wished_options
    host = wishing_for(host, wanted_options)
    return _with_suites(host, trees, choice.kunit) if choice.kunit else host


def wishing_for(host: HostSetup, options: Config) -> HostSetup:
    """Between a module and built-in code, the standard config's choice stands."""
    present = {name for name, value in host.request.profile.items() if value in ("y", "m")}
    return _asking_for(host, {name: options[name] for name in options if name not in present}, {})


def _with_suites(host: HostSetup, trees: Trees, globs: Sequence[str]) -> HostSetup:
    kernels = Kernels(host, trees)
    old, new = (suites_in_source(trees, source, globs) for source in (trees.base, trees.patched))
    config = kernels.base_config
    with kernels.base_at_fault():
        on_base = needed = options_to_compile(kernels.builder, trees.base, config, old)
    changed = trees.store.changed_files(trees.base, trees.patched)
    if old.keys() != new.keys() or any(map(_BUILD_FILE.search, changed)):
        needed = {}
        # A Kconfig file that the series breaks is blamed on it when its kernel is built.
        with suppress(BuildFailed):
            needed = options_to_compile(kernels.builder, trees.patched, config, new)
    if on_base or needed:
        events.note(f"For the KUnit suites, the config gets {listed(on_base | needed)}.")
    # The base keeps a suite that the series drops, so that the loss shows.
    return _asking_for(
        host, {name: on_base[name] for name in on_base if name not in needed}, needed
    )


def _asking_for(host: HostSetup, wanted_options: Config, required: Config) -> HostSetup:
    request = host.request
    profile, required = {**request.profile, **wanted_options}, {**required, **request.required}
    wished = {
        **request.wished,
        **{name: value for name, value in wanted_options.items() if value != "n"},
    }
    return replace(
        host, request=replace(request, profile=profile, required=required, wished=wished)
    )


def _files(store: GitStore, source: Source, *paths: str) -> list[str]:
    return store.git("ls-tree", "-r", "-z", "--name-only", source.tree, *paths).split("\0")[:-1]
