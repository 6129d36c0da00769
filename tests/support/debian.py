"""Debian's cloud kernel, which gives tests a real guest and real drgn without a build."""

import platform
from dataclasses import dataclass
from pathlib import Path

import pytest

from kpatch_lab.build.toolchain import find_toolchain
from kpatch_lab.core import apt
from kpatch_lab.core.arch import load_arch
from kpatch_lab.core.cache import Cache
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.guest.image.initramfs import make_image

# It depends on the debug package of the current point release, whose name holds the release.
_NEWEST = "linux-image-cloud-amd64-dbg"


@dataclass(frozen=True)
class Packages:
    cache: Cache
    image: Path
    debug: Path

    @property
    def release(self):
        return self.image.name.partition("_")[0].removeprefix("linux-image-")


def fetch_packages():
    """Into the user's real cache, once. On Debian, a failure to get them is an error."""
    cache = Cache.open()

    def download(into):
        def get(name):
            return apt.download_package(cache, apt.Package(name, "amd64"), into)

        pointer = get(_NEWEST)
        debug = next(name for name in apt.dependencies(pointer) if name.endswith("-dbg"))
        pointer.unlink()
        get(debug)
        get(debug.removesuffix("-dbg"))

    try:
        directory = cache.entry("packages", _NEWEST, download)
    except apt.PackageUnavailable as error:
        system = platform.freedesktop_os_release()
        if system["ID"] == "debian":
            raise
        pytest.skip(
            f"NOT TESTED: real guests and drgn. They boot Debian's kernel package, and on "
            f"{system['NAME']} {error}. `make test-kernels` builds a kernel instead."
        )
    make_image(cache, find_toolchain(load_arch("x86_64")), GuestSettings())  # while apt is in reach
    (debug,) = directory.glob("*-dbg_*.deb")
    (image,) = set(directory.glob("*.deb")) - {debug}
    return Packages(cache, image, debug)
