"""Applies patches as commits in the store. No work tree is involved."""

import email.utils
import re
import tempfile
from collections.abc import Sequence

from kpatch_lab.core.cache import digest
from kpatch_lab.core.errors import InputError, KpatchLabError, SeriesError
from kpatch_lab.series.model import Patch
from kpatch_lab.source.store import GitError, GitStore, Source

_REJECTED = re.compile(r"^error: patch failed: (.+):(\d+)$", re.M)
_FILE_PROBLEM = re.compile(
    r"^error: (.+): (does not exist in index|already exists in index|wrong type"
    r"|patch does not apply)$",
    re.M,
)
_UNREADABLE = re.compile(
    r"corrupt|No valid patches|without header|only garbage|lacks filename|invalid path|bad git-diff"
)


def apply_patches(store: GitStore, onto: Source, patches: Sequence[Patch]) -> list[Source]:
    """The tree after each patch. The same input always gives the same commits."""
    sources = []
    for patch in patches:
        key = digest(
            onto.commit, patch.diff, patch.subject, patch.message, *_author(patch).values()
        )
        ref = f"refs/applied/{key}"
        onto = store.find(ref) or store.remember(ref, _commit(store, onto, patch))
        sources.append(onto)
    return sources


def _author(patch: Patch) -> dict[str, str]:
    author = {}
    if re.search(r"\w", patch.author_name) and patch.author_email:
        author = {"GIT_AUTHOR_NAME": patch.author_name, "GIT_AUTHOR_EMAIL": patch.author_email}
    date = email.utils.parsedate_tz(patch.date)
    if date and 1970 < date[0] < 2100:
        author["GIT_AUTHOR_DATE"] = f"@{email.utils.mktime_tz(date)} +0000"
    return {name: value.replace("\0", "") for name, value in author.items()}


def _commit(store: GitStore, parent: Source, patch: Patch) -> str:
    with tempfile.TemporaryDirectory(prefix="kpatch-lab-") as scratch:
        env = {"GIT_INDEX_FILE": f"{scratch}/index"}
        store.git("read-tree", parent.tree, env=env)
        try:
            store.git("apply", "--cached", "--whitespace=nowarn", env=env, stdin=patch.diff)
        except GitError as error:
            raise _rejection(store, env, patch, error) from error
        tree = store.git("write-tree", env=env)
    message = f"{patch.subject}\n\n{patch.message}\n".replace("\0", "").encode(errors="replace")
    return store.git("commit-tree", "-p", parent.commit, tree, env=_author(patch), stdin=message)


def _rejection(
    store: GitStore, env: dict[str, str], patch: Patch, error: GitError
) -> KpatchLabError:
    file: str
    line = None
    if rejected := _REJECTED.search(error.stderr):
        file, line = rejected[1], int(rejected[2])
        cause = _describe_hunk(patch, file, line)
    elif problem := _FILE_PROBLEM.search(error.stderr):
        file = problem[1]
        cause = f"{file}: {problem[2].replace('in index', 'in the tree')}"
    elif _UNREADABLE.search(error.stderr):
        said = error.stderr.removeprefix("error: ")
        return InputError(f"{patch.origin} is damaged. Of its diff, git says: {said}")
    else:
        return error
    try:
        store.git("apply", "--cached", "--check", "--reverse", env=env, stdin=patch.diff)
        cause += "\nThe tree already has this change."
    except GitError:
        pass
    message = f"{patch.label} does not apply: {cause}"
    return SeriesError("apply", message, patch=patch.number, file=file, line=line)


def _describe_hunk(patch: Patch, file: str, line: int) -> str:
    text = patch.diff.decode(errors="replace").partition("\n-- \n")[0]
    for section in re.split(r"^(?=--- .*\n\+\+\+ )", text, flags=re.M):
        header, *hunks = re.split(r"^(?=@@ -\d)", section, flags=re.M)
        if not re.search(rf"^(---|\+\+\+) \S*?/{re.escape(file)}(\t|$)", header, re.M):
            continue
        for number, hunk in enumerate(hunks, 1):
            if re.match(rf"@@ -{line}\b", hunk):
                shown = hunk.partition("\ndiff --git ")[0].rstrip()
                return f"{file}, hunk {number} (line {line}) does not match the tree:\n{shown}"
    return f"{file}, the hunk at line {line} does not match the tree"
