"""Somebody else's complete .config: what the lab adds to it, takes out of it, and makes of it."""

import gzip
import re
import shutil
import zlib
from dataclasses import dataclass
from pathlib import Path

from kpatch_lab.build.config.text import Config, parse_options
from kpatch_lab.core.arch import Arch, arch_names, load_arch
from kpatch_lab.core.data import VMIMAGES, Model, read_bytes, read_text, read_toml
from kpatch_lab.core.errors import InputError

WERROR = re.compile(r"(\w+_)?(?<!DISABLE_)WERROR")
_DEBUG_FORMATS = ("DEBUG_INFO_DWARF_TOOLCHAIN_DEFAULT", "DEBUG_INFO_DWARF4", "DEBUG_INFO_DWARF5")


class _Rules(Model):
    needed: str
    neutralised: dict[str, str]  # reason, and options


@dataclass(frozen=True)
class OptionChange:
    name: str
    before: str
    after: str
    reason: str


@dataclass(frozen=True)
class BaseConfig:
    path: Path
    options: Config  # as in the file
    needed: Config
    neutralised: dict[str, tuple[str, str]]  # value, and reason

    @property
    def usable(self) -> dict[str, str]:
        return {**self.options, **{name: value for name, (value, _) in self.neutralised.items()}}

    def changes(self, resolved: Config, asked: Config) -> dict[str, list[OptionChange]]:
        """Every difference between the file and `resolved`, under who made it."""
        groups: dict[str, list[OptionChange]] = {
            kind: [] for kind in ("added", "neutralised", "asked for", "dropped", "followed")
        }
        for name in sorted({*self.options, *resolved}):
            before, after = self.options.get(name, "n"), resolved.get(name, "n")
            if before == after:
                continue
            if self.needed.get(name) == after:
                kind, reason = "added", "the lab needs it"
            elif asked.get(name) == after:
                kind, reason = "asked for", "by an option, the series or the image"
            elif name in self.neutralised:
                kind, reason = "neutralised", self.neutralised[name][1]
            elif after == "n":
                kind, reason = "dropped", "unavailable with this tree, toolchain and config"
            else:
                kind, reason = "followed", "from a default, the toolchain or another option"
            groups[kind].append(OptionChange(name, before, after, reason))
        return groups


def read_config(path: Path) -> Config:
    options = parse_options(_text_of(path), str(path))
    if not options:
        raise InputError(f"{path} sets no option, so it is no kernel config.")
    return options


def architectures_of_config(options: Config) -> list[str]:
    return [
        arch.name
        for arch in map(load_arch, arch_names())
        if options.get(arch.option) == "y" and not _foreign_option(options, arch)
    ]


def _foreign_option(options: Config, arch: Arch) -> str | None:
    return next((name for name in arch.foreign_options if options.get(name) == "y"), None)


def read_base_config(path: Path, arch: Arch, always_on: Config) -> BaseConfig:
    options = read_config(path)
    _require_architecture(path, options, arch)
    rules = read_toml(VMIMAGES / "base-config.toml", _Rules)
    needed = parse_options(rules.needed + arch.config, "the lab's needs") | dict(always_on)
    if not any(options.get(name) == "y" for name in _DEBUG_FORMATS):
        needed |= {"DEBUG_INFO_NONE": "n", "DEBUG_INFO_DWARF5": "y"}

    harmless = {
        name: (value, reason)
        for reason, text in rules.neutralised.items()
        for name, value in parse_options(text, reason).items()
    }
    for name in filter(WERROR.fullmatch, options):
        harmless[name] = ("n", "another compiler warns of other things")
    if not shutil.which("pahole"):
        harmless["DEBUG_INFO_BTF"] = ("n", "pahole is not installed")
    neutralised = {name: to for name, to in harmless.items() if options.get(name, to[0]) != to[0]}
    return BaseConfig(path, options, needed, neutralised)


def format_changes(groups: dict[str, list[OptionChange]]) -> str:
    return "".join(
        f"{kind}: CONFIG_{change.name} {change.before} -> {change.after} ({change.reason})\n"
        for kind, changes in groups.items()
        for change in changes
    )


def _text_of(path: Path) -> str:
    data = read_bytes(path)
    if not data.startswith(b"\x1f\x8b"):
        return read_text(path)
    try:
        return gzip.decompress(data).decode()
    except (OSError, EOFError, zlib.error, UnicodeDecodeError) as error:
        raise InputError(f"{path} does not unpack to a kernel config: {error}") from error


def _require_architecture(path: Path, options: Config, arch: Arch) -> None:
    """kconfig would quietly make something of it. A defconfig does not say what it is for."""
    is_resolved = any(name.startswith("HAVE_") for name in options)
    fitting = architectures_of_config(options)
    if arch.name in fitting:
        return
    if fitting:
        raise InputError(f"{path} is for {fitting[0]}, not {arch.name}. Add --arch {fitting[0]}.")
    if foreign := _foreign_option(options, arch):
        raise InputError(f"{path} is not for {arch.name}: it has CONFIG_{foreign}=y.")
    if is_resolved:
        raise InputError(f"{path} is not for {arch.name}: it lacks CONFIG_{arch.option}=y.")
