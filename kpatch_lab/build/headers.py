"""Stores a kernel's UAPI headers. Most kernels of a workspace have the same thousand files."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from kpatch_lab.build.workspace import Workspace


def save_headers(workspace: Workspace, into: Path) -> None:
    installed = workspace.objects / "usr" / "include"
    for folder, _, names in os.walk(installed):
        below = os.path.relpath(folder, installed)
        headers = [name for name in names if name.endswith(".h")]
        target, shared = into / below, workspace.root / "headers" / below
        if not headers:
            continue
        target.mkdir(parents=True, exist_ok=True)
        if not workspace.is_private:
            shared.mkdir(parents=True, exist_ok=True)
        for name in headers:
            if workspace.is_private:  # a stranger's Makefile can give a file any time
                shutil.copyfile(f"{folder}/{name}", f"{target}/{name}")
            else:
                _share(f"{folder}/{name}", f"{shared}/{name}", f"{target}/{name}")


def _share(source: str, shared: str, target: str) -> None:
    """`source` itself cannot be linked, since kbuild writes over it in place."""
    with suppress(OSError):
        if _stamp(source) == _stamp(shared):
            os.link(shared, target)
            return
    shutil.copy2(source, target)
    with suppress(FileNotFoundError):
        os.unlink(shared)
    with suppress(OSError):  # not every file system has links
        os.link(target, shared)


def _stamp(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns
