"""Finds where a diff ends, which lines name its files, and what has damaged it.

unidiff stops at the first fault, and git skips what it cannot read and applies the rest.
"""

import hashlib
import re
from dataclasses import dataclass, field

DIFF_START = re.compile(
    rb"^(?:diff --git |--- \S.*+\n(?:.{1,80}\n)??\+\+\+ \S.*+\n(?:.{1,80}\n)??@@)", re.M
)

_HUNK_HEADER = re.compile(rb"@@ -\d+(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")
_GIT_HEADER = re.compile(
    rb"(?:old|new|deleted file|new file) mode |(?:dis)?similarity index |index [0-9a-f]"
    rb"|(?:rename|copy) (?:from|to|old|new) "
)
_BINARY_LINE = re.compile(rb"(?:literal|delta) \d+$|[A-Za-z](?:[!-~]{5})+$")
_CHANGE = re.compile(rb"\+(?!\+\+ )|-(?!-)")
_MAY_FOLLOW = re.compile(
    rb"$|--|@@|diff |Index: |Only in |Binary files |[_=]+$|```|(?i:[\w-]+-(?:by|id|commit)): "
)
_BROKEN_HEADER = re.compile(rb"(?:---|\+\+\+|(?:rename|copy) (?:from|to)) ?$")
_NEW_BLOB = re.compile(rb"index 0+\.\.([0-9a-f]{7,40})")
_USES_TABS = re.compile(rb"\.[chS]$|/(?:Makefile|Kbuild|Kconfig)[^/]*$")
_WRAP_COLUMN = 70
MAILER = "Mail clients and web pages do that; `git send-email` does not"


@dataclass
class Diff:
    lines: list[bytes]
    end: int = 0  # the line after the last that belongs to the diff
    files: list[range] = field(default_factory=list)  # for each, its header lines
    hunks: list[range] = field(default_factory=list)  # those that have all their lines
    damage: str = ""  # the first fault, as it goes on from "is damaged: "


def scan(text: bytes, *, flowed: bool = False) -> Diff:
    return _Scanner(text).run(flowed)


