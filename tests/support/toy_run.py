"""As much of `run` as the toy kernel allows: prints what its base and its patched kernel say."""

import sys
from pathlib import Path

from kpatch_lab.build.config.request import config_request
from kpatch_lab.build.toolchain import find_toolchain
from kpatch_lab.cli.ending import exit_statuses, tidying_the_cache
from kpatch_lab.cli.progress import showing_progress
from kpatch_lab.core import process
from kpatch_lab.core.arch import load_arch
from kpatch_lab.core.cache import Cache
from kpatch_lab.core.scratch import scratch_directory
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.guest.launcher import Launcher
from kpatch_lab.prepare.host_setup import HostSetup
from kpatch_lab.prepare.inputs import series_to_judge
from kpatch_lab.prepare.kernels import Kernels
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.prepare.trees import prepare_trees

with showing_progress(), tidying_the_cache(), exit_statuses(), scratch_directory() as scratch:
    given, arch = Path(sys.argv[1]), load_arch("x86_64")
    plan = Plan(base="6.12", names=(str(given),))
    plan = Plan(base="v6.12", tree=given) if given.is_dir() else plan
    series = series_to_judge(plan)
    toolchain = find_toolchain(arch)
    launcher = Launcher(Cache.open(), toolchain, None)
    host = HostSetup(arch, toolchain, launcher, config_request(arch, ()), GuestSettings(), False)
    kernels = Kernels(host, prepare_trees(Cache.open(), series, plan))
    for kernel in (kernels.base, kernels.patched):
        (scratch / "vmlinux").write_bytes(kernel.vmlinux.read_bytes())
        (scratch / "vmlinux").chmod(0o755)
        print(process.output([scratch / "vmlinux"]))
