"""Bisecting a range that has merges."""

from types import SimpleNamespace

import pytest

from kpatch_lab.core.cache import Cache
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.prepare.trees import prepare_trees
from kpatch_lab.repro.bisect_steps import HistorySteps
from kpatch_lab.series.gitrange import history_of_range


@pytest.fixture
def search(repo):
    repo.git("checkout", "-qb", "side")
    for number in range(5):
        repo.commit(f"side {number}", {f"side-{number}": ""})
    repo.git("checkout", "-q", "main")
    for number in range(4):
        repo.commit(f"main {number}", {f"main-{number}": ""})
    assert history_of_range(["v6.12..main"], repo.path) is None
    repo.git("merge", "-q", "side", "-m", "merge")
    history = history_of_range(["v6.12..main"], repo.path)
    kernels = SimpleNamespace(trees=prepare_trees(Cache.open(), history.series, Plan()), built=None)
    steps = HistorySteps(kernels, history.repository, history.tip)

    def run(judge):
        found = steps.search(
            lambda step: judge(repo.git("ls-tree", step.suspect.commit)), lambda best, _: best
        )
        return [suspect.subject for suspect in found]

    return run


def test_a_commit_on_a_merged_branch_is_found(search):
    assert search(lambda files: "side-2" in files) == ["side 2"]
    assert search(lambda files: "main-0" in files) == ["main 0"]
    assert search(lambda files: "side-4" in files and "main-3" in files) == ["merge"]


def test_commits_that_cannot_be_judged_are_stepped_over(search):
    def broken_at_1(bad):
        return lambda files: None if "side-1" in files and "side-2" not in files else bad in files

    assert search(broken_at_1("side-4")) == ["side 4"]
    assert search(broken_at_1("side-2")) == ["side 1", "side 2"]
