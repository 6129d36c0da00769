"""Takes apart the text of a patch: headers in the body, message, notes and diff."""

import re
from dataclasses import dataclass, field

from kpatch_lab.series.diff import DIFF_START, damage_in_new_files, scan
from kpatch_lab.series.diffstat import ROW, Diffstat, without_diffstat
from kpatch_lab.series.mail.mbox import GIT_DATE, SCISSORS
from kpatch_lab.series.mail.mime import Headers, decode, split_headers, without_transport_crs
from kpatch_lab.series.paths import normalise_paths

_HEADERS_FOLLOW = rb"(?=(?i:From|Subject|Date|Message-ID): )"
_PASTED = re.compile(rb"^>?From \S+ %b\n%b" % (GIT_DATE, _HEADERS_FOLLOW), re.M)
_CUT = re.compile(rb"^%b\n*+%b" % (SCISSORS, _HEADERS_FOLLOW), re.M)
_COLOUR = re.compile(rb"\x1b\[[0-9;]*[mK]")
_TRAILER = re.compile(rb"^(?:base-commit|change-id|prerequisite-[a-z]+-id): .*\n", re.M)
_MERCURIAL = re.compile(r"# HG changeset patch\n(?:# User (.*)\n)?(?:#.*\n)*+(.*)\n")


@dataclass(frozen=True)
class PatchText:
    headers: Headers = field(default_factory=dict)  # those in the body, which overrule the mail's
    message: str = ""
    notes: str = ""  # what stands between the message and the diff, and after the diff
    diff: bytes = b""
    touched: frozenset[bytes] = frozenset()
    damage: str = ""
    forbidden_path: str | None = None
    comment: str = ""  # of the notes, what the author wrote above the diff
    remarks: tuple[str, ...] = ()  # for the user, as they go on from "In patch 1, "


def read_patch_texts(body: bytes, charset: str, flowed: bool, level: int | None) -> list[PatchText]:
    """The patches in a text; more than one only if several were pasted into it."""
    # Beside a diff without colour, the codes are content.
    start = DIFF_START.search(body) or DIFF_START.search(body := _COLOUR.sub(b"", body))
    if not start:
        return []
    # A diff's own header line is never a patched file's, so its CRs came from transport.
    first_line = body[start.start() : body.find(b"\n", start.start()) + 1]
    if first_line.endswith(b"\r\n"):
        body = body.replace(first_line[len(first_line.rstrip(b"\r\n")) :], b"\n")
    body = _without_padding(body)
    chat, *pasted = _PASTED.split(body)
    pieces = [piece for piece in pasted if DIFF_START.search(piece)]
    if not pieces:
        chat, *cut = _CUT.split(body)
        pieces = [piece for piece in cut if DIFF_START.search(piece)] or [chat]
    elif DIFF_START.search(chat) and not re.search(rb"(?m)^" + SCISSORS, chat):
        pieces.insert(0, chat)
    return [_read(without_transport_crs(piece), charset, flowed, level) for piece in pieces]


def _without_padding(body: bytes) -> bytes:
    """Blanks after git's first line and, alike, after every other came with the copying."""
    first = re.search(rb"^diff --git .*", body, re.M)
    padding = first[0][len(first[0].rstrip(b" \t")) :] if first else b""
    if not (first and padding):
        return body
    lines = re.split(rb"\n-- +\n", body[first.start() :], maxsplit=1)[0].split(b"\n")
    if not all(line.endswith(padding) for line in lines if line.strip()):
        return body
    return b"\n".join(line.removesuffix(padding) for line in body.split(b"\n"))


def _read(body: bytes, charset: str, flowed: bool, level: int | None) -> PatchText:
    message_end, start = _divide(body)
    headers, message = _headers_in(decode(body[:message_end], charset).lstrip("\n"))
    diff = scan(body[start:], flowed=flowed)
    paths = normalise_paths(diff, level)
    notes = b"\n".join([body[message_end:start], *diff.lines[diff.end :]])
    diffstat = Diffstat(body[message_end:start], diff)
    cut = f"it seems cut short: {diffstat.excess}. If you edited it, delete the diffstat"
    return PatchText(
        headers,
        message.strip(),
        decode(notes, charset),
        b"\n".join([*diff.lines[: diff.end], b""]),
        paths.touched,
        diff.damage or damage_in_new_files(diff) or (cut if diffstat.shows_a_cut else ""),
        paths.forbidden,
        decode(_comment(body[message_end:start]), charset),
        (diffstat.excess,) if diffstat.excess and not (diff.damage or diffstat.shows_a_cut) else (),
    )


def _comment(notes: bytes) -> bytes:
    divider, _, text = notes.partition(b"\n")
    if divider.rstrip() != b"---":
        return b""
    text = _TRAILER.sub(b"", without_diffstat(re.split(rb"(?m)^(?:Index: |diff -)", text)[0]))
    return text.rstrip().removesuffix(b"\n---").removeprefix(b"---").strip(b"\n").rstrip()


def _headers_in(message: str) -> tuple[Headers, str]:
    if export := _MERCURIAL.match(message):
        found = {"from": export[1], "subject": export[2]}
        return {key: text[:1000] for key, text in found.items() if text}, message[export.end() :]
    return split_headers(message) if re.match(_HEADERS_FOLLOW.decode(), message) else ({}, message)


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
                if real and (after_message or ROW.search(body, offset, real.start())):
                    return offset, real.start()
                break
            offset += len(line) + 1
    # Quilt and CVS put lines of their own above the names.
    preamble = re.search(rb"^(?:Index: .*\n={20}|diff -.*\n--- )", body[: first.start() + 4], re.M)
    return (preamble or first).start(), first.start()
