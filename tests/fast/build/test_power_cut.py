"""After a power cut, files have their times but not their content, and no marker need be left."""

import os
from pathlib import Path

import pytest

from tests.support.toy_builds import change_answer, kernels, says

pytestmark = pytest.mark.builds


def cut_the_power(damage):
    """Damages what the last minute wrote, as if the host had booted since."""
    (workspace,) = Path("cache/workspaces").iterdir()
    for path in workspace.rglob("speed.o"):
        rewrite(path, damage(path.read_bytes()))
    rewrite(workspace / "synced", b"another boot\n")
    return workspace


def rewrite(path, content):
    time = path.stat().st_mtime_ns if path.exists() else 0
    path.write_bytes(content)
    os.utime(path, ns=(time, time))


@pytest.mark.parametrize("sandboxed", [False, True], ids=["shared", "private"])
@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda content: bytes(len(content)), lambda content: content[:200]],
    ids=["empty", "zeroes", "short"],
)
def test_objects_that_did_not_reach_the_disk_are_built_again(repo, sandboxed, damage):
    change_answer(repo)
    assert says(kernels(repo, sandboxed=sandboxed).patched) == "43 slow"
    cut_the_power(damage)
    repo.commit("Raise it again", {"include/answer.h": "#define ANSWER 44\n"})
    assert says(kernels(repo, sandboxed=sandboxed).patched) == "44 slow"


def test_so_are_the_sources_and_gits_index(repo):
    assert kernels(repo, sandboxed=True).base
    workspace = cut_the_power(lambda _: b"")
    for name in ("linux/kernel/speed.c", "index", "built"):
        rewrite(workspace / name, b"")
    change_answer(repo)
    assert says(kernels(repo, sandboxed=True).patched) == "43 slow"
