"""Takes apart the text of a patch: headers in the body, message, notes and diff."""

import re
from dataclasses import dataclass, field

from kpatch_lab.series.diff import DIFF_START, Diff, scan
from kpatch_lab.series.mbox import GIT_DATE, SCISSORS
from kpatch_lab.series.mime import Headers, decode, split_headers, without_transport_crs
from kpatch_lab.series.newfiles import damage_in_new_files
from kpatch_lab.series.paths import normalise_paths

_HEADERS_FOLLOW = rb"(?=(?i:From|Subject|Date|Message-ID): )"
_PASTED = re.compile(rb"^>?From \S+ %b\n%b" % (GIT_DATE, _HEADERS_FOLLOW), re.M)
_CUT = re.compile(rb"^%b\n*+%b" % (SCISSORS, _HEADERS_FOLLOW), re.M)
_DIFFSTAT = re.compile(rb"^ \S[^|\n]*+\| +(?:\d+(?: [-+]*)?|Bin.*)$", re.M)
_TOTALS = re.compile(
    rb"^ (\d{1,9}) files? changed(?:, (\d{1,9}) insertions?\(\+\))?"
    rb"(?:, (\d{1,9}) deletions?\(-\))?$",
    re.M,
)
_MERCURIAL = re.compile(rb"# HG changeset patch\n(?:# User (.*)\n)?(?:#.*\n)*+(.*)\n")


@dataclass(frozen=True)
class PatchText:
    headers: Headers = field(default_factory=dict)  # those in the body, which overrule the mail's
    message: str = ""
    notes: str = ""  # what stands between the message and the diff, and after the diff
    diff: bytes = b""
    touched: frozenset[bytes] = frozenset()
    damage: str = ""
    forbidden_path: str | None = None


def read_patch_texts(
    body: bytes, *, charset: str = "", flowed: bool = False, level: int | None = None
) -> list[PatchText]:
    """The patches in a text; more than one only if several were pasted into it."""
    start = DIFF_START.search(body)
    if not start:
        return []
    # A diff's own header line is never a patched file's, so its CRs came from transport.
    first_line = body[start.start() : body.find(b"\n", start.start()) + 1]
    if first_line.endswith(b"\r\n"):
        body = body.replace(first_line[len(first_line.rstrip(b"\r\n")) :], b"\n")
    chat, *pasted = _PASTED.split(body)
    pieces = [piece for piece in pasted if DIFF_START.search(piece)]
    if not pieces:
        pieces = [piece for piece in _CUT.split(body) if DIFF_START.search(piece)][-1:] or [body]
    elif DIFF_START.search(chat) and not re.search(rb"(?m)^" + SCISSORS, chat):
        pieces.insert(0, chat)
    return [_read(without_transport_crs(piece), charset, flowed, level) for piece in pieces]


def _read(body: bytes, charset: str, flowed: bool, level: int | None) -> PatchText:
    headers, body = _headers_in(body.lstrip(b"\n"))
    message_end, start = _divide(body)
    diff = scan(body[start:], flowed=flowed)
    paths = normalise_paths(diff, level)
    notes = b"\n".join([body[message_end:start], *diff.lines[diff.end :]])
    return PatchText(
        headers,
        decode(body[:message_end], charset).strip(),
        decode(notes, charset),
        b"\n".join([*diff.lines[: diff.end], b""]),
        paths.touched,
        diff.damage or damage_in_new_files(diff) or _cut_short(body[message_end:start], diff),
        paths.forbidden,
    )


def _cut_short(notes: bytes, diff: Diff) -> str:
    """A mail that ends between two hunks is a valid patch. Only its diffstat knows better."""
    totals = _TOTALS.findall(notes)
    # With its signature the mail is whole, and the diffstat is merely out of date.
    if not totals or any(line.rstrip() == b"--" for line in diff.lines[diff.end :]):
        return ""
    files, *changes = (int(count or 0) for count in totals[-1])
    lines = sum(diff.lines[at][:1] in (b"+", b"-") for hunk in diff.hunks for at in hunk)
    if len(diff.files) >= files and lines >= sum(changes):
        return ""
    return (
        f"it seems cut short: its diffstat counts {sum(changes)} changed lines in {files} files, "
        f"and its diff has {lines} in {len(diff.files)}. If you edited it, delete the diffstat"
    )


def _headers_in(body: bytes) -> tuple[Headers, bytes]:
    if export := _MERCURIAL.match(body):
        found = {"from": decode(export[1] or b""), "subject": decode(export[2])}
        return {key: text[:1000] for key, text in found.items() if text}, body[export.end() :]
    return split_headers(body) if re.match(_HEADERS_FOLLOW, body) else ({}, body)


def _divide(body: bytes) -> tuple[int, int]:
    """Where the message ends and where the diff starts."""
    first = DIFF_START.search(body)
    if not first:
        return len(body), len(body)
    dividers = [match.start() for match in re.finditer(rb"^---[ \t]*\n", body, re.M)]
    if dividers and dividers[0] < first.start():
        return dividers[0], first.start()
    if dividers:
        # A message may quote a diff; the real one comes after the "---" line.
        # Within a hunk, that line is the removal of two dashes.
        quoted = scan(body[first.start() :])
        in_hunks = {line for hunk in quoted.hunks for line in hunk}
        offset = first.start()
        for number, line in enumerate(quoted.lines):
            if line == b"---" and number not in in_hunks:
                real = DIFF_START.search(body, offset)
                after_message = re.match(rb"$|[\w-]+: ", quoted.lines[number - 1])
                if real and (after_message or _DIFFSTAT.search(body, offset, real.start())):
                    return offset, real.start()
                break
            offset += len(line) + 1
    # Quilt and CVS put lines of their own above the names.
    preamble = re.search(rb"^(?:Index: .*\n={20}|diff -.*\n--- )", body[: first.start() + 4], re.M)
    return (preamble or first).start(), first.start()
