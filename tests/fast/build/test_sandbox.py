"""What an untrusted Makefile can and cannot do. It aims only at the test's files and port."""

import re
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from kpatch_lab.build.toolchain import find_toolchain
from kpatch_lab.build.userspace.programs import compile_program
from kpatch_lab.core.cache import Cache
from kpatch_lab.core.errors import KpatchLabError, LabError, SeriesError
from kpatch_lab.prepare.doctor import diagnose
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.prepare.trust import wants_sandbox
from kpatch_lab.series.model import Series
from tests.support.inputs import write
from tests.support.toy_builds import ARCH, change_answer, compiled, kernels, says, with_script

pytestmark = pytest.mark.builds

LAB = (sys.executable, "-m", "kpatch_lab")


def content_of(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_it_sees_no_home_no_secret_and_no_network(repo, tmp_path, monkeypatch):
    secret = write(tmp_path / "home/token", "hunter2")
    monkeypatch.setenv("CCACHE_REMOTE_STORAGE", "file:/hunter2|read-only")
    with socket.create_server(("127.0.0.1", 0)) as server:
        reach = f"bash -c ': >/dev/tcp/127.0.0.1/{server.getsockname()[1]}' && echo connected"
        with_script(repo, f"echo ran; cat {secret} ~/token; env; {reach}\n")
        confined = kernels(repo, sandboxed=True).patched.build_log.read_text()
        free = kernels(repo).patched.build_log.read_text()
    assert [word in confined for word in ("ran", "hunter2", "connected")] == [True, False, False]
    assert [word in free for word in ("ran", "hunter2", "connected")] == [True, True, True]


def test_it_alters_nothing_that_is_shared(repo, tmp_path):
    base = kernels(repo, sandboxed=True).base
    cache = Cache.open().root
    (tree,) = cache.glob("workspaces/*/linux")
    shared = (base.directory, tree / ".build", cache / "ccache")
    before = [content_of(directory) for directory in shared]
    targets = [base.vmlinux, tree / "kernel/main.c", cache / "ccache/x", tmp_path / "outside"]
    script = "".join(f"echo spoilt >{target}\n" for target in targets)
    with_script(repo, script + "echo spoilt >>kernel/main.o\n")
    change_answer(repo)

    assert says(kernels(repo, sandboxed=True).patched) == "43 slow"
    assert [content_of(directory) for directory in shared] == before
    assert "spoilt" not in (tree / "kernel/main.c").read_text()
    assert not (tmp_path / "outside").exists()


def test_the_next_build_goes_on_from_the_bases_objects(repo):
    assert kernels(repo, sandboxed=True).base
    change_answer(repo)
    assert compiled(kernels(repo, sandboxed=True).patched) == {"kernel/answer.o"}
    repo.git("reset", "-q", "--hard", "v6.12")
    repo.edit("kernel/speed.c", "slow", "steady")
    repo.commit("Be steady")
    other = kernels(repo, sandboxed=True).patched
    assert (says(other), compiled(other)) == ("42 steady", {"kernel/speed.o"})


def test_its_kernel_never_stands_in_for_another_series_with_the_same_tree(repo):
    change_answer(repo)
    first = kernels(repo, sandboxed=True).patched
    repo.git("commit", "-q", "--amend", "-m", "Another series")
    assert len({first, kernels(repo, sandboxed=True).patched, kernels(repo).patched}) == 3


def test_the_lab_follows_none_of_its_links(repo, tmp_path):
    secret = write(tmp_path / "home/token", "hunter2")
    with_script(repo, f"mkdir -p usr/include; ln -sf {secret} usr/include/leak.h\n")
    kernel = kernels(repo, sandboxed=True).patched
    assert [path.name for path in kernel.headers.iterdir()] == ["toy.h"]


def test_a_name_that_it_reports_cannot_lead_out(repo):
    repo.edit("Makefile", "echo $^ > modules.order", "echo ../../../x.o > modules.order")
    repo.commit("Name a module elsewhere")
    with pytest.raises(SeriesError, match="outside its directory"):
        _ = kernels(repo, "CONFIG_MODULES=y", sandboxed=True).patched


def test_a_patch_cannot_put_files_among_the_objects(repo):
    base = kernels(repo).base
    repo.commit("Bring an object", {".build/kernel/speed.o": "not compiled"})
    with pytest.raises(KpatchLabError, match=r"a \.build of its own"):
        _ = kernels(repo, sandboxed=True).patched
    assert says(base) == "42 slow"
    assert next(Path("cache").glob("workspaces/*/linux/.build/kernel/speed.o")).stat().st_size > 100


def test_its_headers_include_no_file_of_the_users(tmp_path):
    secret = write(tmp_path / "home/token.h", "#define TOKEN 0\n")
    headers = write("include/abi.h", f'#include "{secret}"\n').parent
    source = write("checks/load.c", "#include <abi.h>\nint main(void) { return TOKEN; }\n")
    arguments = (Cache.open(), find_toolchain(ARCH), source, (), headers)
    with pytest.raises(LabError, match="No such file"):
        compile_program(*arguments, confined_to=[])
    assert compile_program(*arguments, confined_to=[secret.parent]).is_file()


@pytest.mark.parametrize(
    ("line", "flags"),
    [('"../common/load.h"', ()), ("<load.h>", ("-I../common",)), ("<load.h>", ("-I", "../common"))],
)
def test_a_workload_finds_its_own_includes_and_its_headers_no_others(tmp_path, line, flags):
    write("common/load.h", "#define LOAD 0\n")
    secret = write("home/token.h", "")
    headers = write("include/abi.h", f'#if __has_include("{secret}")\n#error seen\n#endif\n').parent
    text = f"#include <abi.h>\n#include {line}\nint main(void) {{ return LOAD; }}\n"
    source = write("checks/load.c", text)
    program = compile_program(Cache.open(), find_toolchain(ARCH), source, flags, headers)
    assert subprocess.run([program]).returncode == 0


def test_its_headers_cannot_read_what_lies_beside_a_workload():
    """That may be the user's home."""
    secret = write("home/.netrc", "#error hunter2\n")
    headers = write("include/abi.h", f'#if __has_include("{secret}")\n#error seen\n#endif\n').parent
    write("home/linux/limits.h", "#define OWN 0\n")
    write("home/blob", "data")
    text = '#include <abi.h>\n#include "linux/limits.h"\nasm(".incbin \\"blob\\"");\n'
    source = write("home/load.c", text + "int main(void) { return OWN; }\n")
    arguments = (Cache.open(), find_toolchain(ARCH), source, ("-I", "../include"), headers)
    assert subprocess.run([compile_program(*arguments, [source.parent])]).returncode == 0


def on_toy(repo):
    """The toy cannot boot. An option that the base lacks has the series' make run before that."""
    return ["--tree", repo.path, "--base", "v6.12", "--config", "CONFIG_NEW=y"]


@pytest.fixture
def saved_mailbox(repo, tmp_path, toy_guest):
    hunk = f"$(shell echo written >{tmp_path / 'outside'})\n$(error The hunk ran)\n"
    repo.commit("Write a file", {"Makefile": (repo.path / "Makefile").read_text() + hunk})
    return write("saved.mbox", repo.git("format-patch", "--stdout", "v6.12") + "\n")


def test_run_confines_a_saved_mailbox(repo, tmp_path, saved_mailbox):
    argv = [*LAB, "run", saved_mailbox, *on_toy(repo)]
    for more, escapes in (([], False), (["--no-sandbox"], True)):
        done = subprocess.run([*argv, *more], capture_output=True, text=True)
        assert "The hunk ran" in done.stdout + done.stderr
        assert (tmp_path / "outside").exists() == escapes


@pytest.mark.parametrize(
    "words",
    [
        ("gate", "saved.mbox"),
        ("run", "--each", "saved.mbox"),
        ("bench", "saved.mbox", "--", "true"),
        ("exec", "saved.mbox", "--", "true"),
        ("shell", "saved.mbox"),
        ("inspect", "saved.mbox", "-e", "1"),
        ("repro", "repro.sh", "--series", "saved.mbox"),
        ("bisect", "saved.mbox", "--repro", "repro.sh"),
    ],
    ids=lambda words: words[0],
)
def test_so_does_every_other_command(repo, tmp_path, saved_mailbox, words):
    write("repro.sh", "#!/bin/sh\ntrue\n")
    command, *rest = words
    done = subprocess.run([*LAB, command, *on_toy(repo), *rest], capture_output=True, text=True)
    assert "The hunk ran" in done.stdout + done.stderr + "".join(results_in_the_cache())
    assert not (tmp_path / "outside").exists()


def results_in_the_cache():
    return (path.read_text() for path in Path("cache/runs").rglob("result.json"))


def test_a_file_that_the_users_config_names_can_be_read(repo):
    listing = write("home/initramfs.list", "a line of the list\n")
    with_script(repo, f"cat {listing}\n")
    builder = (both := kernels(repo, sandboxed=True)).builder
    config, required = both.patched_config, {"INITRAMFS_SOURCE": f'"{listing}"'}
    builder = replace(builder, request=replace(builder.request, required=required))
    assert (
        "a line of the list" in builder.build(both.trees.patched, config, "").build_log.read_text()
    )


def test_where_bubblewrap_cannot_run_the_fix_comes_before_the_way_around(shim):
    local = Series("local")
    assert wants_sandbox(Plan(), [local])

    shim("bwrap", "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1")
    with pytest.raises(LabError, match=r"(?s)uid map.*apparmor_parser -r.*--no-sandbox"):
        wants_sandbox(Plan(), [local])
    (found,) = (found for found in diagnose([]) if found.subject == "bubblewrap")
    assert (found.present, found.required) == (False, True)
    assert "bwrap-userns-restrict" in found.text
    assert not wants_sandbox(Plan(no_sandbox=True), [local])


@pytest.mark.parametrize(
    "words",
    [
        ("run", "fault-events", "--mutants"),
        ("exec", "--kernel", "bzImage", "--", "true"),
        ("doctor",),
    ],
    ids=["demo", "prebuilt", "doctor"],
)
def test_each_command_gives_that_fix_before_any_work(shim, words):
    shim("bwrap", "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1")
    write("bzImage", "")
    done = subprocess.run([*LAB, *words], capture_output=True, text=True)
    assert done.returncode in (3, 125)
    assert re.search(r"(?s)sudo apparmor_parser -r.*--no-sandbox", done.stdout + done.stderr)
    assert not Path("cache/downloads").exists()
