"""Copies a kernel out of its workspace. What an earlier kernel has too is linked instead."""

import filecmp
import os
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from kpatch_lab.build.confinement import disarm
from kpatch_lab.build.kernel import GIVEN_IMAGE, IMAGE_DIGEST, STAND_INS, Kernel
from kpatch_lab.build.modules import index_modules
from kpatch_lab.build.objects.records import compiled_files, module_names, module_objects
from kpatch_lab.build.workspace import Workspace
from kpatch_lab.core.errors import LabError

_STRIP = 'into=$1; shift; for name; do "$0" --strip-debug "./$name" "$into/$name"; done'
_STRIPPED = "stripped"
_MODULES_AT_ONCE = 1000


def save_kernel(
    workspace: Workspace, image: str, log: str, stand_ins: Collection[str], into: Path
) -> None:
    """The modules that hold any of the objects `stand_ins` take the place of built-in code."""
    objects, arch = workspace.objects, workspace.toolchain.arch
    kernel, earlier = Kernel(into, arch), workspace.last_stored()
    is_shared = _take(objects / "vmlinux", into, "vmlinux", earlier)
    if image != "vmlinux":
        name = kernel.image.name if image == arch.image else GIVEN_IMAGE
        is_shared = _take(objects / image, into, name, earlier)
    if earlier and is_shared:
        (into / IMAGE_DIGEST).write_text(Kernel(earlier, arch).image_digest)
    _copy(objects / ".config", kernel.config_file)
    _copy(objects / "include" / "config" / "kernel.release", into / "release")
    kernel.build_log.write_text(log, encoding="utf-8")
    _save_headers(workspace, kernel.headers)
    if modules := module_names(workspace):
        _save_modules(workspace, [f"{module}.ko" for module in modules], kernel, earlier)
    if stand_ins:
        own = (name for name in modules if set(module_objects(workspace, name)) & {*stand_ins})
        (into / STAND_INS).write_text("\n".join(Path(name).name.replace("-", "_") for name in own))
    (into / "compiled").write_text("\n".join(compiled_files(workspace)))


def _save_modules(
    workspace: Workspace, modules: list[str], kernel: Kernel, earlier: Path | None
) -> None:
    objects, into = workspace.objects, kernel.directory
    in_guest = kernel.guest_files / "lib/modules" / kernel.release
    same = {name for name in modules if _take(objects / name, into, f"modules/{name}", earlier)}
    _strip(workspace, [name for name in modules if name not in same], into / _STRIPPED)
    packed: dict[Path, Path] = {}
    for name in modules:
        stripped, for_guest = into / _STRIPPED / name, in_guest / "kernel" / name
        if earlier and name in same:
            _link(earlier / _STRIPPED / name, stripped)
            packed[for_guest] = earlier / f"{for_guest.relative_to(into)}.xz"
        _link(stripped, for_guest)
    # By these, modprobe succeeds for what is built in.
    for name in ("modules.builtin", "modules.builtin.modinfo"):
        if (objects / name).is_file():
            _copy(objects / name, in_guest / name)
    index_modules(kernel.guest_files, kernel.release, packed=_existing(packed))


def _existing(files: Mapping[Path, Path]) -> dict[Path, Path]:
    return {name: path for name, path in files.items() if path.is_file()}


def _strip(workspace: Workspace, modules: list[str], into: Path) -> None:
    """objcopy reads what a series has made, so it runs where the build did."""
    into.mkdir()
    for name in modules:
        (into / name).parent.mkdir(parents=True, exist_ok=True)
    for first in range(0, len(modules), _MODULES_AT_ONCE):
        names = modules[first : first + _MODULES_AT_ONCE]
        argv = ["sh", "-ec", _STRIP, workspace.toolchain.binutil("objcopy"), str(into), *names]
        done = workspace.run(argv, in_objects=True, output=into)
        if done.returncode:
            raise LabError(f"Cannot strip the kernel's modules:\n{done.log}")
    disarm(into)


def _take(source: Path, into: Path, name: str, earlier: Path | None) -> bool:
    """Returns whether the earlier kernel has the same bytes."""
    if earlier and (earlier / name).is_file() and _is_same(source, earlier / name):
        _link(earlier / name, into / name)
        return True
    _copy(source, into / name)
    return False


def _is_same(one: Path, other: Path) -> bool:
    filecmp.clear_cache()  # it goes by size and time, which an untrusted Makefile can set
    return filecmp.cmp(one, other, shallow=False)


def _link(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:  # not every file system has links
        shutil.copyfile(source, target)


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
