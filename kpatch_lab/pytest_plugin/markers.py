"""What the markers on a check mean."""

import re

import pytest

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.build.userspace.tools import known_tools
from kpatch_lab.core.arch import load_arch
from kpatch_lab.core.data import validated
from kpatch_lab.core.errors import InputError
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.guest.qemu.accelerator import Accelerator, host_cpu_flags
from kpatch_lab.verdict.observation import Evidence

_C_FILE = re.compile(r"(\w[\w.+-]*/)*[\w.+-]+\.[ch]")
_FEATURE = re.compile(r"kvm|CONFIG_\w+|host-cpu:\w+")


def verify_markers(item: pytest.Item) -> None:
    """Refuse a marker that would otherwise be ignored, or would always skip."""
    settings_for(item, GuestSettings())
    evidence_of(item)
    entries_of(item)
    for name in tools_of(item):
        if name not in known_tools():
            known = ", ".join(known_tools())
            raise InputError(f"{item.nodeid}: tools({name!r}) is unknown; the lab builds {known}.")
    for feature in _arguments(item, "needs"):
        if not _FEATURE.fullmatch(feature):
            raise InputError(
                f"{item.nodeid}: needs({feature!r}) is unknown; "
                "there are kvm, CONFIG_NAME and host-cpu:FLAG."
            )


def make_strict(item: pytest.Item) -> None:
    """pytest only warns of a check that returns its result, or never awaits a coroutine."""
    item.add_marker(pytest.mark.filterwarnings("error::pytest.PytestReturnNotNoneWarning"))
    item.add_marker(pytest.mark.filterwarnings("error:coroutine .* was never awaited"))


def needed_options(item: pytest.Item) -> tuple[str, ...]:
    return tuple(name for name in _arguments(item, "needs") if name.startswith("CONFIG_"))


def tools_of(item: pytest.Item) -> tuple[str, ...]:
    return tuple(_arguments(item, "tools"))


def entries_of(item: pytest.Item) -> tuple[tuple[str, str], ...]:
    entries = []
    for marker in item.iter_markers("enters"):
        match marker.args:
            case (str(function), str(file)) if not marker.kwargs and _C_FILE.fullmatch(file):
                entries.append((function.removesuffix("()"), file))
            case _:
                raise InputError(
                    f"{item.nodeid}: enters() takes a function and its file, as in "
                    'enters("vfs_read", "fs/read_write.c").'
                )
    return tuple(entries)


def applies_to(item: pytest.Item, arch: str) -> bool:
    names = [load_arch(name).name for name in _arguments(item, "arch")]
    return not names or arch in names


def settings_for(item: pytest.Item, settings: GuestSettings) -> GuestSettings:
    for marker in reversed(list(item.iter_markers("guest"))):
        where = f"{item.nodeid}: the guest marker"
        if marker.args:
            raise InputError(f"{where} takes keywords only.")
        stated = validated(GuestSettings, marker.kwargs, where)
        settings = settings.overridden_by(stated.with_files_in(item.path.parent))
    return settings


def evidence_of(item: pytest.Item) -> Evidence:
    kinds = set(_arguments(item, "evidence"))
    if not kinds <= set(Evidence):
        raise InputError(f'{item.nodeid}: evidence is "real" or "modelled".')
    return Evidence.MODELLED if Evidence.MODELLED in kinds else Evidence.REAL


def unmet_need(item: pytest.Item, kernel: Kernel, accelerator: Accelerator) -> str | None:
    """Why the check has to be skipped, if it has to."""
    for marker in item.iter_markers("needs"):
        for feature in marker.args:
            if lack := _lack(feature, kernel, accelerator):
                reason = marker.kwargs.get("reason")
                return f"needs {feature}, but {lack}" + (f": {reason}" if reason else "")
    return None


def _lack(feature: str, kernel: Kernel, accelerator: Accelerator) -> str:
    if feature == "kvm":
        return accelerator.why_no_kvm
    if feature.startswith("CONFIG_"):
        if not kernel.config:
            return "this kernel's config is unknown"
        off = kernel.config.get(feature.removeprefix("CONFIG_"), "n") == "n"
        return "this kernel is built without it" if off else ""
    return "" if feature.partition(":")[2] in host_cpu_flags() else "this host's CPU lacks it"


def _arguments(item: pytest.Item, name: str) -> list[str]:
    return [str(argument) for marker in item.iter_markers(name) for argument in marker.args]
