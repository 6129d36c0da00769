"""Fixes: tags: their form and, where there is history, the commits that they name."""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from kpatch_lab.core import events
from kpatch_lab.core.finding_kind import FindingKind
from kpatch_lab.core.git import call_git, user_git
from kpatch_lab.review.submission import Submission, finding
from kpatch_lab.verdict.result import Finding

KIND = FindingKind.FIXES

# A sentence may start a line with "fixes", so any other spelling counts only before a commit id.
_TAG = re.compile(
    r"^(?:Fixes:[ \t]*\S|(?i:[ \t]*fixes[ \t]*:?[ \t]*(?:commit )?(?=[a-f]*\d)[0-9a-f]{7,}"
    r"(?=[ \t]*(?:[(\"]|$)))).*",
    re.M,
)
_WELL_FORMED = re.compile(r'Fixes: [0-9a-f]{12,64} \(".+"\)(\s+#.*)?')
_ID = re.compile(r"\s*fixes\s*:?\s*(?:commit\s+)?([0-9a-f]{5,64})\b", re.I)
_SUBJECT = re.compile(r'\("(.+)"\)')
_FORM = 'Fixes: <12 or more hex digits> ("<subject>")'
_NO_HISTORY = "Without --tree there is no history, so Fixes: tags were checked for form only."


def review(series: Submission) -> list[Finding]:
    history = _History(series.repository, series.base_commit) if series.repository else None
    return [
        finding(KIND, patch.number, f"{fault}\n{tag.strip()}")
        for patch in series.patches
        for tag in dict.fromkeys(_TAG.findall(patch.message.replace("\r", "")))
        for fault in _faults(tag.rstrip(), history)
    ]


def _faults(tag: str, history: "_History | None") -> Iterator[str]:
    if not _WELL_FORMED.fullmatch(tag):
        yield f"A Fixes: tag is one line of the form {_FORM}."
    named, quoted = _ID.match(tag), _SUBJECT.search(tag)
    if named and history:
        yield from history.faults(named[1].lower(), quoted[1] if quoted else None)
    elif named:
        events.note(_NO_HISTORY)


class _History:
    def __init__(self, repository: Path, base: str | None) -> None:
        self._repository, self._base = repository, base

    def faults(self, name: str, quoted: str | None) -> Iterator[str]:
        subjects = {commit: self._subject(commit) for commit in self._commits(name)}
        if not subjects:
            yield from self._unless_shallow(name, f"Fixes: names {name}, which is no commit here.")
            return
        matching = [oid for oid in subjects if quoted and subjects[oid].split() == quoted.split()]
        if len(subjects) > 1 and not matching:
            yield f"Fixes: names {name}, which stands for {len(subjects)} commits."
            return
        commit = (matching or list(subjects))[0]
        if quoted and not matching:
            yield f'Fixes: misquotes the subject of {name}, which is "{subjects[commit]}".'
        if self._base is None:
            events.note(f"The base is no commit of --tree, so it is not known to contain {name}.")
        elif self._git("rev-list", "--max-count=1", commit, f"^{self._base}", "--"):
            fault = f"Fixes: names {name}, which is no ancestor of the base."
            yield from self._unless_shallow(name, fault)

    def _commits(self, name: str) -> list[str]:
        # This takes no branch for the id, and makes no partial clone fetch it.
        objects = self._git("rev-parse", f"--disambiguate={name}").split()
        return [oid for oid in objects if self._git("cat-file", "-t", oid) == "commit"]

    def _subject(self, commit: str) -> str:
        shown = self._git("rev-list", "--no-walk", "--encoding=UTF-8", "--format=%s", commit, "--")
        return shown.partition("\n")[2].encode(errors="replace").decode()

    def _unless_shallow(self, name: str, fault: str) -> Iterator[str]:
        if self._is_shallow:
            events.note(f"The clone is shallow, so whether the base contains {name} is not known.")
        else:
            yield fault

    @cached_property
    def _is_shallow(self) -> bool:
        return self._git("rev-parse", "--is-shallow-repository") == "true"

    def _git(self, *args: str) -> str:
        return call_git(user_git(self._repository), args)
