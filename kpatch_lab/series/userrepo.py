"""A git repository of the user's, in which their own settings apply."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from kpatch_lab.core import events
from kpatch_lab.core.errors import InputError
from kpatch_lab.core.git import GitError, call_git_for_bytes, user_git
from kpatch_lab.core.scratch import scratch_directory

_OPERATIONS = {
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "rebase-merge": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}


@dataclass(frozen=True)
class UserRepository:
    path: Path
    env: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def around(cls, directory: Path) -> "UserRepository":
        """The repository that `directory` lies in."""
        inside = cls(directory.resolve())
        return cls((inside.path / inside.text("rev-parse", "--show-cdup")).resolve())

    def git(self, *args: str, stdin: bytes = b"") -> bytes:
        try:
            return call_git_for_bytes(user_git(self.path, **self.env), args, stdin)
        except GitError as error:
            said = error.stderr.removeprefix("fatal: ") or f"git {args[0]} failed"
            raise InputError(f"{self.path}: {said}") from error

    def text(self, *args: str) -> str:
        return os.fsdecode(self.git(*args)).removesuffix("\n")

    def ask(self, *args: str) -> str | None:
        """The answer of a command that fails when it has none."""
        try:
            return self.text(*args)
        except InputError:
            return None

    def git_path(self, name: str) -> Path:
        return self.path / self.text("rev-parse", "--git-path", name)

    def commit(self, ref: str) -> str:
        """The full id of `ref`, where 6.12 may stand for the tag v6.12."""
        for name in (ref, f"v{ref}") if "\0" not in ref else ():
            found = self.ask("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
            if found and not found.startswith("^"):
                return found
        raise InputError(f"{self.path} has no commit {ref!r}.")

    def identity(self) -> tuple[str, str] | None:
        """The user's name and address, if they have told git; never git's own guess."""
        said = self.ask("-c", "user.useConfigOnly=true", "var", "GIT_AUTHOR_IDENT")
        found = re.match(r"(.+) <(.+)>", said or "")
        return (found[1], found[2]) if found else None

    def operation(self) -> str | None:
        """The git command that has stopped half way, if one has."""
        directory = Path(self.text("rev-parse", "--absolute-git-dir"))
        return next(
            (name for file, name in _OPERATIONS.items() if (directory / file).exists()), None
        )

    @contextmanager
    def snapshot(self) -> Iterator[tuple["UserRepository", str]]:
        """A view of the repository that also has a tree of the files as they are now, and its id.

        The view has an index and an object directory of its own, so the repository is only read.
        """
        if self.text("rev-parse", "--is-inside-work-tree") != "true":
            raise InputError(f"{self.path} has no work tree. Name a range of commits, as in A..B.")
        with scratch_directory() as scratch:
            index, objects = scratch / "index", scratch / "objects"
            (objects / "info").mkdir(parents=True)
            (objects / "info" / "alternates").write_bytes(bytes(self.git_path("objects")) + b"\n")
            own = {"GIT_INDEX_FILE": str(index), "GIT_OBJECT_DIRECTORY": str(objects)}
            view = UserRepository(self.path, own)
            if (original := self.git_path("index")).exists():
                # The index's own time tells git which of its entries are too new to trust.
                shutil.copy2(original, index)
            else:
                view.git("read-tree", "HEAD")
            view._stage_everything()
            yield view, view.text("write-tree")

    def _stage_everything(self) -> None:
        entries = self.git("ls-files", "-z", "-v").split(b"\0")
        flagged = [(entry[:1], entry[2:]) for entry in entries if entry[:1] not in (b"H", b"")]
        if unmerged := {os.fsdecode(name) for tag, name in flagged if tag in b"Mm"}:
            raise InputError(
                f"{self.path} has unresolved conflicts in {', '.join(sorted(unmerged))}. "
                "Resolve them and `git add` the files; `git status` says more."
            )
        # git overlooks edits to such files. Those that a sparse checkout leaves out stay as is.
        self._update_index("--no-assume-unchanged", [name for tag, name in flagged if tag in b"hs"])
        skipped = (name for tag, name in flagged if tag in b"Ss")
        present = [name for name in skipped if os.path.lexists(self.path / os.fsdecode(name))]
        self._update_index("--no-skip-worktree", present)
        self.git("add", "--update")
        others = self.git("ls-files", "-z", "--others", "--exclude-standard").split(b"\0")[:-1]
        for name in others:
            if name.endswith(b"/"):
                events.note(f"{os.fsdecode(name)} is a repository of its own, so it is left out.")
        self._update_index("--add", [name for name in others if not name.endswith(b"/")])

    def _update_index(self, action: str, names: Sequence[bytes]) -> None:
        if names:
            self.git("update-index", action, "-z", "--stdin", stdin=b"\0".join(names) + b"\0")
