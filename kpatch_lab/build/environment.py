"""The environment that make runs in."""

import os
from importlib.resources import files
from pathlib import Path

from kpatch_lab.build.toolchain import tool_environment
from kpatch_lab.core import process
from kpatch_lab.core.cache import Cache, write_atomically
from kpatch_lab.core.errors import LabError

_PASSED_ON = ("CCACHE_", "DISTCC_")
_CCACHE_SETTINGS = ("CCACHE_DIR", "CCACHE_DISABLE", "CCACHE_MAXSIZE", "CCACHE_TEMPDIR")
_REMOTE_SETTINGS = ("CCACHE_REMOTE_STORAGE", "DISTCC_HOSTS")
# A kernel must follow from its key alone, so it may not record who built it or when.
_REPRODUCIBLE = {
    "KBUILD_BUILD_TIMESTAMP": "Thu Jan  1 00:00:00 UTC 1970",
    "KBUILD_BUILD_USER": "kpatch",
    "KBUILD_BUILD_HOST": "lab",
    "KBUILD_BUILD_VERSION": "1",
    "LOCALVERSION": "",
}
# The linker spends a tenth to a fifth of its time on faulting its heap in.
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


def make_environment(
    ccache: Path, scripts: Path, sandboxed: bool, own_ccache: Path | None
) -> dict[str, str]:
    """With `own_ccache`, the shared one is only read, and passes its misses on to that."""
    chosen = {name: value for name, value in os.environ.items() if name.startswith(_PASSED_ON)}
    if sandboxed:
        chosen["CCACHE_TEMPDIR"] = "/tmp"
    if own_ccache:
        # The others may hold the password of a remote store.
        chosen = {name: chosen[name] for name in _CCACHE_SETTINGS if name in chosen}
        chosen |= {"CCACHE_READONLY": "1", "CCACHE_NOSTATS": "1"}
        if "CCACHE_DISABLE" not in chosen:
            chosen["CCACHE_PREFIX"] = str(install_script("own-ccache.sh", scripts / "own-ccache"))
            chosen["KPATCH_LAB_OWN_CCACHE"] = str(own_ccache)
    usual = {"CCACHE_DIR": str(ccache), "CCACHE_NOHASHDIR": "1"}
    return tool_environment() | _REPRODUCIBLE | _HUGE_PAGES | usual | chosen


def shared_ccache(cache: Cache) -> Path:
    """The directory that builds use. Raises if they use none."""
    process.require("ccache", "ccache")
    if "CCACHE_DISABLE" in os.environ:
        raise LabError("This needs ccache, which CCACHE_DISABLE turns off.")
    return Path(os.environ.get("CCACHE_DIR") or cache.use("ccache"))


def needs_network(env: dict[str, str]) -> bool:
    return any(name in env for name in _REMOTE_SETTINGS)


def install_script(name: str, path: Path) -> Path:
    write_atomically(path, files(__package__).joinpath(name).read_text())
    path.chmod(0o755)
    return path
