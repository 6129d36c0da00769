"""A series' work tree: a git repository of the user's, and the record of what it was made from."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kpatch_lab.core.cache import digest, file_sha256, write_atomically
from kpatch_lab.core.data import Model, read_text, validated
from kpatch_lab.core.errors import InputError
from kpatch_lab.series.directory import WORK_TREE_NAME, patch_files
from kpatch_lab.series.gitrange import MOST_COMMITS, commits_between, read_commits
from kpatch_lab.series.model import Patch, Series
from kpatch_lab.series.userrepo import UserRepository
from kpatch_lab.source.base import Base, import_user_tree
from kpatch_lab.source.store import GitStore

FORMAT = 1
BRANCH, BASE_BRANCH = "series", "base"

_RECORD = Path(".git", "kpatch-lab.json")
_CONFLICT = re.compile(rb"^\+(?:<{7}|>{7}) ", re.M)


class RecordedBase(Model):
    commit: str  # in the work tree, without the required series
    origin: str
    user_commit: str | None  # the same tree in the user's own repository
    declared: str | None  # what series.toml named at the time
    substitute: bool


class RecordedFile(Model):
    name: str
    sha256: str
    commit: str

    @classmethod
    def of(cls, name: str, content: bytes, commit: str) -> "RecordedFile":
        return cls(name=name, sha256=hashlib.sha256(content).hexdigest(), commit=commit)

    def is_of(self, name: str, content: bytes) -> bool:
        return self == self.of(name, content, self.commit)


class WorkTreeState(Model):
    """`tip` and `files` are of the last `edit` or `export`, when commits and files agreed."""

    format: int = FORMAT
    base: RecordedBase
    required: str  # a digest of the required series
    prerequisites: tuple[str, ...]  # their patch ids
    start: str  # the parent of the series' first commit
    tip: str
    files: tuple[RecordedFile, ...]
    previous: str | None = None  # the range of the revision before this one
    summary: str | None = None  # the part of the cover letter that `export` wrote


@dataclass(frozen=True)
class WorkTree:
    path: Path
    state: WorkTreeState

    @classmethod
    def of(cls, directory: Path) -> "WorkTree | None":
        """The work tree that `edit` made in a series' directory."""
        tree = directory / WORK_TREE_NAME
        record = tree / _RECORD
        if not record.exists():
            return None
        try:
            values = json.loads(read_text(record))
            found = values["format"]
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{record} is damaged. The commits are not affected: move {tree} "
                "aside, run `kpatch-lab edit`, and `git fetch` them into the new tree."
            ) from error
        if found != FORMAT:
            raise InputError(f"{record} has format {found!r}, and this release reads {FORMAT}.")
        return cls(tree, validated(WorkTreeState, values, record))

    @property
    def repository(self) -> UserRepository:
        return UserRepository(self.path)

    def save(self) -> None:
        """Write the record. A tag keeps its commits, whatever becomes of the branch."""
        git = self.repository
        tags = git.text("for-each-ref", "--format=%(refname) %(objectname)", "refs/tags/saved")
        known = dict(line.split() for line in tags.splitlines())
        if self.state.tip not in known.values():
            names = (f"refs/tags/saved/{number}" for number in range(1, len(known) + 2))
            free = next(name for name in names if name not in known)
            git.git("update-ref", free, self.state.tip, "")
        write_atomically(self.path / _RECORD, self.state.model_dump_json(indent=2) + "\n")

    def base(self, store: GitStore) -> Base:
        """The base, which comes back into the store if that was pruned."""
        recorded = self.state.base
        found = import_user_tree(store, self.path, recorded.commit)
        return replace(found, origin=recorded.origin, user_commit=recorded.user_commit)

    def head(self) -> str:
        if operation := self.repository.operation():
            raise InputError(
                f"A git {operation} is in progress in {self.path}. Finish it with "
                f"`git {operation} --continue`, or undo it with `git {operation} --abort`."
            )
        return self.repository.commit("HEAD")

    def commits(self, tip: str) -> list[Patch]:
        """The series up to `tip`. Each patch's origin is its commit."""
        start = self.state.start
        if tip != start and not commits_between(self.repository, start, tip):
            raise InputError(
                f"In {self.path}, no line of up to {MOST_COMMITS} commits leads from the base "
                f"({start[:12]}) to {tip[:12]}. The base and its prerequisites cannot be changed "
                f"here: move your commits back with `git rebase --onto {start[:12]}`."
            )
        patches = read_commits(self.repository, start, tip)
        return [replace(patch, number=number) for number, patch in enumerate(patches, 1)]

    def is_as_recorded(self, commits: Sequence[Patch]) -> bool:
        return [*map(content_key, commits)] == [*map(content_key, self.commits(self.state.tip))]

    def files_changed(self, series: Series) -> bool:
        """Whether somebody changed the patch files since the last `edit` or `export`."""
        paths = patch_paths(series)
        recorded = [(file.name, file.sha256) for file in self.state.files]
        return paths is None or [(path.name, file_sha256(path)) for path in paths] != recorded

    def refuse_conflict_markers(self, patches: Sequence[Patch]) -> None:
        """Markers that came in the patch files are taken to be meant."""
        for patch in patches:
            for part in re.split(rb"^(?=diff --git )", patch.diff, flags=re.M):
                if _CONFLICT.search(part) and not self._recorded_with_markers(part):
                    name = part.partition(b"\n")[0].rpartition(b" b/")[2].decode(errors="replace")
                    raise InputError(
                        f'In {self.path}, "{patch.subject}" leaves conflict markers in {name}.'
                    )

    def _recorded_with_markers(self, part: bytes) -> bool:
        added = re.findall(rb"^\+[<>]{7} .*\n", part, re.M)
        recorded = b"".join(patch.diff for patch in self.commits(self.state.tip))
        return all(line in recorded for line in added)


def content_key(patch: Patch) -> str:
    """Equal for commits that give the same patch file."""
    author = (patch.author_name, patch.author_email, patch.date)
    return digest(patch.diff, patch.subject, patch.message, *author)


def patch_paths(series: Series) -> list[Path] | None:
    """Each patch's file, if there is one for each, one for the cover letter, and no other."""
    if series.directory is None or (series.directory / "series").is_file():  # quilt's
        return None
    paths = [
        patch.origin
        for patch in series.patches
        if isinstance(patch.origin, Path)
        and patch.origin.parent == series.directory
        and patch.origin.suffix in (".patch", ".diff")
    ]
    others = len(patch_files(series.directory)) - len(paths)
    return paths if (len(set(paths)), others) == (len(series.patches), bool(series.cover)) else None


def declared_base(series: Series) -> str | None:
    return next((part.base for part in reversed(series.stack) if part.base), None)


def required_digest(series: Series) -> str:
    return digest(*(patch.diff for part in series.requires for patch in part.patches))
