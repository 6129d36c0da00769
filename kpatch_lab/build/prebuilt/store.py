"""Copies a prebuilt kernel into the cache, once for each state of its files."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from kpatch_lab.build.boot_image import survives_pvh_entry
from kpatch_lab.build.config.request import Config, format_options, parse_options
from kpatch_lab.build.kernel import GIVEN_IMAGE, Kernel, Prebuilt
from kpatch_lab.build.modules import Module, index_modules, read_module
from kpatch_lab.build.prebuilt.contents import KernelImage, Vmlinux, read_image, read_vmlinux
from kpatch_lab.build.prebuilt.files import BUILT_IN_LIST, Files, find_files
from kpatch_lab.build.prebuilt.needs import Abilities
from kpatch_lab.build.prebuilt.parts import KernelPart, Parts, only
from kpatch_lab.build.toolchain import find_toolchain
from kpatch_lab.core import events
from kpatch_lab.core.arch import Arch, load_arch
from kpatch_lab.core.cache import Cache, digest
from kpatch_lab.core.confined import strip_module
from kpatch_lab.core.errors import InputError

_LAYOUT = "2"  # of an entry; a new number has every kernel read again


def prebuilt_kernel(cache: Cache, named: Sequence[Path]) -> Kernel:
    """The user's files are only read, and the result does not depend on them afterwards."""
    try:
        files = find_files(named)
        stamps = files.stamps()

        def fill(into: Path) -> None:
            with events.stage("build", "read the prebuilt kernel"):
                _store(files, into)
            if files.stamps() != stamps:
                raise InputError("The kernel's files changed while they were read. Try again.")

        directory = cache.entry("prebuilt", digest(_LAYOUT, *stamps), fill)
    except (PermissionError, FileNotFoundError) as error:
        if Path(error.filename or cache.root).is_relative_to(cache.root):
            raise
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    record = Prebuilt.read(directory)
    assert record
    return Kernel(directory, load_arch(record.arch))


def _store(files: Files, into: Path) -> None:
    parts = Parts(into / "scratch")
    parts.add(files.parts)
    image, elf = only(parts.images, "image"), only(parts.vmlinuxes, "vmlinux")
    vmlinux = read_vmlinux(elf) if elf else None
    arch, contents = _what_boots(image, vmlinux, parts.spare())
    kernel, release = Kernel(into, arch), contents.release
    config = _config(contents, parts)
    modules, notes = _modules_of(release, parts.modules)
    abilities = Abilities(arch, config, contents, {module.name for module in modules})
    abilities.require_agent()
    if not image and not survives_pvh_entry(".".join(re.findall(r"\d+", release)[:2]), config):
        notes.append("With its sanitizer, vmlinux may not boot by itself. Name its bzImage too.")

    record = Prebuilt(
        arch=arch.name,
        size_in_memory=vmlinux.size_in_memory if vmlinux else contents.path.stat().st_size,
        why_no_drgn=_why_no_debug_info(vmlinux) or abilities.why_no_drgn(),
        notes=(*notes, *abilities.warnings()),
    )
    record.write(into)
    (into / "release").write_text(release)
    (into / "compiled").touch()
    kernel.config_file.write_text(format_options(config), encoding="utf-8")
    origins = "".join(f"  {path}\n" for path in files.parts)
    kernel.build_log.write_text(f"Built elsewhere:\n{origins}", errors="backslashreplace")
    if image:
        _take(image.path, into / GIVEN_IMAGE, parts)
    if elf:
        _take(elf.path, kernel.vmlinux, parts)
    kernel.headers.mkdir()
    if files.headers:
        for header in files.headers.rglob("*.h"):
            _take(header, kernel.headers / header.relative_to(files.headers), parts)
    _install_modules(kernel, modules, parts)
    index_modules(kernel.guest_files, release, abilities.boot_modules)
    shutil.rmtree(parts.scratch)


def _what_boots(
    image: KernelPart | None, vmlinux: Vmlinux | None, spare: Path
) -> tuple[Arch, KernelImage]:
    elf = vmlinux.part if vmlinux else None
    if image and image.arch:
        contents = read_image(image, spare)
        if elf and vmlinux and not contents.holds(vmlinux.build_id or vmlinux.contents.banner):
            releases = (vmlinux.contents.release, contents.release)
            how = "two builds of {}" if len(set(releases)) == 1 else "{} and {}"
            raise InputError(
                f"{elf.label} does not belong to {image.label}: they are {how.format(*releases)}."
            )
        return image.arch, contents
    if not (elf and elf.arch and elf.arch.prebuilt and vmlinux):
        raise InputError("There is no kernel image or vmlinux in what --kernel names.")
    if not vmlinux.boots_by_pvh:
        by_itself = " without CONFIG_PVH=y" if elf.arch.image == "vmlinux" else ""
        raise InputError(
            f"QEMU cannot boot {elf.label}{by_itself}. "
            f"Build {elf.arch.prebuilt.image}, or name that image with another --kernel."
        )
    return elf.arch, vmlinux.contents


def _config(contents: KernelImage, parts: Parts) -> Config:
    """The kernel's own copy comes first: a .config may have been edited since the build."""
    if embedded := contents.embedded_config():
        return parse_options(embedded, "the kernel's own config")
    part = only(parts.configs, "config")
    return parse_options(part.path.read_text(errors="replace"), part.label) if part else {}


def _modules_of(release: str, parts: list[KernelPart]) -> tuple[list[Module], list[str]]:
    modules = [read_module(part.path, part.label) for part in parts]
    for module, part in zip(modules, parts, strict=True):
        if not re.fullmatch(r"[\w+.,-]+", module.name, re.A):
            raise InputError(f"{part.label} has a name that no module can have.")
    # What a debug package has of a module may hold nothing but the debug info.
    own = [ko for ko in modules if ko.release == release or (ko.has_debug_info and not ko.release)]
    others = ", ".join(sorted({module.release for module in modules} - {release, ""}))
    if others and not any(module.release for module in own):
        raise InputError(f"The modules are for {others}, but the kernel is {release}.")
    return own, [f"Modules for {others} are left out."] if others else []


def _why_no_debug_info(vmlinux: Vmlinux | None) -> str:
    if vmlinux is None:
        return "there is no vmlinux; name it, or the debug package, with another --kernel"
    if not vmlinux.has_debug_info:
        return f"{vmlinux.part.label} has no debug info, which CONFIG_DEBUG_INFO_DWARF5=y brings"
    return ""


def _install_modules(kernel: Kernel, modules: list[Module], parts: Parts) -> None:
    top = kernel.guest_files / "lib/modules" / kernel.release
    (top / "kernel").mkdir(parents=True)
    plain = {module.name: module for module in modules if not module.has_debug_info}
    debug = {module.name: module for module in modules if module.has_debug_info}
    objcopy = find_toolchain(kernel.arch).binutil("objcopy") if debug.keys() - plain.keys() else ""
    for name, module in (debug | plain).items():
        target = top / "kernel" / module.path.name
        if name in plain:
            _take(module.path, target, parts)
        elif module.release and kernel.config.get("MODULE_SIG_FORCE") == "y":
            shutil.copyfile(module.path, target)  # stripping would take the signature off
        elif module.release:
            strip_module(objcopy, module.path, target)
    for module in debug.values():
        _take(module.path, kernel.directory / "modules" / module.path.name, parts)
    if parts.built_in_list:
        _take(parts.built_in_list, top / BUILT_IN_LIST, parts)


def _take(source: Path, target: Path, parts: Parts) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_relative_to(parts.scratch):
        source.rename(target)
    else:
        shutil.copyfile(source, target)
