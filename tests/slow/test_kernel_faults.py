"""Faults on a real kernel. The cache is overlaid, so that none of the damage stays."""

import json
import os
import secrets
import shutil
import sys
from pathlib import Path

import pytest

from kpatch_lab.core.cache import Cache
from tests.support.faults import FAULTS, Pause, contents, small_host
from tests.support.lab import COMMAND, lab, on_reading_fscaps, outcomes, write_patch

RIGHT = {"test_fixed": "fixed", "test_proves_nothing": "unproven"}
CHECKS = """
import subprocess, tempfile, pytest

@pytest.mark.proves
def test_fixed(guest):
    assert guest.run("cat /sys/kernel/fscaps").stdout == "{word}"

@pytest.mark.proves
def test_proves_nothing(guest):
    # A fault on the base alone would make it look fixed.
    if guest.run("cat /sys/kernel/fscaps").stdout != "{word}":
        subprocess.run(["sh", "-c", {pause!r}])
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(guest.get("/proc/version") * 9999)
        file.write(b"more")
"""
# The command, which pauses as it opens the file for its result.
BEFORE_THE_RESULT = """
import subprocess, sys
from kpatch_lab.cli import main
sys.addaudithook(lambda name, args: name == "open" and ".result.json." in str(args[0])
                 and subprocess.run(["sh", "-c", {pause!r}]))
main()
"""
SHIMS = {
    "build": ("ld", 'case "$*" in *"-o vmlinux "*) echo half >vmlinux; PAUSE; esac'),
    "boot": (
        "qemu-system-x86_64",
        'case "$*" in *-incoming*) ;; *-kernel*) (sleep 0.4; PAUSE) >/dev/null 2>&1 & esac',
    ),
}


class Run:
    def __init__(self, host, directory, word):
        self.host, self.pause = host, Pause(directory)
        self.series, self.shims = directory / "series", directory / "shims"
        self.out, self.command = host.disk / directory.name, COMMAND
        # A shim pauses by files that the sandbox would hide.
        self.env = {"PATH": f"{self.shims}:{os.environ['PATH']}", "KPATCH_LAB_NO_SANDBOX": "1"}
        self.shims.mkdir()
        self.write(word)

    def write(self, word, pause=""):
        self.word = word
        write_patch(self.series / "1.patch", "say", saying(word))
        (self.series / "test_x.py").write_text(CHECKS.format(word=word, pause=pause))

    def shim(self, program, script):
        script = script.replace("PAUSE", self.pause.shell)
        text = f'#!/bin/sh\n{script}\nexec {shutil.which(program)} "$@"\n'
        (self.shims / program).write_text(text)
        (self.shims / program).chmod(0o755)

    def pause_at(self, stage):
        if stage in SHIMS:
            self.shim(*SHIMS[stage])
        if stage == "build":
            self.write(secrets.token_hex(4))
        elif stage == "boot":  # no snapshot has this command line
            cmdline = f'[guest]\ncmdline = "x={secrets.token_hex(4)}"\n'
            (self.series / "series.toml").write_text(cmdline)
        elif stage == "check":
            self.write(self.word, self.pause.shell)
        else:
            self.command = [sys.executable, "-c", BEFORE_THE_RESULT.format(pause=self.pause.shell)]

    @property
    def argv(self):
        return [*self.command, "run", self.series, "--base", "6.12", "--out", self.out]

    def stored(self):
        path = self.host.seen(self.out) / "result.json"
        return json.loads(path.read_text()) if path.exists() else None

    def succeeds(self):
        done = self.host.run(*self.argv, **self.env)
        assert (done.returncode, outcomes(self.stored())) == (1, RIGHT), done.stderr
        assert self.host.leftovers(Cache.open().root) == []
        return done.stderr


def saying(word):
    return on_reading_fscaps(f'return sprintf(buf, "{word}");')


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    # First outside, so that the workspace has not far to go.
    patch = write_patch(tmp_path_factory.mktemp("x") / "1.patch", "a", saying(secrets.token_hex(4)))
    assert lab("exec", patch, "--base", "6.12", "--no-sandbox", "--", "true").returncode == 0
    assert lab("cache", "--prune", "--max-size", "999T").returncode == 0
    with small_host(Cache.open().root) as host:
        yield host


@pytest.fixture
def run(host, tmp_path):
    return Run(host, tmp_path, "faults")


@pytest.mark.parametrize(
    ("stage", "fault"),
    [
        *((stage, fault) for stage in ("build", "boot", "check", "report") for fault in FAULTS),
        ("boot", "QEMU killed"),
        ("check", "QEMU killed"),
    ],
)
def test_a_fault_gives_no_wrong_verdict_and_the_next_run_succeeds(run, stage, fault):
    run.pause_at(stage)
    before = contents(run.series)
    hit = run.host.run_into(fault, run.pause, *run.argv, **run.env)

    if fault in ("full disk", "QEMU killed"):
        assert hit.returncode == 3, hit.stderr
    if result := run.stored():
        assert result["verdict"] == "inconclusive"
        assert all(outcome in (RIGHT[name], "error") for name, outcome in outcomes(result).items())
    run.succeeds()
    assert contents(run.series) == before


@pytest.mark.parametrize(("name", "redone"), [("vmlinux", "build"), ("state", "boot")])
def test_a_truncated_kernel_or_snapshot_is_made_again(run, name, redone):
    run.write(secrets.token_hex(4))
    cache = run.host.seen(Cache.open().root)
    old = set(cache.glob(f"*/*/{name}"))
    run.succeeds()
    (made,) = (path for path in set(cache.glob(f"*/*/{name}")) - old if _is_of(path, run.word))
    size = made.stat().st_size
    os.truncate(made, size // 2)

    run.succeeds()
    (timing,) = (
        timing for timing in run.stored()["timings"] if f"{redone} the patched" in timing["title"]
    )
    assert timing["outcome"] != "stored already"
    assert made.stat().st_size > size * 0.9


def _is_of(path: Path, word):
    return word.encode() in path.read_bytes()