class _Scanner:
    def __init__(self, text: bytes) -> None:
        self._lines = text.removesuffix(b"\n").split(b"\n")
        self._diff = Diff(self._lines)
        self._file = ""
        self._hunk = 0

    def run(self, flowed: bool) -> Diff:
        at = 0
        while at < len(self._lines):
            line = self._lines[at]
            if line.startswith(b"diff --git ") or self._names_at(at):
                at = self._diff.end = self._read_header(at)
            elif line.startswith(b"@@") and (at == self._diff.end or _HUNK_HEADER.match(line)):
                at = self._diff.end = self._read_hunk(at)
            else:
                if line.startswith(b"Binary files ") and b" and /dev/null " not in line:
                    self._fault(
                        "it lacks a binary file's content. Make it with `git diff --binary`"
                    )
                elif line.startswith(b"--- ") and self._line(at + 2).startswith(b"+++ "):
                    self._wrapped(at + 1)
                elif re.fullmatch(rb"commit [0-9a-f]{40}(?: \(.*\))?", line):
                    self._fault("it is a log of several commits. Use `git format-patch`")
                at += 1
        if flowed and (self._diff.damage or self._is_space_stuffed()):
            self._diff.damage = (
                "it is whitespace-damaged, since it was sent as format=flowed, which adds spaces "
                f"and wraps lines. {MAILER}"
            )
        return self._diff

    def _line(self, at: int) -> bytes:
        return self._lines[at] if at < len(self._lines) else b""

    def _names_at(self, at: int) -> bool:
        return self._line(at).startswith(b"--- ") and self._line(at + 1).startswith(b"+++ ")

    def _read_header(self, start: int) -> int:
        at = start
        if self._lines[at].startswith(b"diff --git "):
            at += 1
            while _GIT_HEADER.match(self._line(at)):
                at += 1
        named = self._names_at(at)
        at += 2 * named
        self._diff.files.append(range(start, at))
        name = self._lines[start].partition(b"\t")[0].split()[-1]
        self._file, self._hunk = name.decode(errors="replace").removeprefix("b/"), 0
        following = self._line(at)
        header = self._lines[start:at]
        if header[0].startswith(b"diff --git ") and header[-1].endswith(b" ") and at > start + 1:
            self._whitespace("spaces were added at the ends of its lines")
        if following == b"GIT binary patch":
            return self._read_binary(at + 1)
        for line in range(at - 1, at + 2):
            if _BROKEN_HEADER.match(self._line(line)) and b"/" in self._line(line + 1):
                self._wrapped(line + 1)
        # These say what a hunk will do, so git would apply nothing without one.
        needs_hunk = named or at == start + 1 or re.match(rb"index \S+ \d", self._lines[at - 1])
        if needs_hunk and not following.startswith((b"@@", b"Binary files ")):
            if following and not _MAY_FOLLOW.match(following):
                self._wrapped(at)
            self._fault(f"the header of {self._file} has no hunk after it")
        return at

    def _read_binary(self, at: int) -> int:
        while self._line(at).startswith((b"literal ", b"delta ")):
            while _BINARY_LINE.match(self._line(at)):
                at += 1
            if self._line(at):
                self._fault(f"the binary content of {self._file} is cut short or line-wrapped")
            if at == len(self._lines):
                self._lines.append(b"")  # git wants the empty line that ends a block
            at += 1
        return at

    def _read_hunk(self, start: int) -> int:
        lines, at = self._lines, start + 1
        self._hunk += 1
        header = _HUNK_HEADER.match(lines[start])
        if start != self._diff.end:
            self._fault(f"{self._place}: other text stands before it")
        if not header:
            self._fault(f"{self._place} has an invalid header, {_quoted(lines[start])}")
            while at < len(lines) and lines[at][:1] in b" +-" and lines[at] != b"-- ":
                if self._names_at(at):
                    break
                at += 1
            return at
        old, new = (int(count or 1) for count in header.groups())
        while (old > 0 or new > 0) and at < len(lines):
            mark = lines[at][:1]
            if mark == b"+":
                new -= 1
            elif mark == b"-":
                old -= 1
            elif mark == b" " or not mark or lines[at] == b"\r":
                old, new = old - 1, new - 1
            elif mark != b"\\":
                break
            at += 1
        at += self._line(at).startswith(b"\\ ")
        took_signature = lines[at - 1] == b"-- " and not _MAY_FOLLOW.match(self._line(at))
        if old or new or took_signature:
            self._explain_short_hunk(start, at)
        else:
            self._diff.hunks.append(range(start, at))
            self._check_what_follows(at)
        return at

    def _explain_short_hunk(self, start: int, at: int) -> None:
        line = self._line(at)
        if line.startswith((b"\xc2\xa0", b"\xa0")):
            self._whitespace("spaces were turned into no-break spaces (U+00A0)")
        elif line and not line.startswith((b"@@", b"diff ")) and self._lines[at - 1] != b"-- ":
            has_context = any(row[:1] == b" " for row in self._lines[start : at + 4])
            if self._could_be_wrapped(at) and (has_context or at > start + 1):
                self._wrapped(at)
            self._whitespace(
                f"{_quoted(line)} has lost its leading space, or was broken off a line"
            )
        self._fault(
            f"{self._place} does not have the lines that its @@ line counts. "
            "It was cut short, edited or line-wrapped"
        )

    def _check_what_follows(self, at: int) -> None:
        """git takes what follows a hunk's counted lines for a comment."""
        if not _MAY_FOLLOW.match(self._line(at)):
            # Text may be glued to a diff's end, but not stand amid its lines.
            amid = self._line(at + 1).startswith((b"diff --git ", b"@@ -", b"\\ "))
            last = self._lines[at - 1]
            if amid or (self._could_be_wrapped(at) and (last[:1] == b"+" or len(last) <= 80)):
                self._wrapped(at)
        while self._line(at).startswith(b" "):
            at += 1
        if not self._line(at) and re.match(rb"\+[^+\d]", self._line(at + 1)):
            at += 1
        if _CHANGE.match(self._line(at)):
            self._fault(
                f"{self._place} has more lines than its @@ line counts, "
                f"from {_quoted(self._line(at))} on"
            )

    def _could_be_wrapped(self, at: int) -> bool:
        """Whether the first word of this line had no room on the line before."""
        line = self._line(at)
        joined = self._lines[at - 1] + b" " + line.partition(b" ")[0]
        return line[:1] not in b"\t+-" and len(joined[:200].expandtabs()) > _WRAP_COLUMN

    def _is_space_stuffed(self) -> bool:
        rows = (self._lines[at] for hunk in self._diff.hunks for at in hunk)
        context = [row for row in rows if row.startswith(b" ") and row.strip()]
        return bool(context) and all(row.startswith(b"  ") for row in context)

    @property
    def _place(self) -> str:
        return f"{self._file}, hunk {self._hunk}" if self._hunk else "a file's header"

    def _wrapped(self, at: int) -> None:
        rest = _quoted(self._line(at))
        self._fault(f"it is line-wrapped: in {self._place}, {rest} was broken off. {MAILER}")

    def _whitespace(self, how: str) -> None:
        self._fault(f"it is whitespace-damaged: in {self._place}, {how}. {MAILER}")

    def _fault(self, text: str) -> None:
        self._diff.damage = self._diff.damage or text


def _quoted(line: bytes) -> str:
    return repr(line[:80].decode(errors="replace"))


def damage_in_new_files(diff: Diff) -> str:
    """No tree can show it, since there is no context to match.

    People edit patches, so a wrong blob id counts only beside the signs of a mail client.
    """
    hunks = {hunk.start: hunk for hunk in diff.hunks}
    for header in diff.files:
        blob = _NEW_BLOB.fullmatch(diff.lines[header[-3]]) if len(header) > 3 else None
        if not blob or not (hunk := hunks.get(header.stop)):
            continue
        rows = diff.lines[hunk.start + 1 : hunk.stop]
        content = b"".join(row[1:] + b"\n" for row in rows if row.startswith(b"+"))
        if rows and rows[-1].startswith(b"\\"):
            content = content[:-1]
        name = diff.lines[header[-1]].removeprefix(b"+++ b/").rstrip()
        if b"\xc2\xa0" in content:
            how = "spaces were turned into no-break spaces (U+00A0)"
        elif _USES_TABS.search(b"/" + name) and b"\t" not in content and b"\n    " in content:
            how = "tabs were turned into spaces"
        else:
            continue
        digest = hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False)
        if not digest.hexdigest().startswith(blob[1].decode()):
            return (
                f"it is whitespace-damaged: in {name.decode(errors='replace')}, hunk 1, {how}, "
                f"and the file is not the one that its `index` line names. {MAILER}"
            )
    return ""
