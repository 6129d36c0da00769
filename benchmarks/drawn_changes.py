"""Real changes in a seeded order, and bugs to plant in them."""

import difflib
import random
import re
import subprocess
from dataclasses import dataclass

from kpatch_lab.core.cache import Cache
from kpatch_lab.source.base import find_release
from kpatch_lab.source.c.statements import CFile, Kind
from kpatch_lab.source.store import GitStore

DIRECTORIES = ("net/", "fs/", "block/", "mm/", "kernel/", "crypto/", "lib/", "io_uring/")
# Each is an expression. `volatile` keeps the compiler from seeing the bug.
BUGS = {
    "null": "({ int *volatile bug = NULL; *bug = 1; })",
    "use-after-free": (
        "({ int *volatile bug = kmalloc(8, GFP_ATOMIC); kfree(bug); if (bug) *bug = 1; })"
    ),
    "leak": "({ void *volatile bug = kmalloc(24, GFP_ATOMIC); bug = NULL; (void)bug; })",
}
_MAIL = "From: Author <author@example.org>\nSubject: [PATCH] {}\n\nFor a benchmark.\n---\n{}"


@dataclass(frozen=True)
class Change:
    name: str
    options: tuple[str, ...]  # they name the base
    old: dict[str, str]  # by path; a file that is absent is empty
    new: dict[str, str]
    base_has_it: bool  # so that a prerequisite must take it out


def between_releases(older, newer, seed):
    """A tarball has no commits, so a change is all that happened to one C file.

    It is taken out of the newer release and put back: the patched kernel is one that was released.
    """
    store = GitStore(Cache.open())
    old, new = (find_release(store, name).source for name in (older, newer))
    listed = store.git("diff-tree", "-r", "--name-only", "--diff-filter=M", old.tree, new.tree)
    paths = list(filter(_is_wanted, listed.splitlines()))
    for path in random.Random(seed).sample(paths, len(paths)):
        before, after = ({path: store.read(source, path).decode()} for source in (old, new))
        yield Change(path, ("--base", newer), before, after, base_has_it=True)


def in_range(tree, revisions, seed):
    def git(*args, check=True):
        done = subprocess.run(["git", "-C", tree, *args], capture_output=True, check=check)
        return done.stdout.decode()

    globs = [f"{directory}*.c" for directory in DIRECTORIES]
    commits = git("rev-list", "--no-merges", "--full-history", revisions, "--", *globs).split()
    for commit in random.Random(seed).sample(commits, len(commits)):
        paths = git("diff-tree", "-r", "--name-only", f"{commit}^", commit).splitlines()
        old, new = (
            {path: git("show", f"{at}:{path}", check=False) for path in paths}
            for at in (f"{commit}^", commit)
        )
        yield Change(commit[:12], ("--tree", tree, "--base", f"{commit}^"), old, new, False)


def _is_wanted(path):
    return path.startswith(DIRECTORIES) and path.endswith(".c")


def mail(subject, old, new):
    lines = (
        line
        for path in new
        for line in difflib.unified_diff(
            old[path].splitlines(keepends=True),
            new[path].splitlines(keepends=True),
            f"a/{path}" if old[path] else "/dev/null",
            f"b/{path}" if new[path] else "/dev/null",
        )
    )
    return _MAIL.format(subject, "".join(lines))


def write_series(change, directory, *versions):
    """A patch for each of `versions` of the changed files, and the prerequisite if there is one."""
    (series := directory / "series").mkdir(parents=True, exist_ok=True)
    for number, (old, new) in enumerate(zip((change.old, *versions), versions, strict=False), 1):
        (series / f"{number}.patch").write_text(mail(f"step {number}", old, new))
    if not change.base_has_it:
        return series, None
    (undo := directory / "undo.patch").write_text(mail("take it out", change.new, change.old))
    return series, undo


def share(part, whole):
    return f"{part} of {whole}" + (f" ({part / whole:.0%})" if whole else "")


def places(change, lines):
    """The statements that start on one of `lines`, and that a bug can be put in front of."""
    return [
        (path, statement)
        for path, text in change.new.items()
        if path.endswith(".c")
        for function in CFile(text).functions
        for statement in function.body.walk()
        if (path, statement.lines.start) in lines
        and (statement.kind is Kind.IF or _is_simple(text, statement))
    ]


def _is_simple(text, statement):
    ends = text[slice(*statement.span)].rstrip().endswith(";")
    return statement.kind is Kind.PLAIN and ends and not statement.declares


def planted(text, bugs):
    """`bugs` pairs a statement with the expression that goes in front of it."""
    for statement, bug in sorted(bugs, key=lambda pair: pair[0].span, reverse=True):
        start, end = statement.span
        own = text[start:end]
        own = (
            own.replace("(", f"({bug}, ", 1) if statement.kind is Kind.IF else f"{{ {bug}; {own} }}"
        )
        text = text[:start] + own + text[end:]
    # After the first, which may have to be the first.
    return re.sub(r"^#include .*\n", r"\g<0>#include <linux/slab.h>\n", text, count=1, flags=re.M)
