"""Tries the derived config, extends it where it does not link, and else takes the plain one."""

import re
from collections.abc import Callable, Collection
from pathlib import Path

from kpatch_lab.build.config.request import Config, format_options
from kpatch_lab.build.failure import BuildFailed
from kpatch_lab.core import events
from kpatch_lab.prepare.kernels import BaseDoesNotWork, Kernels, listed

# As GNU ld, LLD and modpost say it.
_UNDEFINED = re.compile(
    r"(?:undefined reference to [`']|undefined symbol: |modpost: \"(?=\w+\" \S+ undefined))(\w+)",
    re.A,
)
_MOST_ATTEMPTS = 3
_MOST_SYMBOLS = 20
_LINES_OF_THE_REASON = 8


def first_that_works(
    plain: Kernels, derive: Callable[[Collection[str]], Kernels], test: Callable[[Kernels], object]
) -> Kernels:
    """`derive` is given the symbols that a link lacked, and `test` raises BaseDoesNotWork."""
    undefined: list[str] = []
    first = derived = derive(undefined)
    if not derived.wanted_options:
        return plain
    for attempts_left in reversed(range(_MOST_ATTEMPTS)):
        announce(derived, {})
        if not (missing := _known_to_be_undefined(derived)):
            try:
                if derived.base_config != plain.base_config:
                    test(derived)
                return derived
            except BaseDoesNotWork as error:
                missing = _remember_undefined(derived, error)
                why = "\n".join(str(error).splitlines()[:_LINES_OF_THE_REASON])
        if not missing:
            break
        why = f"The base does not link: nothing defines {', '.join(missing)}."
        undefined += missing
        extended = derive(undefined) if attempts_left else derived
        if extended.wanted_options in ({}, derived.wanted_options):
            break
        events.note(f"The derived config falls short, so it is extended. {why}")
        derived = extended
    events.note(
        f"The derived config does not work on {plain.arch}, so the kernels that boot have the "
        f"plain one, and the code that only the derived one has never runs. {why}"
    )
    plain.given_up = first
    return plain


def announce(kernels: Kernels, as_built: Config) -> None:
    """Left out are the options that were off before, and are only kept so."""
    before = kernels.with_options({}).base_config
    news = {
        name: as_built.get(name, value)
        for name, value in kernels.wanted_options.items()
        if value != "n" or name in before
    }
    events.note(
        f"To compile the changed code, both kernels ({kernels.arch}) get {listed(news)}. "
        "--no-derive turns this off."
    )
    if lost := sorted(
        f"CONFIG_{name}"
        for name in kernels.builder.request.detectors
        if kernels.base_config.get(name, "n") != before.get(name, "n")
    ):
        events.note(
            f"So they do without the detectors {', '.join(lost)}, which cannot go with that code."
        )


def _known_to_be_undefined(kernels: Kernels) -> list[str]:
    config = format_options(kernels.base_config)
    directory = kernels.builder.find("undefined", kernels.trees.base, config)
    return (directory / "symbols").read_text().split() if directory else []


def _remember_undefined(kernels: Kernels, error: BaseDoesNotWork) -> list[str]:
    """Other failures are tried again in each run, since the host may be their cause."""
    log = error.__cause__.log if isinstance(error.__cause__, BuildFailed) else ""
    symbols = list(dict.fromkeys(_UNDEFINED.findall(log)))[:_MOST_SYMBOLS]

    def fill(directory: Path) -> None:
        (directory / "symbols").write_text("\n".join(symbols))

    if symbols:
        config = format_options(kernels.base_config)
        kernels.builder.entry("undefined", kernels.trees.base, [config], fill)
    return symbols
