"""A build that never ends, or fills the memory or the disk. Each stops by itself in the end."""

from pathlib import Path

import pytest

from kpatch_lab.core.errors import InputError, LabError
from kpatch_lab.core.limits import Limits
from tests.support.faults import processes_with
from tests.support.toy_builds import change_answer, kernels, says, with_script

pytestmark = pytest.mark.builds

ONCE = "[ ! -e ran ] || exit; touch ran; export MARK=$PWD\n"
GREEDY = {
    "time": ("TIME", "3s", "setsid sleep 20 & sleep 20"),
    "memory": ("MEMORY", "150M", "head -c 200M /dev/zero | tail -c 200M | sleep 20"),
    "disk": ("DISK", "20M", "for n in 1 2 3; do head -c 15M /dev/zero >big$n; done; sleep 20"),
    "process": ("PROCESSES", "40", "for n in $(seq 60); do sleep 20 & done; wait"),
    "output": ("OUTPUT", "1M", "seq 300000"),
}


@pytest.mark.parametrize("what", GREEDY)
def test_a_build_is_stopped_at_its_limit_and_nobody_is_blamed(repo, monkeypatch, what):
    name, limit, script = GREEDY[what]
    assert kernels(repo, sandboxed=True).base
    with_script(repo, ONCE + script + "\n")
    with monkeypatch.context() as limited:
        limited.setenv(f"KPATCH_LAB_BUILD_{name}", limit)
        with pytest.raises(LabError, match=f"its {what} limit of .*KPATCH_LAB_BUILD_{name}"):
            _ = kernels(repo, sandboxed=True).patched

    (objects,) = Path("cache").absolute().glob("workspaces/*/linux/.build")
    assert not processes_with(f"MARK={objects}")
    assert not list(Path("cache").rglob("big?"))
    repo.git("reset", "-q", "--hard", "v6.12")
    change_answer(repo)
    assert says(kernels(repo, sandboxed=True).patched) == "43 slow"


@pytest.mark.parametrize(
    ("name", "value"), [("TIME", "90"), ("MEMORY", "0"), ("DISK", "7 acres"), ("PROCESSES", "-1")]
)
def test_a_limit_that_cannot_be_read_is_bad_input(monkeypatch, name, value):
    monkeypatch.setenv(f"KPATCH_LAB_BUILD_{name}", value)
    with pytest.raises(InputError, match=f"KPATCH_LAB_BUILD_{name}"):
        Limits.read()
