"""Builds of the toy kernel, whose vmlinux is a program that prints what went into it."""

import multiprocessing
import os
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path

import pytest

from kpatch_lab.build.failure import host_fault
from kpatch_lab.core import events
from kpatch_lab.core.cache import Cache
from kpatch_lab.core.errors import InputError, LabError, SeriesError
from kpatch_lab.source.store import GitStore
from tests.support.inputs import write
from tests.support.toy_builds import EVERY_OBJECT, change_answer, compiled, kernels, says

pytestmark = pytest.mark.builds


def test_a_series_is_built_incrementally_and_only_once(repo, shim):
    change_answer(repo)
    first = kernels(repo)
    assert (says(first.base), compiled(first.base)) == ("42 slow", EVERY_OBJECT)
    assert (says(first.patched), compiled(first.patched)) == ("43 slow", {"kernel/answer.o"})

    shim("make", "exit 1")
    repo.git("commit", "-q", "--amend", "-m", "The same tree in other words")
    again = kernels(repo)
    assert (again.base, again.patched) == (first.base, first.patched)


def test_another_series_recompiles_only_what_differs(repo):
    change_answer(repo)
    assert says(kernels(repo).patched) == "43 slow"
    repo.git("reset", "-q", "--hard", "v6.12")
    repo.edit("kernel/speed.c", "slow", "steady")
    repo.commit("Be steady")
    other = kernels(repo).patched
    assert (says(other), compiled(other)) == ("42 steady", {"kernel/answer.o", "kernel/speed.o"})
    base = kernels(repo).base
    assert (says(base), compiled(base)) == ("42 slow", {"kernel/speed.o"})


def test_a_changed_fragment_gives_a_new_kernel(repo):
    fragment = write("my.config", "CONFIG_FAST=y\n")
    fast = kernels(repo, str(fragment)).base
    fragment.write_text("# CONFIG_FAST is not set\n")
    slow = kernels(repo, str(fragment)).base
    assert (says(fast), says(slow), compiled(slow)) == ("42 fast", "42 slow", {"kernel/speed.o"})


def test_a_changed_compiler_gives_a_new_kernel(repo, shim):
    old = kernels(repo).base
    shim("gcc", '[ "$1" = --version ] && echo "gcc 99" || exec "$real" -DFAST "$@"')
    new = kernels(repo).base
    assert (says(old), says(new), compiled(new)) == ("42 slow", "42 fast", EVERY_OBJECT)


def test_inherited_flags_do_not_reach_the_build(repo, monkeypatch):
    monkeypatch.setenv("KCFLAGS", "-DFAST")
    monkeypatch.setenv("MAKEFLAGS", "--dry-run")
    monkeypatch.setenv("GNUMAKEFLAGS", "--touch")
    assert says(kernels(repo).base) == "42 slow"


def test_a_kernel_has_the_modules_headers_and_files_of_its_own_config(repo):
    kernel = kernels(repo, "CONFIG_MODULES=y", "CONFIG_EXTRA=m").base
    for_guest = kernel.guest_files / "lib/modules/6.12.0-toy/kernel/drivers/extra-dev.ko"
    assert b".debug_info" in kernel.debug_modules["extra_dev"].read_bytes()
    assert b".debug_info" not in for_guest.read_bytes()
    assert (for_guest.parents[2] / "modules.dep").read_text() == "kernel/drivers/extra-dev.ko:\n"
    assert (kernel.headers / "toy.h").read_text() == "#define TOY_ABI 1\n"
    always = {"kernel/main.c", "kernel/answer.c", "kernel/speed.c", "include/answer.h"}
    assert kernel.compiled_files == {*always, "drivers/extra-dev.c"}

    without = kernels(repo).base
    assert (without.compiled_files, without.debug_modules) == (always, {})


def test_every_option_that_does_not_survive_is_named_with_its_reason(repo):
    config = ("TURBO=y", "FAST=n", "FASST=y", "TURBOO=n", "BUNDLE=y", "EXTRA=n")
    with pytest.raises(InputError) as refused:
        _ = kernels(repo, *(f"CONFIG_{option}" for option in config)).base
    assert set(str(refused.value).replace(" did not survive olddefconfig", "").splitlines()) == {
        "CONFIG_TURBO=y: it depends on FAST [=n]",
        "CONFIG_FASST=y: this tree has no such option. Did you mean CONFIG_FAST?",
        "CONFIG_TURBOO=n: this tree has no such option. Did you mean CONFIG_TURBO?",
        "CONFIG_EXTRA=n: it is selected by CONFIG_BUNDLE",
    }
    assert not Path("cache/kernels").exists()


def test_options_that_the_series_adds_are_absent_from_the_base(repo):
    added = 'config ASKED\n\tbool "a"\n\nconfig USUAL\n\tbool "u"\n\tdefault y\n\n'
    repo.edit("Kconfig", "config FAST\n", added + "config FAST\n")
    repo.commit("Add two options")
    seen = []
    with events.subscribed(seen.append):
        both = kernels(repo, "CONFIG_ASKED=y")
        assert not {"ASKED", "USUAL"} & set(both.base.config)
        assert (both.patched.config["ASKED"], both.patched.config["USUAL"]) == ("y", "y")
    assert events.Note("Only the patched kernel has CONFIG_ASKED=y.") in seen


