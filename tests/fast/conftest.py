"""Cuts every test off from HOME, git settings, the real cache, apt's sources and the network.

The exception is the `debian` fixture, whose kernel is downloaded once and kept.
"""

import email.charset
import os
import shutil
import socket
import subprocess

import pytest

from kpatch_lab.core.cache import Cache
from kpatch_lab.core.confined import NO_SANDBOX
from kpatch_lab.source import base
from kpatch_lab.source.store import GitStore
from tests.support.debian import fetch_packages
from tests.support.inputs import TOY, Repository

_INHERITED = ("GIT_", "XDG_", "CCACHE_", "KPATCH_LAB_", "FORCE_COLOR", "DASK_", "DISTCC_")
_CHARSETS = dict(email.charset.CHARSETS)


@pytest.fixture(scope="session")
def closed_port():
    """A loopback URL that refuses connections. The port is held, so nothing else can take it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch, closed_port):
    for name in list(os.environ):
        if name.startswith(_INHERITED) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    apt = tmp_path / "apt"
    for directory in ("etc/apt/apt.conf.d", "etc/apt/preferences.d", "var/lib/apt/lists/partial"):
        (apt / directory).mkdir(parents=True)
    (apt / "etc/apt/sources.list").touch()
    (apt / "status").touch()
    (apt / "config").write_text(f'Dir "{apt}/";\nDir::State::status "{apt}/status";\n')
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("APT_CONFIG", str(apt / "config"))
    monkeypatch.setenv("KPATCH_LAB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("KPATCH_LAB_KERNEL_MIRROR", "no-such-scheme://mirror")
    monkeypatch.setenv("KPATCH_LAB_KERNEL_KEYRING", os.devnull)
    monkeypatch.setenv("KPATCH_LAB_LORE", f"{closed_port}/all")
    monkeypatch.setenv("KPATCH_LAB_SYZBOT", closed_port)
    monkeypatch.setenv(NO_SANDBOX, "0")  # --no-sandbox sets it, which must not outlast the test
    monkeypatch.setenv("KPATCH_LAB_NO_KVM", "1")
    monkeypatch.setenv("KPATCH_LAB_BUDGET", "0")
    monkeypatch.setattr(base, "INSTALLED_SOURCES", tmp_path / "usr-src")
    # Importing b4 changes how the whole process encodes mail headers.
    monkeypatch.setattr(email.charset, "CHARSETS", dict(_CHARSETS))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def debian_packages():
    """Being wider in scope, it is set up outside the isolation, and sees the host's apt."""
    return fetch_packages()


@pytest.fixture
def debian(debian_packages, isolated, monkeypatch):
    """For tests of real guests: `--kernel debian.image`, and the real cache, which has busybox."""
    monkeypatch.setenv("KPATCH_LAB_CACHE", str(debian_packages.cache.root))
    return debian_packages


@pytest.fixture(scope="session")
def static_program(tmp_path_factory):
    path = tmp_path_factory.mktemp("static") / "busybox"
    argv = ["gcc", "-static", "-x", "c", "-", "-o", path]
    subprocess.run(argv, input=b"int main(void) { return 0; }", check=True)
    return path


@pytest.fixture
def toy_guest(static_program, monkeypatch):
    """Lets a command make its guest's image without apt. The toy kernel never gets to run it."""
    monkeypatch.setenv("KPATCH_LAB_BUSYBOX", str(static_program))


@pytest.fixture
def store():
    return GitStore(Cache.open())


@pytest.fixture
def repo(tmp_path):
    """A user's git repository that holds the toy kernel, tagged v6.12."""
    shutil.copytree(TOY, tmp_path / "linux")
    return Repository.create(tmp_path / "linux")


@pytest.fixture
def shim(tmp_path, monkeypatch):
    """Puts a shell script first on PATH. In it, $real is the program that it stands for."""
    directory, path = tmp_path / "shims", os.environ["PATH"]
    directory.mkdir()
    monkeypatch.setenv("PATH", f"{directory}:{path}")

    def install(name, script):
        real = shutil.which(name, path=path)
        (directory / name).write_text(f"#!/bin/sh\nreal='{real}'\n{script}\n")
        (directory / name).chmod(0o755)

    return install
