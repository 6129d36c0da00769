"""A real Dask scheduler and workers on loopback, each worker with a cache of its own."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager

from tests.support.faults import processes_with, wait_for

DASK = [sys.executable, "-m", "dask"]


class Cluster:
    def __init__(self, directory, stack, protocol):
        self.directory, self._stack, self.workers = directory, stack, {}
        self._local = ["--host", "127.0.0.1", "--protocol", protocol, "--no-dashboard"]
        self._local += ["--dashboard-address", "127.0.0.1:0"]
        listing = directory / "scheduler.json"
        self._start("scheduler", "scheduler", "--port", "0", "--scheduler-file", listing)
        wait_for(lambda: listing.exists() and listing.read_text().endswith("}"), "Dask", 60)
        self.address = json.loads(listing.read_text())["address"]

    def cache(self, name):
        return self.directory / f"cache-{name}"

    def add_workers(self, *names, **env):
        for name in names:
            options = ("--name", name, "--nthreads", "1", "--no-nanny")
            self.workers[name] = self._start(name, "worker", self.address, *options, **env)
        for name in names:
            log = self.directory / f"{name}.log"
            wait_for(lambda log=log: "Registered to" in log.read_text(), f"worker {name}", 60)

    def children(self, name):
        found = processes_with(f"TMPDIR={self.directory / name}")
        return [words for pid, words in found.items() if pid != self.workers[name].pid]

    def _start(self, name, *words, **env):
        (self.directory / name).mkdir()
        env |= {"KPATCH_LAB_CACHE": str(self.cache(name)), "TMPDIR": str(self.directory / name)}
        with (self.directory / f"{name}.log").open("w") as log:
            started = subprocess.Popen(
                [*DASK, *map(str, words), *self._local],
                env={**os.environ, **env},
                cwd=self.directory / name,
                stdout=log,
                stderr=log,
            )
        self._stack.callback(started.wait)
        self._stack.callback(started.kill)
        return started


@contextmanager
def running_cluster(directory, protocol="tcp"):
    directory.mkdir()
    with ExitStack() as stack:
        yield Cluster(directory, stack, protocol)
