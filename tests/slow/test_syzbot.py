"""From a bug's link to its cause, by the commands of the guide."""

import json
import lzma
import subprocess
from pathlib import Path

import pytest

from kpatch_lab.build.config.request import parse_options
from kpatch_lab.core.cache import Cache
from kpatch_lab.prepare.pipeline import choose_kernel
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.series.model import Series
from tests.support import pond_history as pond
from tests.support.dask_cluster import running_cluster
from tests.support.lab import debians_kernel, diff, lab, outcomes, run, write_patch
from tests.support.syzbot import CREDIT, dashboard

NEEDED = {"WATER": "y", "POND": "y", "CONFIGFS_FS": "y"}
SMALL = ("--defconfig", "small", *(f"--config=CONFIG_{name}=y" for name in NEEDED))


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    path = tmp_path_factory.mktemp("history") / "linux.git"
    return path, pond.write_history(path)


@pytest.fixture(scope="module")
def large_config(tmp_path_factory):
    root = tmp_path_factory.mktemp("debian")
    subprocess.run(["dpkg-deb", "-x", debians_kernel("linux-image-amd64"), root], check=True)
    text = next(root.glob("boot/config-*")).read_text() + "CONFIG_WATER=y\nCONFIG_POND=y\n"
    assert sum(value != "n" for value in parse_options(text, "it").values()) > 3000
    return text


