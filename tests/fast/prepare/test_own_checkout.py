"""What a command without a series takes from the checkout that it is run in."""

import pytest

from kpatch_lab.core.errors import InputError
from kpatch_lab.prepare.inputs import series_to_judge
from kpatch_lab.prepare.own_checkout import in_own_checkout
from kpatch_lab.prepare.plan import RunPlan


@pytest.fixture
def checkout(repo, monkeypatch):
    for name in ("pushed", "mine"):
        repo.commit(name, {name: "text\n"})
    (repo.path / "kernel/new.c").write_text("int new;\n")
    monkeypatch.chdir(repo.path / "kernel")
    return repo


def subjects(**options):
    return [patch.subject for patch in series_to_judge(in_own_checkout(RunPlan(**options))).patches]


@pytest.mark.parametrize(
    ("commands", "commits"),
    [
        ([], ["pushed", "mine"]),
        (["update-ref refs/remotes/origin/next HEAD~"], ["mine"]),
        (["branch topic HEAD~", "branch -u topic"], ["mine"]),
        (["tag v2", "checkout -q --detach"], ["pushed", "mine"]),  # a revision, and no release
        (["update-ref refs/remotes/origin/next HEAD"], []),
        (["tag -d v6.12"], []),
    ],
)
def test_it_is_the_unpushed_commits_and_the_edits(checkout, commands, commits):
    for command in commands:
        checkout.git(*command.split())
    assert subjects() == [*commits, "Uncommitted changes"]


def test_a_base_may_be_named(checkout):
    assert subjects(base="HEAD~") == ["mine", "Uncommitted changes"]


def test_a_series_or_another_repository_is_left_alone(checkout):
    assert in_own_checkout(plan := RunPlan(names=("a.patch",))) == plan
    (checkout.path / "Kbuild").unlink()
    with pytest.raises(InputError, match="run this in a kernel checkout"):
        subjects()


def test_without_any_work_there_is_nothing_to_judge(repo, monkeypatch):
    monkeypatch.chdir(repo.path)
    with pytest.raises(InputError, match="nothing to compare"):
        subjects()
