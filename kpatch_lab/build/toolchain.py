"""The compiler for an architecture, and what identifies it."""

import os
from dataclasses import dataclass

from kpatch_lab.core import process
from kpatch_lab.core.arch import Arch

# Program and Debian package.
HOST_TOOLS = {"make": "make", "gcc": "gcc", "flex": "flex", "bison": "bison", "bc": "bc"}


@dataclass(frozen=True)
class Toolchain:
    arch: Arch
    prefix: str
    description: str

    @property
    def compiler(self) -> list[str]:
        return [f"{self.prefix}gcc"]

    @property
    def objcopy(self) -> str:
        return f"{self.prefix}objcopy"

    @property
    def ar(self) -> str:
        return f"{self.prefix}ar"

    def make_variables(self, launcher: list[str]) -> list[str]:
        """What selects this toolchain in kbuild, with `launcher` (ccache) before the compiler."""
        return [
            f"ARCH={self.arch.kernel_arch}",
            f"CROSS_COMPILE={self.prefix}",
            "CC=" + " ".join([*launcher, *self.compiler]),
        ]


def compiler_packages(arch: Arch) -> str:
    if arch.is_native:
        return "gcc libc6-dev"
    return f"gcc-{arch.triplet.replace('_', '-')} libc6-dev-{arch.debian_arch}-cross"


def find_toolchain(arch: Arch) -> Toolchain:
    prefix = "" if arch.is_native else f"{arch.triplet}-"
    versions = []
    for tool in (f"{prefix}gcc", f"{prefix}ld"):
        process.require(tool, compiler_packages(arch))
        said = process.output([tool, "--version"], env=tool_environment())
        versions.append(said.partition("\n")[0])
    return Toolchain(arch, prefix, "; ".join(versions))


def tool_environment() -> dict[str, str]:
    """Only what tools need. An inherited KCFLAGS or CPATH would change a build behind its key."""
    kept = ("PATH", "HOME", "TMPDIR", "LD_LIBRARY_PATH", "PKG_CONFIG_PATH")
    env = {name: os.environ[name] for name in kept if name in os.environ}
    return env | {"LC_ALL": "C"}
