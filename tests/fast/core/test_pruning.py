"""The cache's size, and what pruning may remove."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from kpatch_lab.core import capacity, leases
from kpatch_lab.core.cache import Cache
from kpatch_lab.core.errors import InputError, LabError
from kpatch_lab.core.locks import locked
from kpatch_lab.core.sizes import parse_size
from tests.support.command import lab
from tests.support.inputs import write
from tests.support.toy_builds import kernels, says

HOLD = """import sys
from kpatch_lab.core.cache import Cache
cache = Cache.open()
assert cache.find("things", "old")
cache.entry("things", "coming", lambda into: (print(flush=True), sys.stdin.read()))
"""


@pytest.fixture
def cache():
    """With three entries of 1 MiB."""
    cache = Cache.open()
    for age, key in enumerate(("old", "middle", "new")):
        directory = cache.entry(
            "things", key, lambda into: (into / "x").write_bytes(b"x" * (1 << 20))
        )
        os.utime(directory, (1000 + age, 1000 + age))
    leases.give_up()
    return cache


def prune(size):
    leases.give_up()
    assert lab("cache", "--prune", "--max-size", size).exit_code == 0
    return sorted(os.listdir("cache/things"))


def test_sizes_are_shown_and_nothing_is_removed(cache):
    told = json.loads(lab("cache", "--json").stdout)
    assert 3 << 20 <= told["kinds"]["things"] <= told["size"] < 3.1 * (1 << 20)
    assert (told["max_size"], told["removed"]) == (30 << 30, 0)
    assert "3.0 MiB  things" in lab("cache").stdout


def test_the_least_recently_used_goes_first(cache):
    assert cache.find("things", "old")
    assert prune("2.5M") == ["new", "old"]
    assert prune("1.5M") == ["old"]
    assert prune("0") == os.listdir("cache/locks") == []


def test_what_another_process_uses_stays_until_it_is_killed(cache):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD], **pipes) as other:
        assert other.stdout.readline()
        assert prune("0") == ["coming.partial", "old"]
        other.kill()
    assert prune("1G") == ["old"]
    assert prune("0") == []


def test_a_users_work_stays(cache):
    mine = [
        "cache/notes.txt",
        "cache/mine/series/1.patch",
        "cache/things/mine/x",
        "cache/runs/my-out/result.json",
        "cache/runs/20260101-101010-a/x86_64/base/test.vmcore",
        "cache/runs/20260101-101010-b/linux/.git/HEAD",
        "cache/bisections/key.json",
        "elsewhere/entry/.sizes.json",
    ]
    for name in [*mine, "cache/runs/20260101-101010-c/result.json"]:
        write(name, "{}")
    Path("cache/linked").symlink_to(Path("elsewhere").absolute())

    assert prune("0") == ["mine"]
    assert all(map(os.path.exists, mine))
    assert not os.path.exists("cache/runs/20260101-101010-c")


def test_a_workspace_stays_while_a_compiler_holds_it_and_so_does_its_store(cache, repo):
    assert says(kernels(repo).base) == "42 slow"
    (workspace,) = cache.workspaces.iterdir()
    with locked(workspace / "lock", "it"):
        prune("0")
    assert (workspace / "linux/Makefile").exists() and (cache.root / "git/HEAD").exists()
    prune("0")
    assert not workspace.exists() and not (cache.root / "git").exists()
    assert says(kernels(repo).base) == "42 slow"


@pytest.mark.parametrize("command", [["cache"], ["cache", "--prune", "--max-size", "0"]])
def test_a_cache_of_another_format_is_left_alone(cache, command):
    write("cache/format", "2\n")
    done = lab(*command)
    assert (done.exit_code, len(os.listdir("cache/things"))) == (3, 3)
    assert "It was left alone" in done.stderr


def test_a_directory_of_the_users_is_not_taken_for_a_cache():
    write("cache/git/project/README", "")
    with pytest.raises(LabError, match="has a git of its own"):
        Cache.open()
    assert os.listdir("cache") == ["git"]


def test_sizes_need_their_unit():
    assert [parse_size(text, "it") for text in ("0", "2k", "1.5 GiB", " 3MB")] == [
        *(0, 2048, 3 << 29, 3 << 20)
    ]
    for text in ("20", "-1G", "G", "1e3G", "20 gigs"):
        with pytest.raises(InputError, match="with its unit"):
            parse_size(text, "it")


def test_a_containers_limits_count(tmp_path, monkeypatch):
    write("proc/meminfo", "MemTotal: 9999999 kB\nMemAvailable:    8388608 kB\n")
    write("proc/self/cgroup", "0::/ci/job\n")
    write("groups/ci/job/cpu.max", "max 100000\n")
    write("groups/ci/job/memory.max", f"{1 << 30}\n")
    write("groups/ci/cpu.max", "250000 100000\n")
    monkeypatch.setattr(capacity, "PROC", tmp_path / "proc")
    monkeypatch.setattr(capacity, "CGROUPS", tmp_path / "groups")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))

    assert (capacity.cores(), capacity.memory(), capacity.make_jobs()) == (3, 1 << 30, 3)
    needs = [(2, 1), (0, 1 << 27), (1, 1 << 29), (8, 2 << 30)]
    assert [capacity.jobs_that_fit(*need) for need in needs] == [1, 8, 2, 1]
    write("groups/ci/cpu.max", "max 100000\n")
    assert capacity.make_jobs() == 4
    monkeypatch.setenv("KPATCH_LAB_MAKE_JOBS", "40")
    assert capacity.make_jobs() == 40
