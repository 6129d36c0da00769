"""Starts a series' directory, empty or from a series that came from elsewhere."""

import json
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import jinja2

from kpatch_lab.authoring.mails import archive_link
from kpatch_lab.core import events
from kpatch_lab.core.cache import Cache
from kpatch_lab.core.data import SHIPPED_SERIES
from kpatch_lab.core.errors import InputError, LabError, host_trouble
from kpatch_lab.core.git import GitError
from kpatch_lab.core.scratch import scratch_directory
from kpatch_lab.core.text import printable
from kpatch_lab.prepare.bases import KNOWN_BASES
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.series.directory import MANIFEST_NAME, WORK_TREE_NAME
from kpatch_lab.series.mail import writer
from kpatch_lab.series.manifest import FORMAT, Manifest
from kpatch_lab.series.model import Patch, Series, Trailers
from kpatch_lab.series.userrepo import UserRepository
from kpatch_lab.source.store import EMAIL, NAME, GitStore
from kpatch_lab.source.version import Version
from kpatch_lab.source.worktree import WorkTree, patch_paths

# The template has lines of their own for these. It writes every other key as it is.
_OWN_LINES = {"format", "title", "base", "arch", "config", "requires", "links", "guest", "policy"}


def new_series(directory: Path, source: Series | None, plan: Plan) -> None:
    series = source or Series(title=directory.resolve().name)
    write_series(directory, replace(series, base=_base(source, plan), links=_links(series)), {})


def write_series(directory: Path, series: Series, files: Mapping[str, bytes]) -> None:
    """Whole or not at all, into a new or empty directory. `files` replace the example check."""
    if os.path.lexists(directory) and not (directory.is_dir() and not any(directory.iterdir())):
        raise InputError(f"{directory} exists, and nothing is overwritten. Choose another name.")
    directory = directory.resolve()
    with scratch_directory() as scratch:
        draft = scratch / "series"
        _fill(draft, series, directory, files)
        existed = directory.exists()
        try:
            shutil.copytree(draft, directory, symlinks=True, dirs_exist_ok=True)
        except BaseException as error:
            if not existed:
                shutil.rmtree(directory, ignore_errors=True)
            if isinstance(error, OSError):
                # copytree keeps only the text of each file's error, not its number.
                kind = LabError if host_trouble(str(error)) else InputError
                raise kind(f"Cannot write to {directory}: {error.strerror or error}.") from error
            raise


def manifest_text(series: Series, directory: Path, *, copied: bool = False) -> str:
    """series.toml for `series` in `directory`. If `copied`, its own files are there too."""

    def reference(path: Path) -> str:
        if copied and series.directory and path.is_relative_to(series.directory):
            return str(path.relative_to(series.directory))
        return os.path.relpath(path, directory)

    def required(part: Series) -> list[str]:
        if part.directory is None:
            files = (reference(Path(patch.origin).resolve()) for patch in part.patches)
            return list(dict.fromkeys(files))
        is_shipped = part.directory.parent == SHIPPED_SERIES
        if is_shipped and not (directory.parent / part.directory.name).exists():
            return [part.directory.name]
        # A relative name is looked up beside the directory first, and may lead elsewhere there.
        name = reference(part.directory)
        return [str(part.directory) if (directory.parent / name / MANIFEST_NAME).exists() else name]

    def portable(name: str) -> str:
        return reference(Path(name)) if os.path.isabs(name) else name

    def disk(settings: dict[str, str]) -> str:
        parts = (f"{key}={portable(value).replace(',', ',,')}" for key, value in settings.items())
        return ",".join(parts) or "virtio"

    placed = series.guest.with_files_in(series.directory or Path.cwd())
    guest = placed.model_dump(exclude_unset=True, exclude_none=True)
    for key, written in (("disks", disk), ("devices", portable)):
        if key in guest:
            guest[key] = list(map(written, guest[key]))
    return _render(
        "series.toml",
        format=FORMAT,
        series=series,
        config=list(map(portable, series.config)),
        requires=[name for part in series.requires for name in required(part)],
        other_keys=[key for key in Manifest.model_fields if key not in _OWN_LINES],
        guest=guest,
        policy=series.policy.model_dump(
            by_alias=True, exclude_unset=True, exclude_none=True, exclude={"accept"}
        ),
    )


