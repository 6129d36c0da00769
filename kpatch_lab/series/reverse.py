"""Turns a patch around, so that every later stage sees the change that is really made."""

import re
from dataclasses import replace
from itertools import groupby, pairwise

from kpatch_lab.core.errors import InputError
from kpatch_lab.series.diff import Diff, scan
from kpatch_lab.series.mail.message import Mail

_PAIRS = {
    b"--- ": b"+++ ",
    b"old mode ": b"new mode ",
    b"rename from ": b"rename to ",
    b"rename old ": b"rename new ",
}


def reverted(mail: Mail) -> Mail:
    if not mail.has_diff or mail.text.damage:
        return mail
    if re.search(rb"^copy from ", mail.text.diff, re.M):
        raise InputError(f"{mail.origin} copies a file, so it cannot be applied in reverse.")
    message = "The quilt series applies it in reverse."
    return replace(
        mail,
        subject=replace(mail.subject, title=f'Revert "{mail.subject.title}"'),
        text=replace(mail.text, diff=_reversed(scan(mail.text.diff)), message=message, comment=""),
    )


def _reversed(diff: Diff) -> bytes:
    lines = diff.lines
    for hunk in diff.hunks:
        lines[hunk.start : hunk.stop] = _hunk(lines[hunk.start : hunk.stop])
    for header in diff.files:
        start, end = header.start, header.stop
        lines[start:end] = _header(lines[start:end])
        if lines[end : end + 1] == [b"GIT binary patch"]:
            # git writes a block for each direction, and an empty line after each.
            middle = lines.index(b"", end) + 1
            if b"".join(lines[middle : middle + 1]).startswith((b"literal ", b"delta ")):
                stop = lines.index(b"", middle) + 1
                lines[end + 1 : stop] = lines[middle:stop] + lines[end + 1 : middle]
    files = list(pairwise([*(header[0] for header in diff.files), diff.end]))
    return b"".join(line + b"\n" for start, end in reversed(files) for line in lines[start:end])


def _header(lines: list[bytes]) -> list[bytes]:
    lines = [re.sub(rb"^index (\w+)\.\.(\w+)", rb"index \2..\1", line) for line in lines]
    for at, line in enumerate(lines):
        if line.startswith(b"new file "):
            lines[at] = b"deleted" + line.removeprefix(b"new")
        elif line.startswith(b"deleted file "):
            lines[at] = b"new" + line.removeprefix(b"deleted")
    for at in range(len(lines) - 1):
        for old, new in _PAIRS.items():
            if not (lines[at].startswith(old) and lines[at + 1].startswith(new)):
                continue
            before, after = lines[at + 1].removeprefix(new), lines[at].removeprefix(old)
            if old == b"--- ":
                before = re.sub(rb'^("?)b/', rb"\1a/", before)
                after = re.sub(rb'^("?)a/', rb"\1b/", after)
            elif old.startswith(b"rename"):
                names = re.sub(rb'^"?', rb"\g<0>a/", before), re.sub(rb'^"?', rb"\g<0>b/", after)
                lines[0] = b"diff --git %b %b" % names
            lines[at : at + 2] = old + before, new + after
    return lines


def _hunk(lines: list[bytes]) -> list[bytes]:
    rows: list[list[bytes]] = []  # each line, with its "\ No newline" if it has one
    for line in lines[1:]:
        if line.startswith(b"\\") and rows:
            rows[-1].append(line)
        else:
            rows.append([{b"+": b"-", b"-": b"+"}.get(line[:1], line[:1]) + line[1:]])
    result = [re.sub(rb"^@@ -(\S+) \+(\S+)", rb"@@ -\2 +\1", lines[0])]
    for _, run in groupby(rows, key=lambda row: row[0][:1] in (b"+", b"-")):
        for row in sorted(run, key=lambda row: row[0].startswith(b"+")):
            result += row
    return result
