"""What a stored verdict depends on in the lab and its host. A version alone does not tell."""

import os
import sys
from collections.abc import Sequence
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

import kpatch_lab
from kpatch_lab.build.extra_warnings import sparse_version
from kpatch_lab.build.toolchain import find_toolchain
from kpatch_lab.core.arch import Arch
from kpatch_lab.core.cache import digest, file_sha256
from kpatch_lab.core.data import VMIMAGES
from kpatch_lab.exercise.catalogue import exercise_files
from kpatch_lab.guest.qemu.command import find_qemu
from kpatch_lab.prepare.user_files import files_below

_VARIABLES = ("PYTHONPATH", "KPATCH_LAB_BUSYBOX", "KPATCH_LAB_NO_KVM")


def host_fingerprint(architectures: Sequence[Arch], llvm: bool, gated: bool) -> str:
    """Of the lab, and of the programs that build and boot kernels here."""
    tools = [sparse_version()] if gated else []
    for arch in architectures:
        qemu = find_qemu(arch)
        tools += [find_toolchain(arch, llvm).description, qemu.version, qemu.accelerator.name]
    return digest(lab_fingerprint(), *tools)


@cache
def lab_fingerprint() -> str:
    """Of its code and data, Python, the installed packages and the variables that steer it."""
    files = [*files_below(Path(kpatch_lab.__path__[0])), *files_below(VMIMAGES), *exercise_files()]
    if os.path.isfile(busybox := os.environ.get("KPATCH_LAB_BUSYBOX", "")):
        files.append(Path(busybox))
    return digest(
        sys.version,
        *(f"{path} {file_sha256(path)}" for path in files),
        *sorted(f"{package.name} {package.version}" for package in distributions()),
        *(os.environ.get(name, "") for name in _VARIABLES),
    )
