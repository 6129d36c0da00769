"""The guests that suites need, each as settings to go on top of the user's."""

import platform
import re
import shutil
from functools import lru_cache

from kpatch_lab.build.userspace.selftests import SELFTESTS, USES_NET_LIBRARY
from kpatch_lab.core import events
from kpatch_lab.core.data import Model, read_toml
from kpatch_lab.core.settings import SAME_ADDRESSES, GuestSettings
from kpatch_lab.guest.image.recipe import read_recipe
from kpatch_lab.prepare.config.in_tree_config import InTreeChoice
from kpatch_lab.prepare.host_setup import HostSetup
from kpatch_lab.prepare.trees import Trees
from kpatch_lab.source.c.files import grep
from kpatch_lab.source.store import GitStore, Source
from kpatch_lab.suites.outside.adapter import SUITES

_SELFTEST_MEMORY = 768  # MiB
_NO_SCRIPTS = ("*.[chS]", "*.rst", "*.txt", "*.mk", "*Makefile", "*README*", "*config*", "*/.*")
_ONLY_THE_SHAPE = "{} sets up its own disks, and takes only the bus and the size from yours."


class _SelftestTools(Model):
    commands: dict[str, str]
    release: str
    release_number: int
    commands_of_release: dict[str, str]


def guests_of_suites(host: HostSetup, trees: Trees, choice: InTreeChoice) -> list[GuestSettings]:
    guests = [selftest_guest(host.settings, trees, target) for target in choice.targets]
    for suite in choice.outside:
        suite.refuse_other_architecture(host.arch)
        if any(disk.format or disk.image for disk in host.settings.disks[:1]):
            events.note(_ONLY_THE_SHAPE.format(suite.name))
        kinds = dict.fromkeys(test.kind for test in suite.tests)
        guests += (suite.guest_for(kind, host.settings) for kind in kinds)
    return guests


def selftest_guest(user: GuestSettings, trees: Trees, target: str) -> GuestSettings:
    """With bash and the tools that the target's scripts name, on either side.

    Whoever chose busybox or the host's files keeps that, as does a host without apt.
    """
    is_chosen = "image" in user.model_fields_set and not read_recipe(user.image).debian
    if is_chosen or not shutil.which("apt-get"):
        return GuestSettings()
    directories = [target, *["net/lib/py"] * bool(USES_NET_LIBRARY.match(target))]
    words = {
        word
        for source in (trees.base, trees.patched)
        for directory in directories
        for word in _words(trees.store, source, directory)
    }
    tools = read_toml(SUITES / "kselftest.toml", _SelftestTools)
    is_behind = "image" not in user.model_fields_set and _debian_number() < tools.release_number
    image = f"debian:{tools.release}" if is_behind else user.image
    chosen = image.partition(":")[2]
    has_release = chosen == tools.release if chosen else _debian_number() == tools.release_number
    commands = tools.commands | (tools.commands_of_release if has_release else {})
    if packages := tuple(sorted({commands[word] for word in words & commands.keys()})):
        memory = max(user.memory, _SELFTEST_MEMORY)
        cmdline = SAME_ADDRESSES if USES_NET_LIBRARY.match(target) else ""
        return GuestSettings(image=image, packages=packages, memory=memory, cmdline=cmdline)
    has_bash = read_recipe(user.image).debian or user.packages
    return GuestSettings(image="debian") if "bash" in words and not has_bash else GuestSettings()


def _debian_number() -> float:
    """The host's release. Infinite for testing and unstable, and for other distributions."""
    host = platform.freedesktop_os_release()
    return float(host.get("VERSION_ID", "inf") if host["ID"] == "debian" else "inf")


@lru_cache(maxsize=8)
def _words(store: GitStore, source: Source, target: str) -> frozenset[str]:
    """Those of its scripts that may be commands, and their interpreters."""
    top = f"{SELFTESTS}/{target}"
    paths = [f":(glob){top}/*", *(f":!{top}/{pattern}" for pattern in _NO_SCRIPTS)]
    text = grep(store, source, ["-h", "-I", "-v", "-E", r"^\s*(#([^!]|$)|$)"], paths)
    interpreters = re.findall(
        r"^#!.*[/ ]([a-z][\w.]*)", re.sub(r" +-\w+$", "", text, flags=re.M), re.M
    )
    commands = re.findall(r"(?<![^\s\"'(`=|;])[a-z][\w.]*(?![^\s\"')`;])", text)
    return frozenset({*interpreters, *commands})
