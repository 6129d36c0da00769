"""Debian's kernel packages for the other architectures."""

import pytest
from lab import lab

from kpatch_lab.core import apt
from kpatch_lab.core.cache import Cache


@pytest.mark.parametrize(
    ("newest", "architecture", "machine"),
    [("linux-image-cloud-arm64", "arm64", "aarch64"), ("linux-image-s390x", "s390x", "s390x")],
)
def test_the_package_tells_the_architecture(newest, architecture, machine):
    cache = Cache.open()

    def fetch(into):
        pointer = apt.download_package(cache, apt.Package(newest, architecture), into)
        apt.download_package(cache, apt.Package(apt.dependencies(pointer)[0], architecture), into)
        pointer.unlink()

    (package,) = cache.entry("packages", newest, fetch).glob("*.deb")
    script = "uname -m; modprobe dummy && ls /sys/class/net"
    done = lab("exec", "--kernel", package, "--", script)

    assert done.stdout.split() == [machine, "dummy0", "lo"], done.stderr
