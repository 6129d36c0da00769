"""A base's source and compiled objects as one file, so that a team builds it once.

The objects are ccache's, which finds each by the content of its source, flags and compiler. So an
archive that does not fit a host or a tree gives misses, and never a wrong object.
"""

import os
import re
import shutil
import time
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from kpatch_lab.build.confinement import discard
from kpatch_lab.build.environment import shared_ccache
from kpatch_lab.build.toolchain import find_toolchain
from kpatch_lab.core import capacity, events
from kpatch_lab.core.arch import load_arch
from kpatch_lab.core.cache import Cache, file_sha256
from kpatch_lab.core.data import Model
from kpatch_lab.core.errors import InputError, KpatchLabError
from kpatch_lab.core.git import GitError
from kpatch_lab.core.scratch import scratch_directory
from kpatch_lab.prepare.pipeline import prepare_kernels
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.prepare.trees import prepare_trees
from kpatch_lab.series.model import Series
from kpatch_lab.source.base import Base, release_ref
from kpatch_lab.source.store import GitStore
from kpatch_lab.source.transfer import read_pack, write_pack

_INDEX, _PACK, _OBJECTS = "index.json", "source.pack", "ccache"
_OBJECT = r"(?:[0-9a-f]/){2,4}[0-9a-z]{20,64}[MR]?"
_LONGEST_INDEX = 64 << 20
_CLOCK_STEP = 1  # seconds by which a file's time may lag


class Release(Model):
    ref: Annotated[str, Field(pattern=r"^refs/bases/[0-9][0-9a-z.-]*/(distribution|kernel\.org)$")]
    commit: Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")]


class Compiler(Model):
    arch: str
    llvm: bool
    description: str


class ArchiveIndex(Model):
    format: Literal[1]
    base: str
    release: Release | None  # a base from a repository is taken from there again
    compilers: tuple[Compiler, ...]
    sha256: dict[Annotated[str, Field(pattern=rf"^(source\.pack|{_OBJECTS}/{_OBJECT})$")], str]


@dataclass(frozen=True)
class Moved:
    base: str
    objects: int  # ccache's files


def export_base(file: Path, plans: Sequence[Plan]) -> Moved:
    """Builds the base of each plan from nothing, and takes what ccache was asked for meanwhile."""
    cache, series = Cache.open(), Series("the base")
    ccache = shared_ccache(cache)
    if not os.access(file.parent, os.W_OK):
        raise InputError(f"Cannot write {file}: its directory is missing or read-only.")
    trees = prepare_trees(cache, series, plans[0])
    if not trees.found.is_trusted:
        raise InputError(
            "That base is in no release tag and not on the remote `origin`, so its objects are "
            "kept apart from those that other builds use. Export the commit that it starts from."
        )
    started, compilers = time.time() - _CLOCK_STEP, []
    for plan in plans:
        kernels = prepare_kernels(series, replace(plan, no_shortcuts=True), "base", trees=trees)
        builder, config = kernels.builder, kernels.base_config
        with kernels.base_at_fault(), builder.workspace(trees.base) as workspace:
            workspace.forget_objects()
            builder.compile(workspace, trees.base, config, kernels.title("base"))
            workspace.forget_objects()
        own = builder.toolchain
        compilers.append(Compiler(arch=own.arch.name, llvm=own.llvm, description=own.description))
    with events.stage("cache", f"write {file}"):
        return _write(file, trees.store, trees.found, compilers, dict(_used_since(ccache, started)))


def _used_since(ccache: Path, since: float) -> Iterator[tuple[str, Path]]:
    """ccache gives a file a new time at each hit."""
    for path in sorted(ccache.glob("?/**/*")):
        name = str(path.relative_to(ccache))
        if re.fullmatch(_OBJECT, name) and path.stat().st_mtime >= since:
            yield f"{_OBJECTS}/{name}", path


