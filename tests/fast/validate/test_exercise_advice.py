"""The command that repeats an exercise."""

from kpatch_lab.exercise.catalogue import OWN_DIRECTORY, make_exercise, read_catalogue
from kpatch_lab.prepare.plan import GatePlan
from kpatch_lab.validate.exercise_advice import repeating_command


def test_it_names_the_directory_of_the_users_exercises(tmp_path, monkeypatch):
    plan, idle = (
        GatePlan(names=("a b.patch",), base="6.12"),
        make_exercise(read_catalogue(), "idle"),
    )
    command = "kpatch-lab run 'a b.patch' --arch arm64 --base 6.12 --exercise idle"
    assert repeating_command(plan, "arm64", idle) == command

    monkeypatch.setenv(OWN_DIRECTORY, "my own")
    assert repeating_command(plan, "arm64", idle) == f"{OWN_DIRECTORY}='my own' {command}"