@pytest.fixture
def board(history, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with dashboard(history[0]) as board:
        board.commit = history[1][pond.REPORTED]
        yield board


def small_kernel(history):
    config = tuple(f"CONFIG_{name}=y" for name in NEEDED)
    plan = Plan(base=history[1][pond.REPORTED], tree=history[0], defconfig="small", config=config)
    return choose_kernel(Series(""), plan).kernel


def command(name, *args):
    done = lab(name, *args, "--json")
    print(done.stderr)
    return done.returncode, json.loads(done.stdout)


def test_from_the_link_to_a_series(tmp_path, board, history, large_config):
    board.add_crash(board.commit, c=pond.REPRODUCER, config=large_config)
    guilty = history[1][pond.GUILTY]

    given = board.link, "--shrink", "short.c", "--shrink-config", "bug.config", "--repeat", 5
    status, result = command("repro", *given)
    assert (status, result["title"], result["base"]["commit"]) == (0, pond.TITLE, board.commit)
    assert parse_options((tmp_path / "bug.config").read_text(), "it") == NEEDED
    short = (tmp_path / "short.c").read_text()
    print(short)
    assert ('"leave"' in short, "binfmt_misc" in short, "getpid" in short) == (True, False, False)

    small = "--report", board.link, "--defconfig", "small", "--config", "bug.config"
    status, result = command("bisect", "--repro", "short.c", *small, "--base", pond.GOOD)
    assert (status, result["first_bad"]["commit"]) == (0, guilty)

    given = "short.c", *small, "--new", "fix", "--fixes", guilty[:12], "--repeat", 5
    assert command("repro", *given)[0] == 0
    reply = (tmp_path / "fix/reply.txt").read_text()
    print(reply)
    assert reply.endswith(
        f'Reported-by: {CREDIT}\nCloses: {board.link}\nFixes: {guilty[:12]} ("{pond.GUILTY}")\n'
    )
    write_patch(tmp_path / "fix/0001-fix.patch", pond.FIX, diff(pond.FILE, pond.BUGGY, pond.FIXED))
    status, result = run(tmp_path, "fix")
    assert (status, outcomes(result)) == (0, {"test_bug": "fixed"})


def test_syzbots_kernel_spares_the_build(board, history, large_config):
    packed = lzma.compress(small_kernel(history).vmlinux.read_bytes(), preset=0)
    assets = {"kernel image": packed, "vmlinux": packed}
    board.add_crash(board.commit, assets, c=pond.REPRODUCER, config=large_config)
    status, result = command("repro", board.link, "--repeat", 2)

    top = result["crashes"]["base"][0]["frames"][0]
    assert (status, result["title"], top["file"], top["line"]) == (0, pond.TITLE, pond.FILE, 15)
    assert not any(own["title"].startswith("build") for own in result["timings"])
    assert not any("linux.git" in request.target for request in board.requests)


def test_the_fix_is_found_among_twenty_commits(tmp_path, history):
    (source := tmp_path / "repro.c").write_text(pond.REPRODUCER)
    commits = f"{history[1][pond.REPORTED]}..main"
    given = "--fixed", commits, "--tree", history[0], "--repro", source, *SMALL
    status, result = command("bisect", *given)

    assert (status, result["first_fixed"]["subject"], result["first_bad"]) == (0, pond.FIX, None)
    assert max(step["number"] for step in result["steps"]) == 20
    tried = [own["title"] for own in result["timings"] if own["title"].startswith("try the")]
    assert {title.split()[2] for title in tried} == {"base", "step-20"}


def test_a_reproducer_that_mounts_an_image(board, large_config):
    board.add_crash(board.commit, c=pond.MOUNTING, config=large_config, report=pond.MOUNT_REPORT)
    status, result = command("repro", board.link, "--repeat", 1)

    assert (status, result["title"]) == (0, "WARNING in minix_fill_super")
    assert not any("the report's own" in note for note in result["notes"])


def test_the_reports_own_config_is_the_last_resort(board, history):
    hidden = pond.REPRODUCER.replace('"configfs"', '"conf" "igfs"')
    board.add_crash(board.commit, c=hidden, config=small_kernel(history).config_file.read_text())
    status, result = command("repro", board.link, "--repeat", 2, "--shrink-config", "bug.config")

    assert (status, result["title"]) == (0, pond.TITLE)
    assert any("the report's own is built" in note for note in result["notes"])
    assert parse_options(Path("bug.config").read_text(), "it") == NEEDED


def test_workers_try_several_commits_at_once(tmp_path, board, history):
    board.add_crash(board.commit, c=pond.REPRODUCER)
    with running_cluster(tmp_path / "cluster") as cluster:
        for name in "ab":  # with caches of their own, each would build a kernel from nothing
            cluster.cache(name).symlink_to(Cache.open().root)
        cluster.add_workers("a", "b")
        given = "--repro", board.link, "--base", pond.GOOD, "--tree", history[0], *SMALL
        status, result = command("bisect", *given, "--scheduler", cluster.address)

    assert (status, result["first_bad"]["subject"]) == (0, pond.GUILTY)
    assert sum(own["stage"] == "remote" for own in result["timings"]) >= 2


PANIC = (
    "Kernel panic - not syncing: sysrq triggered crash\nCall Trace:\n sysrq_handle_crash+0x1/0x20\n"
)


def on_debians_kernel(*args):
    return command(
        "repro", *args, "--kernel", debians_kernel("linux-image-cloud-amd64"), "--repeat", 1
    )


def test_a_32_bit_reproducer(board):
    source = """#include <stdlib.h>
    int main(void) { return sizeof(long) == 4 && system("echo c >/proc/sysrq-trigger"); }
    """
    board.add_crash(board.commit, manager="ci-upstream-386", c=source, report=PANIC)

    assert on_debians_kernel(board.link)[1]["outcome"] == "reproduced"


def test_a_syz_program_is_shrunk_by_its_calls(tmp_path, board):
    """A stand-in for syz-execprog, whose only call is pause()."""
    source = r"""#include <stdlib.h>
    int main(int argc, char **argv)
    {
        setenv("PROGRAM", argv[argc - 1], 1);
        return system("test -x /root/syz-executor && grep -q ^pause $PROGRAM && "
                      "echo c >/proc/sysrq-trigger");
    }
    """
    for name in ("syz-execprog", "syz-executor"):
        subprocess.run(
            ["gcc", "-static", "-xc", "-", "-o", name], input=source.encode(), check=True
        )
    board.add_crash(board.commit, syz='#{"procs":1}\ngetpid()\npause()\nsync()\n', report=PANIC)
    status, _ = on_debians_kernel(board.link, "--syz-execprog", "syz-execprog", "--shrink", "short")

    assert (status, (tmp_path / "short").read_text()) == (0, '#{"procs":1}\npause()\n')
