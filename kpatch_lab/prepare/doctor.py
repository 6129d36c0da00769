"""What this host has, what it lacks, and how to get it."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from kpatch_lab.build.toolchain import HOST_TOOLS, LLVM_TOOLS, compiler_packages, find_toolchain
from kpatch_lab.core import process
from kpatch_lab.core.arch import Arch
from kpatch_lab.core.cache import Cache
from kpatch_lab.core.confined import is_confining
from kpatch_lab.core.errors import KpatchLabError, LabError
from kpatch_lab.core.scratch import scratch_directory
from kpatch_lab.guest.qemu.accelerator import choose_accelerator
from kpatch_lab.guest.qemu.command import find_qemu
from kpatch_lab.prepare.trust import require_sandbox

_ROOM_FOR_A_FIRST_RUN = 4 << 30
_FOR_KERNEL_ORG = {"gpg": "gpg", "xz": "xz-utils"}
_FOR_KERNELS_FROM_ELSEWHERE = {"dpkg-deb": "dpkg", "lz4": "lz4", "zstd": "zstd", "pahole": "pahole"}


@dataclass(frozen=True)
class Diagnosis:
    subject: str
    present: bool
    required: bool
    text: str


def diagnose(architectures: Sequence[Arch]) -> Iterator[Diagnosis]:
    for program, package in {"git": "git", **HOST_TOOLS}.items():
        yield _try(program, partial(process.require, program, package))
    yield _try("libelf", partial(_links, ["gcc"], "libelf.h", "-lelf", "libelf-dev"))
    yield _try(
        "OpenSSL", partial(_links, ["gcc"], "openssl/bio.h", "-lcrypto", "libssl-dev"), False
    )
    yield _try("ccache", partial(process.require, "ccache", "ccache"), False)
    yield _try("bubblewrap", require_sandbox, is_confining())
    for program, package in _FOR_KERNEL_ORG.items():
        yield _try(program, partial(process.require, program, package), False)
    yield _try("sparse", partial(process.require, "sparse", "sparse"), False)
    yield _try("sqfstar", partial(process.require, "sqfstar", "squashfs-tools"), False)
    for program, package in (LLVM_TOOLS | _FOR_KERNELS_FROM_ELSEWHERE).items():
        yield _try(program, partial(process.require, program, package), False)
    for arch in architectures:
        yield _try(f"{arch.name} compiler", partial(_compiler, arch))
        yield _try(f"{arch.name} QEMU", partial(_qemu_version, arch))
        accelerator = choose_accelerator(arch)
        yield Diagnosis(f"{arch.name} KVM", accelerator.name == "kvm", False, str(accelerator))
    yield _try("cache", _cache)


def _try(subject: str, probe: Callable[[], str], required: bool = True) -> Diagnosis:
    try:
        return Diagnosis(subject, True, required, probe())
    except KpatchLabError as error:
        return Diagnosis(subject, False, required, str(error))


def _links(compiler: list[str], header: str, flag: str, package: str) -> str:
    with scratch_directory() as directory:
        (directory / "probe.c").write_text(f"#include <{header}>\nint main(void) {{ return 0; }}\n")
        if process.run([*compiler, "probe.c", flag], cwd=directory).returncode:
            raise LabError(
                f"{compiler[0]} cannot build with <{header}> and {flag}. "
                f"On Debian or Ubuntu: sudo apt-get install {package}"
            )
    return f"<{header}> and {flag} work"


def _compiler(arch: Arch) -> str:
    toolchain = find_toolchain(arch)
    _links(toolchain.compiler, "stdio.h", "-static", compiler_packages(arch))
    return toolchain.description


def _qemu_version(arch: Arch) -> str:
    return find_qemu(arch).version


def _cache() -> str:
    root = Cache.open().root
    free = shutil.disk_usage(root).free
    text = f"{root}, {free >> 30} GiB free"
    if free < _ROOM_FOR_A_FIRST_RUN:
        raise LabError(f"{text}; a first run takes {_ROOM_FOR_A_FIRST_RUN >> 30} GiB.")
    return text
