"""A built kernel, as it lies in the store."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kpatch_lab.build.config.request import Config, parse_options
from kpatch_lab.build.confinement import disarm
from kpatch_lab.build.modules import index_modules
from kpatch_lab.build.objects.records import compiled_files, inside, module_names
from kpatch_lab.build.workspace import Workspace
from kpatch_lab.core.arch import Arch
from kpatch_lab.core.data import Model
from kpatch_lab.core.errors import LabError

GIVEN_IMAGE = "image"  # a prebuilt kernel's, or another than the architecture's usual one
EXTERNAL_MODULES = "external-modules"
_PREBUILT = "prebuilt.json"
_STRIP = 'into=$1; shift; for name; do "$0" --strip-debug "./$name" "$into/$name"; done'
_MODULES_AT_ONCE = 1000


class Prebuilt(Model):
    """What was found out about a kernel that was built elsewhere."""

    arch: str
    size_in_memory: int
    why_no_drgn: str  # empty if nothing is known to be missing
    notes: tuple[str, ...]

    @classmethod
    def read(cls, directory: Path) -> "Prebuilt | None":
        path = directory / _PREBUILT
        return cls.model_validate_json(path.read_bytes()) if path.exists() else None

    def write(self, directory: Path) -> None:
        (directory / _PREBUILT).write_text(self.model_dump_json(), encoding="utf-8")


@dataclass(frozen=True)
class Kernel:
    directory: Path
    arch: Arch

    @property
    def key(self) -> str:
        return self.directory.name

    @cached_property
    def prebuilt(self) -> Prebuilt | None:
        return Prebuilt.read(self.directory)

    @property
    def vmlinux(self) -> Path:
        """A prebuilt kernel may lack it."""
        return self.directory / "vmlinux"

    @property
    def image(self) -> Path:
        given = self.directory / GIVEN_IMAGE
        return given if given.exists() else self.directory / Path(self.arch.image).name

    @property
    def config_file(self) -> Path:
        return self.directory / "config"

    @property
    def build_log(self) -> Path:
        return self.directory / "build.log"

    @property
    def headers(self) -> Path:
        """The tree's installed UAPI headers. Where it is empty, the compiler's own are used."""
        return self.directory / "include"

    @property
    def guest_files(self) -> Path:
        """What this kernel adds to the guest's root: its modules, without debug info."""
        return self.directory / "root"

    @cached_property
    def debug_modules(self) -> dict[str, Path]:
        """Modules with their debug info, by the name that the kernel gives them."""
        found = (self.directory / "modules").rglob("*.ko")
        return {path.stem.replace("-", "_"): path for path in found}

    @cached_property
    def external_modules(self) -> tuple[str, ...]:
        """Those of --module, which a guest loads as it boots."""
        path = self.directory / EXTERNAL_MODULES
        return tuple(path.read_text().split()) if path.exists() else ()

    @cached_property
    def release(self) -> str:
        return inside((self.directory / "release").read_text().strip())

    @cached_property
    def config(self) -> Config:
        """Empty for a prebuilt kernel whose config is unknown."""
        return parse_options(self.config_file.read_text(encoding="utf-8"), str(self.config_file))

    @cached_property
    def compiled_files(self) -> frozenset[str]:
        return frozenset((self.directory / "compiled").read_text().splitlines())


def save_kernel(workspace: Workspace, image: str, log: str, into: Path) -> None:
    """Copy what was just built out of the workspace."""
    objects = workspace.objects
    kernel = Kernel(into, workspace.toolchain.arch)
    _copy(objects / "vmlinux", kernel.vmlinux)
    if image != "vmlinux":
        _copy(objects / image, kernel.image if image == kernel.arch.image else into / GIVEN_IMAGE)
    _copy(objects / ".config", kernel.config_file)
    _copy(objects / "include" / "config" / "kernel.release", into / "release")
    kernel.build_log.write_text(log, encoding="utf-8")

    _save_headers(workspace, kernel.headers)

    if modules := [f"{module}.ko" for module in module_names(workspace)]:
        for name in modules:
            _copy(objects / name, into / "modules" / name)
        in_guest = kernel.guest_files / "lib/modules" / kernel.release
        _strip(workspace, modules, in_guest / "kernel")
        # By these, modprobe succeeds for what is built in.
        for name in ("modules.builtin", "modules.builtin.modinfo"):
            if (objects / name).is_file():
                _copy(objects / name, in_guest / name)
        index_modules(kernel.guest_files, kernel.release)
    (into / "compiled").write_text("\n".join(compiled_files(workspace)))


def _strip(workspace: Workspace, modules: list[str], into: Path) -> None:
    """objcopy reads what a series has made, so it runs where the build did."""
    for name in modules:
        (into / name).parent.mkdir(parents=True, exist_ok=True)
    for first in range(0, len(modules), _MODULES_AT_ONCE):
        names = modules[first : first + _MODULES_AT_ONCE]
        argv = ["sh", "-ec", _STRIP, workspace.toolchain.binutil("objcopy"), str(into), *names]
        done = workspace.run(argv, in_objects=True, output=into)
        if done.returncode:
            raise LabError(f"Cannot strip the kernel's modules:\n{done.log}")
    disarm(into)


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


def _save_headers(workspace: Workspace, into: Path) -> None:
    """Most kernels of a workspace have the same thousand UAPI headers, so they are linked."""
    installed = workspace.objects / "usr" / "include"
    for directory, _, names in os.walk(installed):
        below = os.path.relpath(directory, installed)
        # An untrusted Makefile can give a file any time, so private objects share with no others.
        target, shared = into / below, workspace.directory.records / "headers" / below
        if headers := [name for name in names if name.endswith(".h")]:
            target.mkdir(parents=True, exist_ok=True)
            shared.mkdir(parents=True, exist_ok=True)
        for name in headers:
            _share(f"{directory}/{name}", f"{shared}/{name}", f"{target}/{name}")


def _share(source: str, shared: str, target: str) -> None:
    """`source` itself cannot be linked, since kbuild writes over it in place."""
    with suppress(OSError):
        if _stamp(source) == _stamp(shared):
            os.link(shared, target)
            return
    shutil.copyfile(source, target)
    os.utime(target, ns=(_stamp(source)[1],) * 2)
    with suppress(FileNotFoundError):
        os.unlink(shared)
    with suppress(OSError):  # not every file system has links
        os.link(target, shared)


def _stamp(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns
