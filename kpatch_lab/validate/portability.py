"""A gate compiles the changed files for 32-bit x86, where portable code most often breaks."""

from dataclasses import replace

from kpatch_lab.build.config.request import config_request
from kpatch_lab.build.toolchain import find_toolchain
from kpatch_lab.core import events
from kpatch_lab.core.arch import DEFAULT_ARCH, load_arch
from kpatch_lab.observe.facts import Yielding
from kpatch_lab.prepare.config.derive import derived_kernels
from kpatch_lab.prepare.host_setup import HostSetup
from kpatch_lab.prepare.kernels import Kernels
from kpatch_lab.source.c.changed_code import is_kernel_code
from kpatch_lab.validate.compile_only import compile_files
from kpatch_lab.validate.job import ArchJob

NARROW = "i386"


def compile_for_32_bits(job: ArchJob, host: HostSetup) -> Yielding[None]:
    """The job of the first architecture does it for all."""
    plan, trees = job.plan, job.trees
    if not plan.reviews or plan.no_32_bit:
        return
    with events.without_notes():
        arches = [own.name for own in plan.architectures(job.series)]
    if job.arch != arches[0] or NARROW in arches:
        return
    arch = load_arch(NARROW)
    own = f"arch/{arch.kernel_arch}/"
    code = sorted(filter(is_kernel_code, trees.changed.files))
    paths = [path for path in code if path.startswith(own) or not path.startswith("arch/")]
    if not paths or not trees.store.has_file(trees.parent, f"{own}Kconfig"):
        return
    # The 64-bit compiler makes 32-bit kernels too, and every host has it.
    toolchain = replace(find_toolchain(load_arch(DEFAULT_ARCH), plan.llvm), arch=arch)
    host = replace(host, arch=arch, toolchain=toolchain, request=config_request(arch, ()))
    with events.without_notes():
        kernels = derived_kernels(Kernels(host, trees))
    yield from compile_files(kernels, paths, False, job.policy)
