"""UAPI values that change or are reused, and copies under tools/ that fall out of step."""

import re
from collections.abc import Iterator, Sequence
from functools import cache

from kpatch_lab.core.finding_kind import FindingKind
from kpatch_lab.review.constants import constants
from kpatch_lab.review.submission import Submission, finding
from kpatch_lab.review.uapi_values import changed_values, reused_values
from kpatch_lab.source.c.files import read_text
from kpatch_lab.source.c.text import CText
from kpatch_lab.source.changes import file_changes
from kpatch_lab.verdict.result import Finding

KIND = FindingKind.UAPI
MOST_PER_HEADER = 30

_HEADER = re.compile(r"(?:arch/[^/]+/)?include/uapi/.*\.h")
_COPY = re.compile(rf"tools/(?:[^/]+/)*?({_HEADER.pattern})")


def review(series: Submission) -> list[Finding]:
    changes = file_changes(series.store, series.parent, series.patched)
    paths = [change.old_path for change in changes if change.old_path]
    found = [fault for path in filter(_HEADER.fullmatch, paths) for fault in _values(series, path)]
    if touched := {path for path in paths if "include/uapi/" in path}:
        found += _copies(series, touched)
    return sorted(found, key=lambda fault: fault.patch or 0)


def _values(series: Submission, path: str) -> Iterator[Finding]:
    parsed = cache(constants)
    base, *versions = _versions(series, path)
    old = parsed(base or "")

    @cache
    def faults(text: str | None) -> dict[str, tuple[int, str]]:
        new = parsed(text or "")
        found = [*changed_values(old, new), *reused_values(old, new)]
        return {fault.constant.name: (fault.constant.line, fault.message) for fault in found}

    final = faults(versions[-1])
    for count, (name, (line, message)) in enumerate(list(final.items())[: MOST_PER_HEADER + 1]):
        patch = _since(series, [name in faults(text) for text in versions])
        if count == MOST_PER_HEADER:
            message = f"{len(final) - count} more values change or are reused."
        yield finding(KIND, patch, message, series.path_at_the_end(path, 0), line)


def _copies(series: Submission, touched: set[str]) -> Iterator[Finding]:
    listed = series.store.git("ls-tree", "-rz", "--name-only", series.parent.tree, "--", "tools")
    for found in filter(None, map(_COPY.fullmatch, listed.split("\0"))):
        copy, header = found[0], found[1]
        if not touched & {copy, header}:
            continue
        pairs = list(zip(_versions(series, header), _versions(series, copy), strict=True))
        if None in (*pairs[0], *pairs[-1]):
            continue
        # A copy whose comments were different already is held to its code alone.
        form = str if pairs[0][0] == pairs[0][1] else _code
        apart = [form(one or "") != form(other or "") for one, other in pairs]
        if apart[-1] and not apart[0]:
            message = f"this copy was in step with {header}, and no longer is."
            yield finding(KIND, _since(series, apart[1:]), message, series.path_at_the_end(copy, 0))


def _code(text: str) -> str:
    return " ".join(CText(text).with_literals.split())


def _versions(series: Submission, path: str) -> list[str | None]:
    """A file's text in the series' parent and after each patch, under whichever name."""
    versions = [read_text(series.store, series.parent, path)]
    for step in series.steps:
        own = [change for change in step.changes if path in change.paths]
        path = (own[0].new_path if own else None) or path
        versions.append(read_text(series.store, step.after, path) if own else versions[-1])
    return versions


def _since(series: Submission, at_fault: Sequence[bool]) -> int:
    """The patch from which on it stays so."""
    sound = [at for at, faulty in enumerate(at_fault) if not faulty]
    return series.patches[sound[-1] + 1 if sound else 0].number
