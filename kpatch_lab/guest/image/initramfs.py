"""Makes the initramfs that a file in vmimages/images describes."""

import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.build.toolchain import Toolchain
from kpatch_lab.build.userspace.programs import compile_program
from kpatch_lab.core import events
from kpatch_lab.core.apt import Package, PackageUnavailable, unpack_package
from kpatch_lab.core.cache import Cache, digest, file_sha256
from kpatch_lab.core.data import VMIMAGES
from kpatch_lab.core.errors import InputError, LabError
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.guest.image.cpio import CpioWriter
from kpatch_lab.guest.image.debian import debian_archive, debian_disk
from kpatch_lab.guest.image.recipe import IMAGES, ImageRecipe, StaticProgram, recipe_for

# An archive lies in memory beside its unpacked files, and those may fill only half of the rest.
_MEMORY_PER_BYTE = 3
_FOR_PACKAGES = 256  # MiB for their programs, whatever the size of the root


@dataclass(frozen=True)
class Image:
    """A guest's user space, which any kernel of its architecture can boot."""

    archive: Path
    setup: tuple[str, ...]
    memory: int = 0  # MiB that a guest needs on top of its own to hold it
    root: Path | None = None  # a squashfs, which a guest has as a disk

    def initramfs_for(self, cache: Cache, kernel: Kernel) -> Path:
        """The image together with the kernel's modules."""
        if not any(path.is_file() for path in kernel.guest_files.rglob("*")):
            return self.archive

        def write(into: Path) -> None:
            # The kernel unpacks archives that follow one another.
            with Path(shutil.copyfile(self.archive, into / "initramfs")).open("ab") as stream:
                write_modules(kernel, stream)

        key = digest(self.archive.parent.name, kernel.key)
        return cache.entry("images", key, write) / "initramfs"


def write_modules(kernel: Kernel, stream: BinaryIO) -> None:
    archive = CpioWriter(stream)
    for path in sorted(path for path in kernel.guest_files.rglob("*") if path.is_file()):
        archive.file(str(path.relative_to(kernel.guest_files)), path.read_bytes())
    archive.finish()


def make_image(cache: Cache, toolchain: Toolchain, settings: GuestSettings) -> Image:
    recipe = recipe_for(toolchain.arch, settings)
    if not recipe.boots:
        return _initramfs(cache, toolchain, recipe)
    image = make_image(cache, toolchain, GuestSettings(image=recipe.boots))
    if not recipe.debian:
        return image
    if settings.packages:
        disk = debian_disk(cache, toolchain.arch, recipe.debian)
        return replace(image, memory=_FOR_PACKAGES, root=disk)
    root = debian_archive(cache, toolchain.arch, recipe.debian)

    def join(into: Path) -> None:
        (into / "initramfs").write_bytes(image.archive.read_bytes() + root.read_bytes())

    directory = cache.entry("images", digest(image.archive.parent.name, file_sha256(root)), join)
    megabytes = (root.stat().st_size >> 20) + 1
    return Image(directory / "initramfs", image.setup, _MEMORY_PER_BYTE * megabytes)


def compiled_agent(cache: Cache, toolchain: Toolchain) -> Path:
    """Unlike a workload it includes only the C library, so nothing is preprocessed to find it."""
    source = VMIMAGES / "agent" / "agent.c"

    def fill(into: Path) -> None:
        shutil.copy(compile_program(cache, toolchain, source, ["-s"]), into / "agent")

    key = digest(toolchain.arch.name, toolchain.description, source.read_bytes())
    return cache.entry("programs", key, fill) / "agent"


def _initramfs(cache: Cache, toolchain: Toolchain, recipe: ImageRecipe) -> Image:
    agent = compiled_agent(cache, toolchain)
    contents = {"init": agent.read_bytes()}
    for path, program in recipe.programs.items():
        binary = _static_program(cache, toolchain, Path(path).name, program, like=agent)
        contents[path] = binary.read_bytes()
    contents |= {path: (IMAGES / file).read_bytes() for path, file in recipe.files.items()}

    def write(into: Path) -> None:
        with (into / "initramfs").open("wb") as stream:
            archive = CpioWriter(stream)
            archive.character_device("dev/console", 5, 1)
            for directory in ("root", *recipe.directories):
                archive.directory(directory)
            for path, data in contents.items():
                archive.file(path, data, 0o755)
            archive.finish()

    key = digest(*recipe.directories, *contents, *contents.values())
    return Image(cache.entry("images", key, write) / "initramfs", recipe.setup)


def _static_program(
    cache: Cache, toolchain: Toolchain, name: str, program: StaticProgram, like: Path
) -> Path:
    """A static `name` for the same machine as `like`: the user's, the host's, or apt's."""
    arch = toolchain.arch
    machine = _static_machine(like)
    if chosen := os.environ.get(program.override):
        if _static_machine(Path(chosen)) != machine:
            raise InputError(f"{program.override}={chosen} is no static {arch.name} program.")
        return Path(chosen)
    for candidate in filter(None, map(shutil.which, (name, f"{name}.static", f"{name}-static"))):
        if _static_machine(Path(candidate)) == machine:
            return Path(candidate)

    def fetch(into: Path) -> None:
        with events.stage("image", f"fetch {program.package} for {arch.name}"):
            unpack_package(cache, Package(program.package, arch.debian_arch), into / "package")
        next((into / "package").glob(f"**/bin/{name}")).rename(into / name)
        shutil.rmtree(into / "package")

    try:
        return cache.entry("packages", f"{program.package}-{arch.debian_arch}", fetch) / name
    except PackageUnavailable as error:
        raise LabError(
            f"The guest needs a static {name} for {arch.name}, and {error}. "
            f"Set {program.override} to the path of one."
        ) from error


def _static_machine(path: Path) -> tuple[str, int, bool] | None:
    try:
        with path.open("rb") as file:
            elf = ELFFile(file)
            if any(elf.iter_segments("PT_INTERP")):
                return None
            return elf["e_machine"], elf.elfclass, elf.little_endian
    except (OSError, ELFError):
        return None
