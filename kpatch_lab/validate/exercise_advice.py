"""What the exercises leave for the author: the patch at fault, a command, and a check to finish."""

import os
import shlex
import shutil
from pathlib import Path

from kpatch_lab.exercise.catalogue import OWN_DIRECTORY, Exercise
from kpatch_lab.exercise.trial import SCRIPT, SKIP
from kpatch_lab.guest.guest import PROGRAMS
from kpatch_lab.prepare.kernels import BuiltKernel
from kpatch_lab.prepare.plan import RunPlan
from kpatch_lab.race.written_check import race_check
from kpatch_lab.validate.blame import Blamer
from kpatch_lab.validate.exercises import Exercised
from kpatch_lab.verdict.exercises import complaints, is_worse
from kpatch_lab.verdict.observation import Status
from kpatch_lab.verdict.races import Race
from kpatch_lab.verdict.result import Finding

_VALUES = ("revision", "pick", "base", "tree", "base_config", "defconfig", "profile")
_LISTS = ("requires", "config", "module", "against")
_FLAGS = ("llvm", "no_derive", "no_sandbox", "no_shortcuts", "races")
_CHECK = '''"""An exercise as a check. Change it so that it gets to the rest of the changed code."""

import pytest

SCRIPT = """\\
{script}"""


@pytest.mark.guest({guest})
def test_exercise(guest):
{programs}    guest.put(SCRIPT.encode(), {command[1]!r})
    done = guest.run({command!r})
    if done.returncode == {skip}:
        pytest.skip("this kernel lacks what the exercise needs")
    assert done.returncode == 0, done.stderr[-2000:]
'''
_INSTALL = '    guest.run(["cp", guest.workload({!r}), {!r}], check=True)\n'


def repeating_command(plan: RunPlan, arch: str, exercise: Exercise) -> str:
    words = ["kpatch-lab", "run", *plan.names, "--arch", arch]
    for name in (*_VALUES, *_LISTS, *_FLAGS):
        option, value = f"--{name.replace('_', '-')}", getattr(plan, name)
        for given in value if name in _LISTS else filter(None, [value]):
            words += [option] if name in _FLAGS else [option, str(given)]
    own = os.environ.get(OWN_DIRECTORY)
    setting = f"{OWN_DIRECTORY}={shlex.quote(own)} " if own else ""
    return setting + shlex.join([*words, "--exercise", exercise.name])


def blame(exercised: Exercised, blamer: Blamer) -> Finding:
    """An earlier patch may have another fault, which has a finding of its own."""
    old = {complaint for run in exercised.base for complaint in complaints(run)}
    new = {complaint for run in exercised.patched for complaint in complaints(run)} - old

    def is_bad(built: BuiltKernel) -> bool | None:
        run = exercised.repeat(built)
        if run.status is Status.ERROR:
            return None
        return is_worse(run, exercised.base) and (not new or not new.isdisjoint(complaints(run)))

    return blamer.first_failing(exercised.result, is_bad)


def write_check(exercise: Exercise, modules: list[str], directory: Path) -> Path:
    guest = _marker_arguments(exercise)
    script = exercise.script.replace("\\", "\\\\").replace('"""', '""\\"').rstrip("\n") + "\n"
    path = directory / "test_exercise.py"
    for source in exercise.sources:
        shutil.copyfile(source, directory / source.name)
    programs = "".join(_INSTALL.format(own.name, PROGRAMS) for own in exercise.programs)
    command = ["sh", SCRIPT, *modules]
    text = _CHECK.format(script=script, guest=guest, programs=programs, command=command, skip=SKIP)
    path.write_text(text, encoding="utf-8")
    return path


def write_race_check(race: Race, exercise: Exercise, modules: list[str], directory: Path) -> Path:
    directory = directory / f"race-{exercise.name.replace(':', '-')}"
    directory.mkdir(exist_ok=True)
    (directory / "exercise.sh").write_text(exercise.script, encoding="utf-8")
    for source in exercise.sources:
        shutil.copyfile(source, directory / source.name)
    setup = [_INSTALL.format(own.name, PROGRAMS).strip() for own in exercise.programs]
    setup.append(f'guest.put(HERE / "exercise.sh", {SCRIPT!r})')
    command, guest = repr(["sh", SCRIPT, *modules]), _marker_arguments(exercise)
    marker = f"@pytest.mark.guest({guest})\n" if guest else ""
    text = race_check(race, setup, command, ends=True, marker=marker)
    (path := directory / "test_race.py").write_text(text, encoding="utf-8")
    return path


def _marker_arguments(exercise: Exercise) -> str:
    stated = exercise.guest.model_dump(mode="json", exclude_defaults=True)
    return ", ".join(f"{name}={value!r}" for name, value in stated.items())
