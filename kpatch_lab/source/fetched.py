"""The lab's own clone of the kernel trees that bug reports name."""

import re
import subprocess
from pathlib import Path

from kpatch_lab.core import events, process
from kpatch_lab.core.cache import Cache
from kpatch_lab.core.errors import LabError
from kpatch_lab.core.git import NO_SETTINGS, call_git, git_command, user_git
from kpatch_lab.core.locks import locked
from kpatch_lab.series.userrepo import UserRepository

_ENTRY = "repositories", "linux"
_COMMIT = re.compile(r"[0-9a-f]{12,40}")
_RECEIVED = re.compile(r"Receiving objects: +\d+% \((\d+)/(\d+)\)")
_PROGRESS = re.compile(r"(remote: )?\w+ \w+: +\d|remote: Total")
# The address is the report's. No ref becomes a tag, since a tag would make its tree a trusted one.
_FETCH = ("fetch", "--progress", "--no-tags", "--no-auto-gc", "--no-recurse-submodules")
_ENV = {"GIT_ALLOW_PROTOCOL": "https:http:git", "GIT_TERMINAL_PROMPT": "0"}


def own_clone(cache: Cache) -> Path | None:
    return cache.find(*_ENTRY)


def clone_with(cache: Cache, commit: str) -> Path | None:
    clone = own_clone(cache) if _COMMIT.fullmatch(commit) else None
    return clone if clone and _has(clone, commit) else None


def fetch_commit(cache: Cache, url: str, commit: str) -> None:
    """Only its files, without any history."""
    _fetch(cache, url, f"commit {commit[:12]}", "--depth=1", commit, commit)


def fetch_history(cache: Cache, url: str, commit: str, start: str) -> tuple[Path, str]:
    """All that leads to `commit`, and the id of the commit or tag `start`."""
    clone = UserRepository(_clone(cache))
    if not clone.ask("rev-parse", "--verify", f"refs/fetched/history-{commit}"):
        is_shallow = clone.text("rev-parse", "--is-shallow-repository") == "true"
        events.note(
            "A kernel's history takes gigabytes. With a --tree that has it, none is fetched."
        )
        depth = "--unshallow" if is_shallow else "--update-shallow"
        _fetch(cache, url, f"the history of {commit[:12]}", depth, commit, f"history-{commit}")
    if _COMMIT.fullmatch(start):
        return clone.path, clone.commit(start)
    tag = f"v{start}" if start[:1].isdigit() else start
    if not clone.ask("rev-parse", "--verify", f"refs/fetched/{tag}"):
        _fetch(cache, url, f"the tag {tag}", "--update-shallow", f"refs/tags/{tag}", tag)
    return clone.path, clone.commit(f"refs/fetched/{tag}")


def _clone(cache: Cache) -> Path:
    def create(into: Path) -> None:
        call_git(git_command(NO_SETTINGS), ["init", "-q", "--bare", "--template=", str(into)])

    return cache.entry(*_ENTRY, create)


def _has(clone: Path, commit: str) -> bool:
    return UserRepository(clone).ask("cat-file", "-e", f"{commit}^{{tree}}") is not None


def _fetch(cache: Cache, url: str, what: str, depth: str, theirs: str, ours: str) -> None:
    clone, said = _clone(cache), list[str]()
    argv = [*user_git(clone, **_ENV), *_FETCH, depth, "--", url, f"+{theirs}:refs/fetched/{ours}"]
    with (
        locked(cache.root / "locks" / "git-fetch", "another fetch"),
        events.stage("fetch", f"fetch {what} from {url}") as stage,
    ):
        for stale in (*clone.glob("*.lock"), *clone.glob("objects/pack/tmp_*")):
            stale.unlink()  # left by a killed run
        with process.started(argv, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as git:
            assert git.stderr
            for line in open(git.stderr.fileno(), errors="replace", closefd=False):  # noqa: SIM115
                if received := _RECEIVED.match(line):
                    stage.progress(int(received[1]), int(received[2]), "objects")
                elif not _PROGRESS.match(line):
                    said.append(line.strip())
        if git.returncode:
            raise LabError(
                f"Cannot fetch {what} from {url}: {' '.join(said[-3:])}\n"
                "Name a repository that has it with --tree."
            )