@pytest.mark.parametrize("guilty", [1, 2, 3])
def test_a_compile_error_names_its_line_and_its_patch(repo, guilty):
    for number in (1, 2, 3):
        repo.edit("kernel/answer.c", "#include", f"/* {number} */\n#include")
        if number == guilty:
            repo.edit("kernel/answer.c", "ANSWER", "ANSWR")
        repo.commit(f"Step {number}")
    with pytest.raises(SeriesError) as failed:
        _ = kernels(repo).patched
    error = failed.value
    assert (error.kind, error.patch) == ("build", guilty)
    assert (error.file, error.line) == ("kernel/answer.c", 8)
    assert f'patch {guilty} ("Step {guilty}") does not compile' in str(error)
    assert "error: 'ANSWR' undeclared" in str(error)


def test_a_quoted_source_line_is_not_trouble_of_the_host(repo):
    repo.edit("kernel/answer.c", "ANSWER", 'ANSWR + sizeof("Cannot allocate memory")')
    repo.commit("Misspell the answer")
    with pytest.raises(SeriesError, match="'ANSWR' undeclared"):
        _ = kernels(repo).patched


def test_a_link_error_names_its_patch(repo):
    change_answer(repo)
    repo.edit("kernel/answer.c", "int answer", "int reply")
    repo.commit("Rename the function")
    repo.commit("Explain", {"README": "text\n"})
    with pytest.raises(SeriesError, match="undefined reference to `answer'") as failed:
        _ = kernels(repo).patched
    assert failed.value.patch == 2


def test_a_base_that_does_not_build_is_not_the_fault_of_the_series(repo):
    repo.commit("Break it", {"kernel/speed.c": "#error broken base\n"})
    change_answer(repo)
    with pytest.raises(LabError, match=r"(?s)The base does not build.*#error broken base"):
        _ = kernels(repo, base="HEAD~").patched


def test_an_object_does_not_stand_in_for_a_source_that_is_gone(repo):
    """As when the second version of a series forgets to `git add` its new file."""
    repo.edit("Kbuild", "kernel/main.o", "kernel/main.o kernel/new.o")
    repo.commit("Add a file", {"kernel/new.c": "int new;\n"})
    assert "kernel/new.o" in compiled(kernels(repo).patched)
    repo.git("rm", "-q", "kernel/new.c")
    repo.git("commit", "-q", "--amend", "--no-edit")
    with pytest.raises(SeriesError, match=r"(?s)does not compile.*kernel/new\.o"):
        _ = kernels(repo).patched


def test_a_killed_build_is_not_taken_for_a_finished_one(repo, shim, tmp_path, monkeypatch):
    monkeypatch.setenv("CCACHE_DISABLE", "1")
    stall, stalled = tmp_path / "stall", tmp_path / "stalled"
    shim(
        "gcc",
        f"""case "$*" in *"-o kernel/answer.o"*) if [ -e {stall} ]; then
            echo half > kernel/answer.o; echo $$ > {stall}; mv {stall} {stalled}; sleep 60
        fi; esac; exec "$real" "$@" """,
    )
    change_answer(repo)
    assert says(kernels(repo).base) == "42 slow"
    stall.touch()
    lab = multiprocessing.get_context("fork").Process(target=lambda: kernels(repo).patched)
    lab.start()
    try:
        deadline = time.monotonic() + 30
        while not stalled.exists() and lab.is_alive() and time.monotonic() < deadline:
            time.sleep(0.02)
        # Stopped first, so that neither the lab nor make gets to tidy up.
        os.kill(lab.pid, signal.SIGSTOP)
        os.killpg(os.getpgid(int(stalled.read_text())), signal.SIGKILL)
    finally:
        lab.kill()
        lab.join()
    patched = kernels(repo).patched
    assert (says(patched), compiled(patched)) == ("43 slow", {"kernel/answer.o"})


def test_a_truncated_stored_kernel_is_built_again(repo):
    os.truncate(kernels(repo).base.vmlinux, 100)
    assert says(kernels(repo).base) == "42 slow"


def test_a_cache_path_may_hold_a_space_and_a_comma(repo, tmp_path, monkeypatch):
    root = tmp_path / "a b,c" / ("long" * 28)
    monkeypatch.setenv("KPATCH_LAB_CACHE", str(root))
    aside = GitStore(Cache.open()).cache.workspaces
    try:
        kernel = kernels(repo).base
        assert (says(kernel), kernel.directory.parent) == ("42 slow", root / "kernels")
    finally:
        shutil.rmtree(aside, ignore_errors=True)
        with suppress(OSError):  # the user's own builds may be in it
            aside.parent.rmdir()


@pytest.mark.parametrize(
    "line",
    [
        "fatal error: error writing to /tmp/cc.s: No space left on device",
        "gcc: fatal error: Killed signal terminated program cc1",
        "make[2]: *** [../scripts/Makefile.vmlinux:34: vmlinux] Error 137",
    ],
)
def test_trouble_of_the_host_is_not_a_compile_error(line):
    error = host_fault(f"  CC      mm/memory.o\n{line}\n")
    assert isinstance(error, LabError)
    assert line in str(error)


def test_a_killed_compiler_is_not_the_fault_of_the_series(repo, shim, monkeypatch):
    monkeypatch.setenv("CCACHE_DISABLE", "1")
    change_answer(repo)
    assert says(kernels(repo).base) == "42 slow"
    shim("gcc", """case "$*" in *"-o kernel/answer.o"*) exit 137; esac; exec "$real" "$@" """)
    with pytest.raises(LabError, match=r"host could not finish the build.*Error 137"):
        _ = kernels(repo).patched
