"""In a kernel checkout, a command without a series is about the work in that checkout."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from kpatch_lab.core import events
from kpatch_lab.core.errors import InputError
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.series.userrepo import UserRepository

P = TypeVar("P", bound=Plan)

_SIGNS = ("Kbuild", "Kconfig", "Makefile", "kernel", "include")
_RELEASE_TAGS = "--tags=v[0-9]*.[0-9]*"


def in_own_checkout(plan: P) -> P:
    """With --tree and --base as they follow from the current directory, if it is in a checkout."""
    if plan.names or plan.tree or plan.kernel or plan.stored_series:
        return plan
    if (repository := _kernel_repository()) is None:
        return plan
    if plan.base:
        return replace(plan, tree=repository.path)
    base = _newest_published(repository)
    if base is None:
        events.note(
            f"Testing the uncommitted changes in {repository.path}. It has no remote branch or "
            "release tag to tell which commits are yours; --base names where they start."
        )
        return replace(plan, tree=repository.path, base=repository.commit("HEAD"))
    count = int(repository.text("rev-list", "--count", "--first-parent", f"{base}..HEAD", "--"))
    commits = f" and the {count} unpushed commit{'s' * (count != 1)}" if count else ""
    events.note(
        f"Testing the uncommitted changes{commits} in {repository.path}, on {base[:12]}. "
        "--base names another start."
    )
    return replace(plan, tree=repository.path, base=base)


def _kernel_repository() -> UserRepository | None:
    with suppress(InputError, OSError):
        for directory in (Path.cwd(), *Path.cwd().parents):
            if (directory / ".git").exists() and all((directory / own).exists() for own in _SIGNS):
                return UserRepository.around(directory)
    return None


def _newest_published(repository: UserRepository) -> str | None:
    """Of HEAD and its first parents, the newest that a remote, its upstream or a release has."""
    upstream = repository.ask("rev-parse", "--verify", "@{upstream}")
    published = ["--remotes", _RELEASE_TAGS, *filter(None, [upstream])]
    if not repository.text("rev-parse", *published):
        return None
    own = repository.text("rev-list", "--first-parent", "HEAD", "--not", *published, "--").split()
    return repository.ask("rev-parse", "--verify", f"{own[-1]}^" if own else "HEAD")
