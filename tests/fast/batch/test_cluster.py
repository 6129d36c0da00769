"""--scheduler on a real cluster. The toy kernel builds there, and then fails to boot."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from kpatch_lab.batch.cluster import client
from kpatch_lab.batch.cluster.address import checked_address
from kpatch_lab.core.errors import InputError
from tests.support.command import lab
from tests.support.dask_cluster import running_cluster
from tests.support.faults import Pause, wait_for
from tests.support.inputs import write

pytestmark = pytest.mark.builds


@pytest.fixture
def start(repo, toy_guest):
    repo.commit("Raise the answer", {"include/answer.h": "#define ANSWER 43\n"})
    write("fast.config", "CONFIG_FAST=y\n")

    def start(address):
        argv = ["run", "v6.12..", "--tree", repo.path, "--config", "fast.config", "--out", "out"]
        return subprocess.Popen(
            [sys.executable, "-m", "kpatch_lab", *argv, "--scheduler", address],
            stderr=subprocess.PIPE,
            text=True,
        )

    return start


def worker_of(command):
    said = command.communicate(timeout=120)[1]
    result = json.loads(Path("out/result.json").read_text())
    assert "without PVH ELF Note" in result["cause"], said
    assert "CONFIG_FAST=y" in Path("out/x86_64/base/kernel.config").read_text()
    (remote,) = (timing for timing in result["timings"] if timing["stage"] == "remote")
    took_the_base = "take the base" in Path("out/x86_64/worker/progress.log").read_text()
    return remote["outcome"].removeprefix("worker "), took_the_base


def test_tasks_go_to_the_base_and_outlast_their_worker(tmp_path, start, shim):
    pause = Pause(tmp_path)
    # Just outside QEMU's sandbox, within which the test's files are hidden.
    shim("bwrap", f'case "$*" in *" -kernel "*) {pause.shell}; esac; exec "$real" "$@"')
    with running_cluster(tmp_path / "c") as cluster:
        cluster.add_workers("a", "b")
        first, took_the_base = worker_of(start(cluster.address))
        assert took_the_base
        assert [worker_of(start(cluster.address)) for _ in range(2)] == [(first, False)] * 2

        pause.armed.touch()
        with start(cluster.address) as abandoned:
            wait_for(pause.reached.exists, "the task", 60)
            abandoned.kill()
        wait_for(lambda: not cluster.children(first), "the task to be called off", 30)

        pause.reached.unlink()
        command = start(cluster.address)
        wait_for(pause.reached.exists, "the task", 60)
        assert cluster.children(first)
        cluster.workers[first].kill()
        wait_for(lambda: not cluster.children(first), "the worker's children to end", 30)
        pause.armed.unlink()
        assert worker_of(command) == ({"a": "b", "b": "a"}[first], True)
    assert not Path("cache/workspaces").exists()


def test_a_stored_verdict_does_not_outlast_the_workers_compiler(tmp_path, repo, toy_guest, shim):
    repo.commit("Break it", {"Makefile": "$(error broken)\n"})
    newer = tmp_path / "newer"
    on_a_worker = f'[ "$1$TMPDIR" = --version{tmp_path}/c/a ]'
    shim("gcc", f'{on_a_worker} && cat {newer} 2>/dev/null && exit; exec "$real" "$@"')
    with running_cluster(tmp_path / "c") as cluster:
        cluster.add_workers("a")

        def is_reused():
            argv = ("--each", "v6.12..", "--tree", str(repo.path), "--out", "out")
            # With an option that the base lacks, the series fails before the toy must boot.
            done = lab("run", *argv, "--config", "CONFIG_NEW=y", "--scheduler", cluster.address)
            assert done.exit_code == 1, done.output
            return "from an earlier run" in done.output

        assert [is_reused(), is_reused()] == [False, True]
        newer.write_text("gcc 99\n")
        assert not is_reused()


def test_tls(tmp_path, start, monkeypatch):
    done = lab("run", "x", "--scheduler", "tls://127.0.0.1:1")
    assert (done.exit_code, "needs certificates" in done.stderr) == (2, True)

    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=lab -keyout key.pem -out cert.pem"
    subprocess.run(make.split(), check=True, capture_output=True)
    prefix = "DASK_DISTRIBUTED__COMM__TLS__"
    monkeypatch.setenv(f"{prefix}CA_FILE", str(tmp_path / "cert.pem"))
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        monkeypatch.setenv(f"{prefix}{role}__CERT", str(tmp_path / "cert.pem"))
        monkeypatch.setenv(f"{prefix}{role}__KEY", str(tmp_path / "key.pem"))
    with running_cluster(tmp_path / "c", "tls") as cluster:
        cluster.add_workers("a")
        assert cluster.address.startswith("tls://")
        assert worker_of(start(cluster.address)) == ("a", True)


def test_a_cluster_without_workers_or_a_scheduler_is_inconclusive(
    tmp_path, start, repo, closed_port, monkeypatch
):
    monkeypatch.setattr(client, "SECONDS_WITHOUT_WORKERS", 0.3)
    monkeypatch.setattr(client, "SECONDS_TO_CONNECT", 1)
    argv = ("run", "v6.12..", "--tree", str(repo.path), "--scheduler")
    done = lab(*argv, closed_port.removeprefix("http://"))
    assert (done.exit_code, "Cannot reach the scheduler" in done.stdout) == (3, True)
    done = lab(*argv, closed_port.removeprefix("http://"), "--each", "--out", "out")
    assert done.exit_code == 3
    assert "1 inconclusive" in (tmp_path / "out/index.html").read_text()
    monkeypatch.setattr(client, "SECONDS_TO_CONNECT", 30)
    with running_cluster(tmp_path / "c") as cluster:
        done = lab(*argv, cluster.address)
        assert (done.exit_code, "has had no worker" in done.stdout) == (3, True)
        assert lab(*argv, cluster.address, "--share", ".").exit_code == 2


def test_only_loopback_does_without_tls():
    for fine in ("tcp://127.0.0.1:1", "tcp://[::1]:1", "tcp://localhost:1", "tls://example.org:1"):
        assert checked_address(fine) == fine
    for text in ("example.org:8786", "tcp://192.0.2.1:1", "tcp://localhost.example.org:1"):
        with pytest.raises(InputError, match="beyond loopback"):
            checked_address(text)
    for text in ("", "localhost", "ws://localhost:1", "tcp://a@localhost:1", "tls://a:1/b", "[:1"):
        with pytest.raises(InputError, match="no address"):
            checked_address(text)
