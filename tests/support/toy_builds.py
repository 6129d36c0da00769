"""Builds of the toy kernel, whose vmlinux is a program that prints what it was built from."""

import platform
import re
import shutil
import subprocess
from pathlib import Path

from kpatch_lab.build.config.request import config_request
from kpatch_lab.build.toolchain import find_toolchain
from kpatch_lab.core.arch import load_arch
from kpatch_lab.core.cache import Cache
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.guest.launcher import Launcher
from kpatch_lab.prepare.host_setup import HostSetup
from kpatch_lab.prepare.kernels import Kernels
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.prepare.trees import prepare_trees
from kpatch_lab.series.model import Series
from kpatch_lab.series.reader import read_series

ARCH = load_arch("x86_64").model_copy(update={"host_machines": (platform.machine(),)})


EVERY_OBJECT = {"kernel/main.o", "kernel/answer.o", "kernel/speed.o"}


def kernels(repo, *config, base="v6.12", sandboxed=False):
    """The kernels of the commits that `repo` has on top of `base`."""
    cache = Cache.open()
    files = [name for name in repo.patch_files(since=base) if name]
    series = read_series(files) if files else Series("none")
    trees = prepare_trees(cache, series, Plan(base=base, tree=repo.path))
    return Kernels(toy_host(config_request(ARCH, config), sandboxed), trees)


def toy_host(request, sandboxed=False, arch=ARCH):
    """It has no QEMU."""
    toolchain = find_toolchain(arch)
    launcher = Launcher(Cache.open(), toolchain, None)
    return HostSetup(arch, toolchain, launcher, request, GuestSettings(), sandboxed)


def says(kernel):
    program = Path(shutil.copy(kernel.vmlinux, "vmlinux")).absolute()
    program.chmod(0o755)
    return subprocess.check_output([program], text=True)


def compiled(kernel):
    return set(re.findall(r"^  CC +(\S+)", kernel.build_log.read_text(), re.M))


def change_answer(repo):
    repo.commit("Raise the answer", {"include/answer.h": "#define ANSWER 43\n"})


def append(repo, name, text, subject="Add"):
    repo.commit(subject, {name: (repo.path / name).read_text() + text})


def with_script(repo, script):
    """The series' Kbuild runs `script` in the object directory, and its output goes to the log."""
    kbuild = (repo.path / "Kbuild").read_text() + "$(info $(shell sh ../script 2>&1))\n"
    repo.commit("Run a script", {"Kbuild": kbuild, "script": script})
