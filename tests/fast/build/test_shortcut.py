"""When a build may leave directories out. tests/slow compares such kernels with clean builds."""

import json
import os
import subprocess
from importlib.resources import files

import pytest

from kpatch_lab.build.checkout import COMPLETE
from kpatch_lab.build.workspace import Workspace
from kpatch_lab.core.errors import SeriesError
from tests.support.toy_builds import compiled, kernels, says

pytestmark = pytest.mark.builds


@pytest.fixture
def narrowed(monkeypatch):
    """The directories of each shortcut that was taken."""
    taken, real = [], Workspace.narrowed_to
    monkeypatch.setattr(
        Workspace, "narrowed_to", lambda *args: taken.append(args[1]) or real(*args)
    )
    return taken


def steady(repo, files=None):
    """The kernels of a changed C file, with the base built."""
    repo.edit("kernel/speed.c", "slow", "steady")
    repo.commit("Be steady", files)
    both = kernels(repo)
    assert says(both.base) == "42 slow"
    return both


def test_a_c_file_takes_it(repo, narrowed):
    patched = steady(repo, {"Documentation/speed.rst": "Steady.\n"}).patched

    assert (says(patched), compiled(patched)) == ("42 steady", {"kernel/speed.o"})
    assert narrowed == [{".", "kernel"}]


@pytest.mark.parametrize(
    "also", ["include/answer.h", "Kbuild", "drivers/extra-dev.c", "tools/new.c", "data.bin"]
)
def test_anything_else_goes_the_long_way(repo, narrowed, also):
    old = (repo.path / also).read_text() if (repo.path / also).exists() else ""

    assert (says(steady(repo, {also: old + "\n"}).patched), narrowed) == ("42 steady", [])


def test_so_does_a_file_that_also_goes_into_what_is_not_linked(repo, narrowed):
    both = steady(repo)
    with both.builder.workspace(both.trees.base) as workspace:
        record = "source_kernel/offsets.s := ../kernel/offsets.c\n# ../drivers/../kernel/speed.c\n"
        (workspace.objects / "kernel/.offsets.s.cmd").write_text(record)

    assert (says(both.patched), narrowed) == ("42 steady", [])


def test_and_a_build_after_any_other_make(repo, narrowed):
    both = steady(repo)
    with both.builder.workspace(both.trees.base) as workspace:
        workspace.make("prepare")

    assert (says(both.patched), narrowed) == ("42 steady", [])


def test_a_makefile_cannot_call_its_objects_complete(repo):
    both = steady(repo)
    claim = json.dumps(vars(both.trees.base))
    with both.builder.workspace(both.trees.base) as workspace:
        workspace.make(f"--eval=$(file >{workspace.objects / COMPLETE},{claim})", "prepare")

        assert workspace.completely_built() is None


def test_a_shortcut_that_compiles_nothing_is_not_believed(repo, narrowed, shim):
    both = steady(repo)
    shim("make", '[ -n "$KPATCH_LAB_DIRECTORIES" ] || exec "$real" "$@"')

    assert (says(both.patched), len(narrowed)) == ("42 steady", 1)


def test_an_error_is_still_the_patchs(repo):
    repo.commit("Break it", {"kernel/speed.c": "broken\n"})
    both = kernels(repo)
    assert says(both.base) == "42 slow"

    with pytest.raises(SeriesError, match=r"speed\.c:1"):
        _ = both.patched


@pytest.mark.parametrize(
    ("words", "runs"),
    [
        ("obj=kernel need-builtin=1", True),
        ("obj=./kernel need-builtin= need-modorder=1", True),
        ("obj=kernel/sched need-builtin=1", False),
        ("obj=ker need-builtin=1", False),
        ("obj=init init/version-timestamp.o", True),
    ],
)
def test_the_stand_in_leaves_out_only_the_descent_into_other_directories(words, runs):
    script = files("kpatch_lab.build") / "narrow-make.sh"
    env = {**os.environ, "KPATCH_LAB_MAKE": "echo", "KPATCH_LAB_DIRECTORIES": ". kernel"}

    assert (
        words in subprocess.check_output(["sh", script, *words.split()], env=env, text=True)
    ) == runs


@pytest.mark.parametrize(
    ("words", "status", "calls"),
    [
        ("-Wall", 0, 1),
        ("-fno-such-thing", 1, 1),
        ("--param=no-such=1", 1, 1),
        ("-wrapper false", 1, 2),  # it fails and does not say why
        ("-include /dev/null", 0, 2),  # a file may change
    ],
)
def test_the_compiler_is_asked_about_an_option_once(tmp_path, words, status, calls):
    script, counting = files("kpatch_lab.build") / "narrow-ccache.sh", tmp_path / "counting"
    counting.write_text('#!/bin/sh\necho >>calls\nexec "$@"\n')
    counting.chmod(0o755)
    env = {**os.environ, "LC_ALL": "C", "KPATCH_LAB_ANSWERS": "answers"}
    env["KPATCH_LAB_CCACHE"] = str(counting)

    for directory in (".tmp_1", ".tmp_2"):
        (tmp_path / directory).mkdir()
        probe = f"gcc -Werror {words} -c -x c /dev/null -o {directory}/tmp".split()
        assert subprocess.run(["sh", script, *probe], env=env, cwd=tmp_path).returncode == status
    assert (tmp_path / "calls").read_text() == "\n" * calls


def test_a_source_file_that_was_damaged_in_the_workspace_is_restored(repo):
    both = steady(repo)
    with both.builder.workspace(both.trees.base) as workspace:
        (workspace.source / "kernel/main.c").write_text("broken\n")

    assert says(both.patched) == "42 steady"


def test_kernels_share_a_header_only_while_it_is_the_same(repo):
    first = steady(repo)
    before, same = (kernel.headers / "toy.h" for kernel in (first.base, first.patched))
    repo.edit("include/uapi/toy.h", "1", "2")
    repo.commit("Change the ABI")
    changed = kernels(repo).patched.headers / "toy.h"

    assert same.samefile(before)
    assert [file.read_text() for file in (before, changed)] == [
        f"#define TOY_ABI {n}\n" for n in "12"
    ]


@pytest.mark.parametrize(
    ("line", "shortcuts"), [("CONFIG_RUSTC_VERSION=0", 1), ("CONFIG_FAST=y", 0)]
)
def test_what_kconfig_notes_of_an_unused_rustc_is_no_other_config(repo, narrowed, line, shortcuts):
    both = steady(repo)
    with both.builder.workspace(both.trees.base) as workspace:
        (workspace.objects / ".config").write_text(f"{workspace.read_config()}{line}\n")

    assert (says(both.patched), len(narrowed)) == ("42 steady", shortcuts)
