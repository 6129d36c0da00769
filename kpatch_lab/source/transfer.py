"""Moves trees between the stores of two hosts, as git packs."""

from collections.abc import Iterable
from pathlib import Path

from kpatch_lab.core import process
from kpatch_lab.core.git import GitError, call_git_for_bytes
from kpatch_lab.source.store import GitStore, Source


def pack(store: GitStore, sources: Iterable[Source], without: Source | None = None) -> bytes:
    # A commit that was copied from a history has no parent, so the tree is named too.
    known = [f"^{without.commit}", f"^{without.tree}"] if without else []
    revisions = [source.commit for source in sources] + known
    arguments = ["pack-objects", "--revs", "--stdout", "--quiet", "--window=0"]
    return call_git_for_bytes(store.command(), arguments, "\n".join(revisions).encode() + b"\n")


def write_pack(store: GitStore, source: Source, directory: Path) -> Path:
    """As `pack`, without holding a whole tree in memory."""
    arguments = ["pack-objects", "--revs", "--quiet", "--window=0", str(directory / "tree")]
    return directory / f"tree-{store.git(*arguments, stdin=source.commit.encode())}.pack"


def read_pack(store: GitStore, packed: Path, commit: str) -> None:
    """git names each object by its content, so this fails unless `commit` is all there."""
    argv = [*store.command(), "index-pack", "--stdin"]
    with packed.open("rb") as file, process.started(argv, stdin=file) as git:
        said = git.communicate()[0].decode(errors="replace").strip()
    if git.returncode:
        raise GitError("index-pack", said)
    store.git("rev-list", "--objects", "--quiet", commit)


def receive_base(store: GitStore, packed: bytes) -> None:
    """It stays one pack, so it arrives complete or not at all."""
    store.git("index-pack", "--stdin", stdin=packed)


def receive_commits(store: GitStore, packed: bytes) -> None:
    """As loose objects, since git slows down with many small packs."""
    store.git("unpack-objects", "-q", stdin=packed)


def has_commit(store: GitStore, commit: str) -> bool:
    try:
        store.git("cat-file", "-e", commit)
    except GitError:
        return False
    return True
