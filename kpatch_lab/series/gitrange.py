"""Reads commits, and what is not committed yet, out of a repository that is never changed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kpatch_lab.core import events
from kpatch_lab.core.errors import InputError
from kpatch_lab.series.model import Patch, Series
from kpatch_lab.series.userrepo import UserRepository

MOST_COMMITS = 300
UNCOMMITTED = "Uncommitted changes"

_RANGE = re.compile(r"(?P<start>.*?)\.\.\.?(?P<end>.*)|(?P<single>.+)\^!")
# A path with "..", a URL or a Message-ID.
_NO_RANGE = re.compile(r"(^|/)\.\.+(/|$)|^[./~<]?/|^<|://|[^.]@\w")
# Plumbing reads few of the user's diff settings, and these options overrule the rest.
_DIFF = (
    *("diff-tree", "-r", "--patch", "--binary", "--full-index", "--unified=3", "-M", "-l1000"),
    *("--no-ext-diff", "--no-textconv", "--ignore-submodules=none", "--indent-heuristic"),
)


def is_range(name: str) -> bool:
    """Whether `name` is shaped like A..B, A.. or REV^!."""
    return bool(_RANGE.fullmatch(name)) and not _NO_RANGE.search(name)


def read_range(name: str, tree: Path | None) -> Series:
    """The commits of a range. Its base is the commit where it forks from its start."""
    repository, base, tip = _ends(name, tree)
    patches = read_commits(repository, base, tip)
    if not patches:
        raise InputError(f"{name} holds no change in {repository.path}.")
    return _series(repository, base, patches)


@dataclass(frozen=True)
class History:
    repository: UserRepository
    tip: str
    series: Series  # it has the base, and no patches


def history_of_range(
    names: Sequence[str], tree: Path | None, always: bool = False
) -> History | None:
    """If `names` is a range; unless `always`, only one with merges, or a long one."""
    if len(names) != 1 or not is_range(names[0]) or Path(names[0]).exists():
        return None
    repository, base, tip = _ends(names[0], tree)
    count = int(repository.text("rev-list", "--count", tip, f"^{base}", "--"))
    merges = repository.text("rev-list", "--merges", "--max-count=1", tip, f"^{base}", "--")
    if count <= MOST_COMMITS and not (merges or always):
        return None
    if not count:
        raise InputError(f"{names[0]} holds no commit in {repository.path}.")
    return History(repository, tip, Series(f"{base}..{tip}", base=base, tree=repository.path))


def _ends(name: str, tree: Path | None) -> tuple[UserRepository, str, str]:
    match = _RANGE.fullmatch(name)
    if not match:
        raise InputError(f"{name!r} is no git range such as v6.12..HEAD or HEAD^!.")
    try:
        repository = UserRepository.around(tree or Path())
    except InputError as error:
        raise InputError(
            f"{name!r} is taken for a git range. Name its repository with --tree.\n{error}"
        ) from error
    tip = repository.commit(match["single"] or match["end"] or "HEAD")
    if match["single"]:
        base = repository.ask("rev-parse", "--verify", f"{tip}^")
    else:
        base = repository.ask("merge-base", repository.commit(match["start"] or "HEAD"), tip)
    if not base:
        raise InputError(f"{name} has no base in {repository.path}: it has no parent commit.")
    return repository, base, tip


def read_checkout(tree: Path, base: str | None) -> Series:
    """The commits from `base` to HEAD, and one more patch for uncommitted and untracked files."""
    repository = UserRepository.around(tree)
    start, head = repository.commit(base or "HEAD"), repository.commit("HEAD")
    edits = read_uncommitted(repository, head)
    if operation := repository.operation():
        events.note(
            f"A git {operation} is in progress in {repository.path}. "
            "Its files are taken as they are now."
        )
    return _series(repository, start, read_commits(repository, start, head) + edits)


def read_uncommitted(repository: UserRepository, head: str) -> list[Patch]:
    """One patch from `head` to the files as they are now, or none if they are the same."""
    with repository.snapshot() as (view, files):
        return _difference(view, head, files, UNCOMMITTED)


def commits_between(repository: UserRepository, base: str, tip: str) -> list[tuple[str, str]]:
    """Each commit with its first parent, oldest first; none unless they lead from base to tip."""
    limit = f"--max-count={MOST_COMMITS + 1}"
    lines = repository.text("rev-list", "--first-parent", "--parents", limit, tip, f"^{base}", "--")
    chain = [line.split() for line in reversed(lines.splitlines())]
    if not chain or len(chain) > MOST_COMMITS or chain[0][1:2] != [base]:
        return []
    return [(ids[0], ids[1]) for ids in chain]


def read_commits(repository: UserRepository, base: str, tip: str) -> list[Patch]:
    """Patches, not yet numbered, that turn the tree of `base` into that of `tip`."""
    if base == tip:
        return []
    chain = commits_between(repository, base, tip)
    if not chain:
        events.note(
            f"No line of up to {MOST_COMMITS} commits leads from {base[:12]} to {tip[:12]}, "
            "so their whole difference is one patch."
        )
        return _difference(repository, base, tip, f"All changes from {base[:12]} to {tip[:12]}")
    pairs = "".join(f"{commit} {parent}\n" for commit, parent in chain).encode()
    # No line of a diff is a bare object id, not even in a binary patch.
    output = repository.git(*_DIFF, "--stdin", "--always", stdin=pairs)
    diffs = re.split(rb"^[0-9a-f]{40}(?:[0-9a-f]{24})?\n", output, flags=re.M)[1:]
    records = repository.git(
        *("rev-list", "--no-walk=unsorted", "--format=%x00%an%x00%ae%x00%aD%x00%s%x00%b%x00"),
        *(commit for commit, _ in chain),
        "--",
    )
    fields = records.decode(errors="replace").split("\0")
    patches = []
    for at, ((commit, _), diff) in enumerate(zip(chain, diffs, strict=True)):
        name, address, date, subject, body = fields[6 * at + 1 : 6 * at + 6]
        if diff:
            patches.append(Patch(0, subject, body.strip(), diff, commit, name, address, date))
        else:
            events.note(f'Commit {commit[:12]} ("{subject}") is empty, so it is left out.')
    return patches


def _difference(repository: UserRepository, old: str, new: str, subject: str) -> list[Patch]:
    diff = repository.git(*_DIFF, old, new, "--")
    return [Patch(0, subject, "", diff, repository.path)] if diff else []


def _series(repository: UserRepository, base: str, patches: Sequence[Patch]) -> Series:
    return Series(
        title=patches[0].subject if patches else repository.path.name,
        patches=tuple(replace(patch, number=number) for number, patch in enumerate(patches, 1)),
        base=base,
        tree=repository.path,
    )