def _base(source: Series | None, plan: Plan) -> str | None:
    if plan.tree and (plan.base or not source):
        return UserRepository.around(plan.tree).commit(plan.base or "HEAD")
    if plan.base and Version.parse(plan.base) is None:
        raise InputError(
            f"The base {plan.base!r} is no kernel version such as 6.12. "
            "To use a git ref, name its repository with --tree."
        )
    return plan.base or (source.base if source else KNOWN_BASES[0])


def _links(series: Series) -> tuple[str, ...]:
    if series.links or not series.message_id:
        return series.links
    return (archive_link(series.message_id),)


def _fill(draft: Path, series: Series, directory: Path, own: Mapping[str, bytes]) -> None:
    source = series.directory
    copied = bool(source and (source / MANIFEST_NAME).exists() and patch_paths(series) is not None)
    if source and copied:
        _copy_directory(source, draft)
    else:
        draft.mkdir()
        _write_patches(draft, series)
        if series.checks:
            events.note(f"Only the patches were taken from {source}, not its checks.")
    (draft / MANIFEST_NAME).unlink(missing_ok=True)
    (draft / MANIFEST_NAME).write_text(manifest_text(series, directory, copied=copied), "utf-8")
    files = {"README.md": "README.md", ".gitignore": "gitignore"}
    for name, content in own.items():
        (draft / name).write_bytes(content)
    if not (own or (copied and series.checks)):
        files["test_example.py"] = "test_example.py"
    for name, template in files.items():
        if not os.path.lexists(draft / name):
            text = _render(template, series=series, tree=WORK_TREE_NAME)
            (draft / name).write_text(text, "utf-8")


def _copy_directory(source: Path, draft: Path) -> None:
    if WorkTree.of(source):
        events.note(f"The patch files of {source} were taken, not its work tree.")

    def left_out(parent: str, names: Sequence[str]) -> list[str]:
        own = ("__pycache__", WORK_TREE_NAME) if Path(parent) == source else ("__pycache__",)
        return [name for name in names if name.startswith(".") or name in own]

    # A link is copied as one, so that an untrusted series cannot take in the user's files.
    shutil.copytree(source, draft, ignore=left_out, symlinks=True)
    for path in (draft, *draft.rglob("*")):
        if not path.is_symlink():
            path.chmod(path.stat().st_mode | 0o200)  # an installed package may be read-only


def _write_patches(draft: Path, series: Series) -> None:
    if not series.patches:
        return
    name, address = UserRepository(draft).identity() or (NAME, EMAIL)
    patches = [
        patch if patch.author_email else replace(patch, author_name=name, author_email=address)
        for patch in series.patches
    ]
    cover, trailers = writer.without_trailers(series.cover), series.trailers
    if series.tree and re.fullmatch("[0-9a-f]{40,}", series.base or ""):
        trailers = replace(trailers, base_commit=trailers.base_commit or series.base)
    total = len(patches) if cover or len(patches) > 1 else None
    numbering = writer.Numbering(series.revision, total, series.prefix)
    if cover:
        letter = replace(patches[0], number=0, subject=series.title, message=cover, diff=b"")
        (draft / writer.COVER_NAME).write_bytes(writer.cover_mail(letter, numbering, trailers))
    store = GitStore(Cache.open())
    for patch in patches:
        own = trailers if patch.number == 1 and not cover else Trailers()
        mail = writer.patch_mail(patch, numbering, _diffstat(store, patch), own)
        (draft / writer.file_name(patch.number, patch.subject)).write_bytes(mail)


def _diffstat(store: GitStore, patch: Patch) -> str:
    try:
        return store.git("apply", "--stat", "--summary", stdin=patch.diff)
    except GitError:
        return ""  # applying it will say what is wrong


def _render(template: str, **values: object) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("kpatch_lab.authoring"),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    templates.filters |= {"toml": _toml, "markdown": _markdown}
    return templates.get_template(f"{template}.j2").render(values)


def _toml(value: object) -> str:
    """JSON's strings, numbers and lists are TOML's too, but for DEL and lone surrogates."""
    text = json.dumps(value, ensure_ascii=False).encode(errors="replace").decode()
    return re.sub(
        "[\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda match: f"\\u{ord(match[0]):04x}", text
    )


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>&#|]", r"\\\g<0>", printable(" ".join(text.split())))
