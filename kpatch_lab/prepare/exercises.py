"""Which exercises a run may try, and the config that they bring."""

import shutil
from collections.abc import Sequence
from dataclasses import replace

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.core.arch import Arch
from kpatch_lab.core.errors import InputError
from kpatch_lab.exercise.catalogue import Exercise, make_exercise, read_catalogue
from kpatch_lab.exercise.choice import candidates
from kpatch_lab.exercise.kunit_tests import kunit_tests
from kpatch_lab.exercise.trial import guest_for
from kpatch_lab.guest.hardware.layout import lay_out
from kpatch_lab.prepare.config.defconfig import may_be_standard
from kpatch_lab.prepare.config.in_tree_config import wishing_for
from kpatch_lab.prepare.host_setup import HostSetup
from kpatch_lab.prepare.plan import RunPlan
from kpatch_lab.prepare.trees import Trees

_USUAL_SECONDS, _FEWEST_WITH_OPTIONS = 50, 6  # for one exercise; those of the usual budget


def named_exercises(plan: RunPlan) -> list[Exercise]:
    """It also refuses a faulty file of the user's."""
    catalogue = read_catalogue() if plan.exercises else {}
    return [make_exercise(catalogue, name) for name in dict.fromkeys(plan.exercise)]


def choose_exercises(plan: RunPlan, trees: Trees, arch: Arch) -> list[Exercise]:
    if not plan.exercises:
        return []
    store, source, code = trees.store, trees.patched, trees.changed_code
    functions = {unit.name for unit in code if unit.name != unit.path}
    tests = kunit_tests(store, trees.base, source, arch.kernel_arch, trees.changed.files, functions)
    found = candidates(read_catalogue(), store, source, trees.changed, code, tests)
    by_name = {exercise.name: exercise for exercise in found}  # with what the diff gives them
    return [by_name.get(own.name, own) for own in named_exercises(plan)] or found


def with_exercise_config(
    host: HostSetup, plan: RunPlan, exercises: Sequence[Exercise]
) -> HostSetup:
    """The standard config finds leaks and forces failures, so it serves even without any."""
    if not (host.request.standard or host.defconfig) and may_be_standard(host.request, host.arch):
        host = replace(host, request=host.request.as_standard(host.arch))
    wanted: dict[str, str] = {}
    most = max(_FEWEST_WITH_OPTIONS, len(plan.exercise), plan.budget / _USUAL_SECONDS)
    for exercise in exercises[: int(min(most, len(exercises)))] if host.request.standard else ():
        if (needs := _needs(host, exercise)) is not None:
            wanted |= dict.fromkeys(needs, "y") | dict(exercise.config)
    return wishing_for(host, wanted)


def lacks(host: HostSetup, kernel: Kernel, exercise: Exercise) -> str:
    """What keeps it from running, if anything."""
    if (needs := _needs(host, exercise)) is None:
        return "a device or a package that is unavailable here"
    absent = (option for option in needs if kernel.config.get(option, "n") == "n")
    return next((f"CONFIG_{option}{needs[option]}" for option in absent), "")


def _needs(host: HostSetup, exercise: Exercise) -> dict[str, str] | None:
    """Each option, with the reason where that is not plain."""
    if exercise.guest.packages and not shutil.which("apt-get"):
        return None
    try:
        layout = lay_out(host.arch, guest_for(exercise, host.settings))
    except InputError:  # such as a device that this architecture cannot have
        return None
    for_guest = {need.option: " for its packages or devices" for need in layout.needs}
    return dict.fromkeys(exercise.needs, "") | for_guest
