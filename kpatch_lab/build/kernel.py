"""A built kernel, as it lies in the store."""

import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kpatch_lab.build.config import Options, parse_options
from kpatch_lab.build.objects import compiled_files, inside, module_names
from kpatch_lab.build.workspace import Workspace
from kpatch_lab.core import process
from kpatch_lab.core.arch import Arch


@dataclass(frozen=True)
class Kernel:
    folder: Path
    arch: Arch

    @property
    def key(self) -> str:
        return self.folder.name

    @property
    def vmlinux(self) -> Path:
        return self.folder / "vmlinux"

    @property
    def image(self) -> Path:
        return self.folder / Path(self.arch.image).name

    @property
    def config_file(self) -> Path:
        return self.folder / "config"

    @property
    def build_log(self) -> Path:
        return self.folder / "build.log"

    @property
    def headers(self) -> Path:
        """The tree's installed UAPI headers."""
        return self.folder / "include"

    @property
    def guest_files(self) -> Path:
        """What this kernel adds to the guest's root: its modules, without debug info."""
        return self.folder / "root"

    @cached_property
    def debug_modules(self) -> dict[str, Path]:
        """Modules with their debug info, by the name that the kernel gives them."""
        found = (self.folder / "modules").rglob("*.ko")
        return {path.stem.replace("-", "_"): path for path in found}

    @cached_property
    def release(self) -> str:
        return inside((self.folder / "release").read_text().strip())

    @cached_property
    def config(self) -> Options:
        return parse_options(self.config_file.read_text(encoding="utf-8"), str(self.config_file))

    @cached_property
    def compiled_files(self) -> frozenset[str]:
        return frozenset((self.folder / "compiled").read_text().splitlines())

    @cached_property
    def module_sources(self) -> frozenset[str]:
        """The C files that went into modules."""
        listing = self.folder / "in-modules"
        return frozenset(listing.read_text().splitlines() if listing.exists() else ())


def save_kernel(workspace: Workspace, log: str, into: Path) -> None:
    """Copy what was just built out of the workspace."""
    objects = workspace.objects
    kernel = Kernel(into, workspace.toolchain.arch)
    for name in {"vmlinux", kernel.arch.image}:
        _copy(objects / name, into / Path(name).name)
    _copy(objects / ".config", kernel.config_file)
    _copy(objects / "include" / "config" / "kernel.release", into / "release")
    kernel.build_log.write_text(log, encoding="utf-8")

    installed = objects / "usr" / "include"
    for header in installed.rglob("*.h"):
        _copy(header, kernel.headers / header.relative_to(installed))

    modules = module_names(workspace) if kernel.config.get("MODULES") == "y" else []
    for module in modules:
        built = objects / f"{module}.ko"
        _copy(built, into / "modules" / f"{module}.ko")
        stripped = kernel.guest_files / "lib/modules" / kernel.release / "kernel" / f"{module}.ko"
        stripped.parent.mkdir(parents=True, exist_ok=True)
        process.output([workspace.toolchain.objcopy, "--strip-debug", built, stripped])
    members = [name for it in modules for name in (objects / f"{it}.mod").read_text().split()]
    (into / "compiled").write_text("\n".join(compiled_files(workspace, members)))
    (into / "in-modules").write_text("\n".join(f"{name[:-2]}.c" for name in members))


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