def _write(
    file: Path, store: GitStore, base: Base, compilers: list[Compiler], objects: Mapping[str, Path]
) -> Moved:
    partial, files, release = file.with_name(f".{file.name}.{os.getpid()}"), dict(objects), None
    with scratch_directory() as scratch:
        if not base.user_commit:
            release = Release(ref=release_ref(base.version, base.origin), commit=base.source.commit)
            files[_PACK] = write_pack(store, base.source, scratch)
        index = ArchiveIndex(
            format=1,
            base=f"Linux {base.version}",
            release=release,
            compilers=tuple(dict.fromkeys(compilers)),
            sha256={name: file_sha256(path) for name, path in files.items()},
        )
        try:
            with zipfile.ZipFile(partial, "w", strict_timestamps=False) as archive:
                archive.writestr(_INDEX, index.model_dump_json())
                for name, path in files.items():
                    archive.write(path, name)
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)
    return Moved(index.base, len(objects))


def import_base(file: Path) -> Moved:
    """Nothing enters the cache unless all of `file` is sound."""
    cache = Cache.open()
    ccache, scratch = shared_ccache(cache), cache.use("downloads", f"import-{os.getpid()}")
    try:
        with events.stage("cache", f"read {file}") as stage:
            index = _unpack(file, scratch, stage)
            if index.release:
                _add_release(GitStore(cache), index.release, scratch / _PACK, file)
            objects = [name for name in index.sha256 if name != _PACK]
            for name in objects:
                target = ccache / name.removeprefix(f"{_OBJECTS}/")
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(scratch / name, target)
    finally:
        discard(scratch)
    for theirs in index.compilers:
        _compare_compiler(theirs)
    return Moved(index.base, len(objects))


def _unpack(file: Path, into: Path, stage: events.Stage) -> ArchiveIndex:
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            if sum(member.file_size for member in members) > file.stat().st_size:
                raise ValueError("its files are larger than itself")
            if archive.getinfo(_INDEX).file_size > _LONGEST_INDEX:
                raise ValueError(f"its index is over {_LONGEST_INDEX >> 20} MiB")
            index = ArchiveIndex.model_validate_json(archive.read(_INDEX))
            if bool(index.release) != (_PACK in index.sha256):
                raise ValueError("it has no source for its base")
            for done, (name, wanted) in enumerate(index.sha256.items(), 1):
                if file_sha256(Path(archive.extract(name, into))) != wanted:
                    raise ValueError(f"{name} has another SHA-256 than its index says")
                stage.progress(done, len(index.sha256), "files")
            return index
    except ValidationError as error:
        if ("format",) in (problem["loc"] for problem in error.errors()):
            raise InputError(f"{file} is no cache archive that this release knows.") from error
        raise _damaged(file, "its index is not valid") from error
    except (zipfile.BadZipFile, KeyError, ValueError, EOFError, RuntimeError) as error:
        capacity.require_room(into.parent.parent)
        raise _damaged(file, str(error).strip('"')) from error


def _add_release(store: GitStore, release: Release, pack: Path, file: Path) -> None:
    if (known := store.find(release.ref)) and known.commit != release.commit:
        events.note("The cache has another source of that release, and keeps it.")
    if not known:
        try:
            read_pack(store, pack, release.commit)
        except GitError as error:
            raise _damaged(file, f"git says: {error.stderr}") from error
        store.remember(release.ref, release.commit)


def _compare_compiler(theirs: Compiler) -> None:
    try:
        ours = find_toolchain(load_arch(theirs.arch), theirs.llvm).description
    except KpatchLabError:
        ours = "none"
    if ours != theirs.description:
        events.note(
            f"The {theirs.arch} objects are of no use here. They were made by "
            f"{theirs.description}, and this host has {ours}."
        )


def _damaged(file: Path, why: str) -> InputError:
    return InputError(
        f"{file} is damaged, incomplete or no cache archive: {why}. Nothing was imported."
    )
