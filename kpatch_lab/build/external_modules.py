"""Builds a user's out-of-tree modules against a kernel, and stores the two as one kernel."""

import json
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kpatch_lab.build.builder import Builder
from kpatch_lab.build.config.request import Config, format_options
from kpatch_lab.build.confinement import disarm
from kpatch_lab.build.failure import BuildFailed
from kpatch_lab.build.kernel import EXTERNAL_MODULES, IMAGE_DIGEST, MODULE_SOURCES, Kernel
from kpatch_lab.build.modules import add_to_index
from kpatch_lab.build.workspace import Workspace
from kpatch_lab.core import events
from kpatch_lab.core.cache import SEAL, digest
from kpatch_lab.core.confined import strip_module
from kpatch_lab.core.data import read_bytes
from kpatch_lab.core.errors import InputError
from kpatch_lab.core.scratch import scratch_directory
from kpatch_lab.source.store import Source

_PRODUCT = re.compile(r"\..*|.*\.(o|ko|mod|mod\.c|a)|Module\.symvers|modules\.order")
_MOST_FILES, _MOST_BYTES = 10_000, 256 << 20
_NO_MODULE = "--module {}: its Makefile sets no obj-m."


class ModuleDoesNotBuild(BuildFailed):
    pass


@dataclass(frozen=True)
class ModuleSource:
    """A directory as it was when the run began, without what its last build left there."""

    directory: Path
    files: tuple[tuple[str, bytes, int], ...]  # name, content and mode

    @classmethod
    def read(cls, directory: Path) -> "ModuleSource":
        directory, size = directory.resolve(), 0
        files: list[tuple[str, bytes, int]] = []
        if not any((directory / name).is_file() for name in ("Kbuild", "Makefile")):
            raise InputError(f"--module {directory}: it has no Kbuild or Makefile.")
        for parent, below, names in os.walk(directory, followlinks=False):
            below[:] = sorted(name for name in below if not name.startswith("."))
            for path in (Path(parent, name) for name in sorted(names)):
                if path.is_file() and not _PRODUCT.fullmatch(path.name):
                    size += path.stat().st_size
                    if size > _MOST_BYTES or len(files) == _MOST_FILES:
                        raise InputError(
                            f"--module {directory}: it holds over {_MOST_FILES:,} files or "
                            f"{_MOST_BYTES >> 20} MiB. Name the module's own directory."
                        )
                    mode = path.stat().st_mode & 0o755
                    files.append((str(path.relative_to(directory)), read_bytes(path), mode))
        if not any(b"obj-" in content for _, content, _ in files):
            raise InputError(_NO_MODULE.format(directory))
        return cls(directory, tuple(files))

    @property
    def key(self) -> str:
        parts = (part for name, content, _ in self.files for part in (name, content))
        return digest(str(self.directory), *parts)

    @property
    def shown(self) -> Path:
        """Traces name the user's files. A path with other characters would not survive make."""
        is_plain = re.fullmatch(r"[\w./+@-]+", str(self.directory))
        return self.directory if is_plain else Path("module")

    def copy_to(self, directory: Path) -> None:
        for name, content, mode in self.files:
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(content)
            (directory / name).chmod(mode | 0o600)


def with_modules(
    builder: Builder,
    source: Source,
    config: Config,
    kernel: Kernel,
    modules: Sequence[ModuleSource],
    title: str,
) -> Kernel:
    """`kernel` is that of `source` and `config`. Raises ModuleDoesNotBuild."""

    def fill(into: Path) -> None:
        with builder.workspace(source) as workspace, scratch_directory() as scratch:
            if not workspace.holds_build_of(source, format_options(config)):
                builder.compile(workspace, source, config, f"the objects of {title}")
            built: list[Path] = []
            for number, module in enumerate(modules):
                with events.stage("build", f"build {module.directory.name} for {title}"):
                    built += _build(workspace, module, scratch, str(number))
            _store(kernel, built, builder.toolchain.binutil("objcopy"), into)
        texts = {
            str(module.shown / name): content.decode(errors="replace")
            for module in modules
            for name, content, _ in module.files
            if name.endswith((".c", ".h"))
        }
        (into / MODULE_SOURCES).write_text(json.dumps(texts))
        if builder.takes_shortcuts:
            (into / IMAGE_DIGEST).write_text(kernel.image_digest)

    parts = [MODULE_SOURCES, kernel.key, *(module.key for module in modules)]
    return Kernel(builder.entry("kernels", source, parts, fill), kernel.arch)


def _build(workspace: Workspace, module: ModuleSource, scratch: Path, name: str) -> list[Path]:
    """It may use what the modules before it export."""
    earlier = " ".join(map(str, sorted(scratch.glob("*/Module.symvers"))))
    module.copy_to(directory := scratch / name)
    variables = [
        f"CFLAGS_MODULE=-ffile-prefix-map={directory}={module.shown}",
        f"KBUILD_EXTRA_SYMBOLS={earlier}",
    ]
    done = workspace.make_module(directory, *variables, output=scratch)
    disarm(scratch)
    if done.returncode:
        raise ModuleDoesNotBuild(done.log.replace(str(directory), str(module.directory)))
    if not (built := sorted(directory.rglob("*.ko"))):
        raise InputError(_NO_MODULE.format(module.directory))
    return built


def _store(kernel: Kernel, built: Sequence[Path], objcopy: str, into: Path) -> None:
    """The kernel's own files are linked, and never written."""
    ignored = shutil.ignore_patterns(SEAL, IMAGE_DIGEST)
    shutil.copytree(
        kernel.directory, into, ignore=ignored, copy_function=os.link, dirs_exist_ok=True
    )
    names = [path.stem.replace("-", "_") for path in built]
    in_guest = into / "root/lib/modules" / kernel.release
    for name, path in zip(names, built, strict=True):
        if name in kernel.debug_modules or names.count(name) > 1:
            raise InputError(f"--module: the kernel would have two modules named {name}.")
        for directory, copy in (
            (into / "modules", shutil.copyfile),
            (in_guest, partial(strip_module, objcopy)),
        ):
            (directory / "updates").mkdir(parents=True, exist_ok=True)
            copy(path, directory / "updates" / path.name)
    add_to_index(in_guest, sorted((in_guest / "updates").iterdir()))
    (into / EXTERNAL_MODULES).write_text("\n".join(names))
