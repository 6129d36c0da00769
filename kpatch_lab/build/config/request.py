"""What is asked of a kernel's configuration."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from kpatch_lab.build.config.base import WERROR, BaseConfig, read_base_config
from kpatch_lab.build.config.text import Config as Config
from kpatch_lab.build.config.text import format_options as format_options
from kpatch_lab.build.config.text import parse_options as parse_options
from kpatch_lab.core.arch import Arch
from kpatch_lab.core.data import VMIMAGES, read_text
from kpatch_lab.core.errors import InputError

SMALL, STANDARD = "small", "standard"
AGENT_NEEDS = ("BINFMT_ELF", "BLK_DEV_INITRD", "DEVTMPFS", "PROC_FS", "SYSFS", "VIRTIO_CONSOLE")
_ALWAYS_ON = {
    **dict.fromkeys(("BUG", "PRINTK", "KALLSYMS"), "without it kernel warnings go unseen"),
    **dict.fromkeys(AGENT_NEEDS, "the guest's agent needs it"),
}


@dataclass(frozen=True)
class ConfigRequest:
    """`profile` is the starting point, on top of `whole` if there is one.

    Every option in `required` has to survive, and those in `wished` do where they can. Both get
    their dependencies.
    """

    profile: Config
    required: Config = field(default_factory=dict)
    whole: BaseConfig | None = None
    detectors: frozenset[str] = frozenset()  # of the profile's options
    wished: Config = field(default_factory=dict)
    standard: bool = False  # whether the profile has the standard config's options

    @property
    def flavour(self) -> str:
        """Kernels of different flavours share no object, so each has its own workspace."""
        return "-standard" * self.standard + "-detectors" * bool(self.detectors)

    @property
    def yielding(self) -> frozenset[str]:
        """The detectors that may be given up."""
        return self.detectors.difference(self.required)

    @property
    def asks_for_more(self) -> bool:
        return bool(self.wished) or self.required.keys() != _ALWAYS_ON.keys()

    @property
    def start(self) -> Config | None:
        """The config to carry over to a tree. Without one, all but the profile is off."""
        return on_top(self.whole.usable, self.profile) if self.whole else None

    def as_standard(self, arch: Arch) -> "ConfigRequest":
        text = _defconfig(STANDARD) + arch.standard_config
        profile = {**parse_options(text, "the standard config"), **self.profile}
        return replace(self, profile=profile, standard=True)

    def as_given(self, arch: Arch) -> "ConfigRequest":
        """Of a standard one: without what guests and tests have added."""
        own = parse_options(_defconfig(SMALL) + _defconfig(STANDARD) + arch.config, "the profile")
        own |= parse_options(arch.standard_config, "the profile")
        added = self.profile.keys() - own.keys() - self.detectors

        def without(options: Config) -> Config:
            return {name: value for name, value in options.items() if name not in added}

        profile, required = map(without, (self.profile, self.required))
        return replace(self, profile=profile, required=required, wished={})

    def without_werror(self) -> "ConfigRequest":
        """A warning is then judged against the base's, and does not stop the build."""
        off = {
            name: "n"
            for name, value in {**self.profile, **self.required}.items()
            if WERROR.fullmatch(name) and value == "y"
        }
        return replace(self, required={**self.required, **off})

    def fixed_in(self, config: Config) -> set[str]:
        """What the user has set, and what `config` has of the profile."""
        kept = (name for name, value in self.profile.items() if config.get(name, "n") == value)
        return {*kept, *self.required}

    def dropped_from(self, config: Config) -> dict[str, str]:
        """The required options to which `config` gives another value."""
        return {
            name: value
            for name, value in self.required.items()
            if not _same(value, config.get(name, "n"))
        }


def config_request(
    arch: Arch, fragments: Sequence[str], whole: Path | None = None, detectors: str = ""
) -> ConfigRequest:
    """The lab's profile with `detectors`, or the .config `whole`, plus `fragments`.

    Each of those is a file or one option. The last mention wins.
    """
    required = dict.fromkeys(_ALWAYS_ON, "y")
    for fragment in fragments:
        if Path(fragment).is_file() or not re.match(r"(# )?CONFIG_|\w+=", fragment):
            required |= parse_options(read_text(Path(fragment)), fragment)
        else:
            required |= parse_options(fragment, "config option")
    for name, reason in _ALWAYS_ON.items():
        if required[name] != "y":
            raise InputError(f"CONFIG_{name} must stay y: {reason}.")
    if whole:
        base = read_base_config(whole, arch, dict.fromkeys(_ALWAYS_ON, "y"))
        return ConfigRequest(base.needed, required, base)
    text = _defconfig(SMALL) + arch.config + detectors
    names = frozenset(parse_options(detectors, "the profile"))
    return ConfigRequest(parse_options(text, "the profile"), required, detectors=names)


def _defconfig(name: str) -> str:
    return read_text(VMIMAGES / "defconfigs" / f"{name}.config")


def on_top(config: Config, options: Config) -> dict[str, str]:
    """kconfig takes the last mention of a choice, so `options` go to the end."""
    return {name: value for name, value in config.items() if name not in options} | dict(options)


def _same(wanted: str, found: str) -> bool:
    hexadecimal = wanted.lower().startswith("0x")
    return wanted.lower() == found.lower() if hexadecimal else wanted == found
