"""What is asked of a kernel's configuration, and reading .config files."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kpatch_lab.core.arch import Arch
from kpatch_lab.core.data import VMIMAGES, read_text
from kpatch_lab.core.errors import InputError

Options = Mapping[str, str]  # name without CONFIG_, and value; "n" for an option that is off

_SET = re.compile(r'CONFIG_(\w+)\s*=\s*("(?:[^"\\]|\\.)*"|[\w-]+)\s*(?:#.*)?')
_UNSET = re.compile(r"#\s*CONFIG_(\w+)\s+is\s+not\s+set\s*(?:#.*)?")
_ALWAYS_ON = {
    **dict.fromkeys(("BUG", "PRINTK", "KALLSYMS"), "without it kernel warnings go unseen"),
    **dict.fromkeys(
        ("BINFMT_ELF", "BLK_DEV_INITRD", "DEVTMPFS", "PROC_FS", "SYSFS", "VIRTIO_CONSOLE"),
        "the guest's agent needs it",
    ),
}


@dataclass(frozen=True)
class ConfigRequest:
    """`profile` is the starting point. Every option in `required` has to survive."""

    profile: Options
    required: Options = field(default_factory=dict)

    def without_werror(self) -> "ConfigRequest":
        """A warning is then judged against the base's, and does not stop the build."""
        off = {
            name: "n"
            for name, value in {**self.profile, **self.required}.items()
            if re.fullmatch(r"(\w+_)?(?<!DISABLE_)WERROR", name) and value == "y"
        }
        return ConfigRequest(self.profile, {**self.required, **off})

    def dropped_from(self, config: Options) -> dict[str, str]:
        """The required options to which `config` gives another value."""
        return {
            name: value
            for name, value in self.required.items()
            if not _same(value, config.get(name, "n"))
        }


def config_request(
    arch: Arch, fragments: Sequence[str], whole: Path | None = None
) -> ConfigRequest:
    """The lab's profile plus `fragments`, each a file or one option. The last mention wins."""
    profile = parse_options(read_text(VMIMAGES / "profile.config") + arch.config, "the profile")
    required = dict.fromkeys(_ALWAYS_ON, "y")
    for fragment in fragments:
        if Path(fragment).is_file() or not re.match(r"(# )?CONFIG_|\w+=", fragment):
            required |= parse_options(read_text(Path(fragment)), fragment)
        else:
            required |= parse_options(fragment, "config option")
    for name, reason in _ALWAYS_ON.items():
        if required[name] != "y":
            raise InputError(f"CONFIG_{name} must stay y: {reason}.")
    return ConfigRequest(profile, required)


def parse_options(text: str, where: str) -> dict[str, str]:
    options = {}
    for number, raw in enumerate(text.splitlines(), 1):
        line = raw.strip()
        if assigned := _SET.fullmatch(line):
            options[assigned[1]] = assigned[2]
        elif unset := _UNSET.fullmatch(line):
            options[unset[1]] = "n"
        elif line and not line.startswith("#"):
            raise InputError(f"{where}, line {number}: expected CONFIG_NAME=value, not {line!r}.")
    return options


def format_options(options: Options) -> str:
    return "".join(
        f"# CONFIG_{name} is not set\n" if value == "n" else f"CONFIG_{name}={value}\n"
        for name, value in options.items()
    )


def _same(wanted: str, found: str) -> bool:
    hexadecimal = wanted.lower().startswith("0x")
    return wanted.lower() == found.lower() if hexadecimal else wanted == found
