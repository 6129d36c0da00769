"""Runs untrusted code in bubblewrap: no network, no home, and nothing writable unasked."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kpatch_lab.core import process
from kpatch_lab.core.errors import LabError

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store", "/gnu/store"),
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/ld.so.conf", "/etc/ld.so.conf.d"),
)
_NAME_LOOKUP = ("/etc/hosts", "/etc/nsswitch.conf", "/etc/resolv.conf")
# A toolchain's prefix may be the home directory itself, so only these parts of it are shown.
_PARTS_OF_A_PREFIX = ("lib", "lib64", "libexec", "include", "share/bison", "*-linux*")
_APPARMOR_FIX = """\
Where AppArmor blocks it, as on Ubuntu 24.04, load Ubuntu's profile for bubblewrap:
  sudo apt-get install apparmor-profiles
  sudo install -m 644 /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/
  sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict
Elsewhere, as in a container, it needs permission to create user namespaces."""


@dataclass(frozen=True)
class Sandbox:
    """Everything keeps its path, apart from `mounted`, which maps paths inside to directories."""

    programs: Sequence[str] = ()
    readable: Sequence[Path] = ()
    writable: Sequence[Path] = ()
    mounted: Mapping[Path, Path] = field(default_factory=dict)
    network: bool = False
    devices: Sequence[Path] = ()
    mounted_read_only: bool = False
    tmp: Path | None = None  # the directory to use as /tmp, which is otherwise held in memory

    def wrap(self, argv: process.Argv, cwd: Path) -> list[str | Path]:
        """Run the result with an environment that holds no secret."""
        words: list[str | Path] = [process.require("bwrap", "bubblewrap")]
        words += ["--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
        words += ["--proc", "/proc", "--dev", "/dev"]
        words += ["--bind", self.tmp, "/tmp"] if self.tmp else ["--tmpfs", "/tmp"]
        words += ["--setenv", "HOME", "/tmp", "--setenv", "TMPDIR", "/tmp"]
        words += ["--share-net"] if self.network else []
        for name in (*_SYSTEM, *(_NAME_LOOKUP if self.network else ())):
            if os.path.islink(name) and os.path.dirname(name) == "/":
                words += ["--symlink", os.readlink(name), name]
            else:
                words += ["--ro-bind-try", name, name]
        for path in dict.fromkeys([*_installed_aside(self.programs), *self.readable]):
            words += ["--ro-bind-try", path, path]
        for inside, directory in {**{path: path for path in self.writable}, **self.mounted}.items():
            read_only = self.mounted_read_only and inside in self.mounted
            words += ["--ro-bind" if read_only else "--bind", directory, inside]
        for device in self.devices:
            words += ["--dev-bind", device, device]
        # Both are held in memory, which files in them would fill.
        words += ["--remount-ro", "/dev", "--remount-ro", "/"]
        return [*words, "--chdir", cwd, "--", *argv]


def _installed_aside(programs: Sequence[str]) -> Iterator[Path]:
    for found in filter(None, map(shutil.which, programs)):
        for directory in (Path(found).absolute().parent, Path(found).resolve().parent):
            if not any(directory.is_relative_to(system) for system in _SYSTEM):
                yield directory
                if directory.name == "bin":
                    for part in _PARTS_OF_A_PREFIX:
                        yield from directory.parent.glob(part)


def try_sandbox() -> str:
    """bubblewrap's version, if it can do its job here."""
    env = {"PATH": os.environ.get("PATH", os.defpath)}
    # By its full path, since the sandbox may hide every directory on PATH.
    done = process.run(Sandbox().wrap(["/bin/sh", "-c", ":"], Path("/")), env=env)
    if done.returncode:
        raise LabError(f"bubblewrap cannot run here: {done.stderr.strip()}\n{_APPARMOR_FIX}")
    return process.output(["bwrap", "--version"]).strip()
