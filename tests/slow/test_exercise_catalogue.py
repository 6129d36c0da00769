"""Each shipped exercise comes to its end on a sound kernel: Debian's, which has most drivers."""

import pytest

from kpatch_lab.build.toolchain import find_toolchain
from kpatch_lab.build.userspace.programs import compile_program
from kpatch_lab.core.arch import arch_names, load_arch
from kpatch_lab.core.cache import Cache
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.exercise.catalogue import (
    exercise_files,
    listed_names,
    make_exercise,
    read_catalogue,
)
from kpatch_lab.exercise.trial import compiled_programs, copy_in, guest_for
from kpatch_lab.prepare.exercises import lacks
from kpatch_lab.prepare.pipeline import choose_kernel
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.series.model import Series
from tests.support.lab import debians_kernel

CATALOGUE = read_catalogue()
NAMES = listed_names(CATALOGUE)


@pytest.fixture(scope="module")
def built():
    return choose_kernel(Series("none"), Plan(kernel=(debians_kernel("linux-image-6.12-amd64"),)))


@pytest.mark.parametrize("name", [*NAMES, "tcp:bbr", "qdisc:fq_codel", "module:dummy"])
def test_it_ends_well(built, name):
    exercise = make_exercise(CATALOGUE, name, {"FILES": "swappiness meminfo"})
    if lacking := lacks(built.host, built.kernel, exercise):
        pytest.skip(f"this kernel lacks {lacking}")
    settings = guest_for(exercise, built.host.settings)
    settings = settings.overridden_by(GuestSettings(memory=1024))  # one boot serves more of them
    with built.host.launcher.snapshot(built.kernel, settings).restore(settings.timeout) as guest:
        copy_in(guest, exercise, compiled_programs(built.host.launcher, exercise))
        done = guest.run("sh /tmp/exercise >/tmp/log 2>&1 </dev/null")

        assert done.returncode == 0, guest.get("/tmp/log").decode(errors="replace")[-1500:]
        assert not guest.settle().taint & ~guest.boot_taint


@pytest.mark.parametrize("arch", arch_names())
def test_the_shipped_programs_compile_without_a_warning(arch):
    toolchain = find_toolchain(load_arch(arch), False)
    for source in (path for path in exercise_files() if path.suffix == ".c"):
        binary = compile_program(Cache.open(), toolchain, source, ["-Werror"])
        assert binary.read_bytes().startswith(b"\x7fELF")
