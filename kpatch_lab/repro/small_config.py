"""The options that a bug's report and reproducer point to."""

import re
from collections.abc import Iterator

from kpatch_lab.build.config.request import Config, on_top
from kpatch_lab.core.data import VMIMAGES, Model, read_bytes, read_toml
from kpatch_lab.prepare.config.derive import options_for_lines
from kpatch_lab.prepare.kernels import Kernels
from kpatch_lab.repro.bug import Bug

_STRING = re.compile(r""""((?:[^"\\\n]|\\.){2,60})"|'([\w/-]{2,60})\\x00'""")
_NAMED = re.compile(r"\b(?:AF_|PF_|__NR_|SYS_|\w+\$)(\w+)|(?:-t|type|modprobe) +(\w+)|/dev/(\w+)")
_WORD = re.compile(r"(?<![\\%\w])[a-z]\w+")


class _Hints(Model):
    of_a_word: tuple[str, ...]
    patterns: dict[str, tuple[str, ...]]


def options_for_bug(bug: Bug, kernels: Kernels, reported: Config) -> dict[str, str]:
    """What to add to the config of `kernels`. The bug is known to show with `reported`."""
    source, config = kernels.trees.patched, kernels.patched_config
    text = read_bytes(bug.reproducer).decode(errors="replace")
    excerpts = "\n".join(trace.excerpt for trace in bug.traces)
    hinted = [name for name in hinted_options(text, excerpts) if reported.get(name, "n") != "n"]
    wanted = options_for_lines(kernels.builder, source, config, bug.lines, hinted)
    resolved = kernels.builder.configure(source, "the bug's options", on_top(config, wanted))
    return {name: value for name, value in wanted.items() if resolved.get(name, "n") == value}


def hinted_options(reproducer: str, report: str) -> list[str]:
    """Most of these names are no options at all."""
    hints = read_toml(VMIMAGES / "reproducer-hints.toml", _Hints)
    names = [form.format(word.upper()) for word in _words(reproducer) for form in hints.of_a_word]
    for pattern, options in hints.patterns.items():
        names += options if re.search(pattern, f"{reproducer}\n{report}") else ()
    return list(dict.fromkeys(names))


def _words(reproducer: str) -> Iterator[str]:
    for found in _STRING.findall(reproducer):
        yield from _WORD.findall("".join(found))
    yield from map("".join, _NAMED.findall(reproducer))
