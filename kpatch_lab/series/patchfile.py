"""Reads the files that `git format-patch` and `git diff` write."""

import codecs
import email
import email.policy
import email.utils
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kpatch_lab.core.data import read_bytes, read_text
from kpatch_lab.core.errors import InputError
from kpatch_lab.series.model import Patch

# A message's own lines may begin with "From ", so a separator needs its date and a header.
_SEPARATOR = re.compile(rb"^From \S+ +\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4}\n(?=[\w-]+:)", re.M)
_DIFF_START = re.compile(rb"^(?:diff --git |--- \S.*\n\+\+\+ \S.*\n@@ )", re.M)
_PREFIXES = re.compile(r"^(?:\s*\[[^]]*\])*\s*")
_COUNTER = re.compile(r"(?<![\d.])(\d+)/(\d+)(?![\d.])")  # not the stable trees 6.1/6.6
_HUNK_HEADER = re.compile(rb"^@@ -\d+(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@.*\n", re.M)
_HUNK_LINE = re.compile(rb"(?:([-+ \\]).*)?\n")
_CHANGE = re.compile(rb"(?:\+(?!\+\+ )|-(?!-)).*")


@dataclass(frozen=True)
class Posted:
    """One mail of a patch file. Its patch has number 0 until the series is put in order."""

    patch: Patch
    counter: tuple[int, int] | None


def read_patch_file(path: Path) -> list[Posted]:
    """The patches in the file, without a cover letter."""
    data = read_bytes(path).removeprefix(codecs.BOM_UTF8)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # from PowerShell's `>`
        data = read_text(path).encode()
    if data.partition(b"\n")[0].endswith(b"\r"):
        # The first line is never file content, so these CRs came from transport.
        data = data.replace(b"\r\n", b"\n")
    parts = _SEPARATOR.split(data.lstrip())
    mails = [_read_mail(part, path) for part in parts if part.strip()]
    if not mails:
        raise InputError(f"{path} is empty.")
    patches = [mail for mail in mails if not (mail.counter and mail.counter[0] == 0)]
    if not all(mail.patch.diff for mail in patches):
        raise InputError(f"{path} holds no diff. Expected a file as `git format-patch` writes it.")
    for mail in patches:
        _refuse_overlong_hunks(mail.patch)
    return patches


def _refuse_overlong_hunks(patch: Patch) -> None:
    """git takes what follows a hunk's counted lines for a comment, and applies the rest."""
    for hunk in _hunks(patch.diff):
        if extra := _CHANGE.match(patch.diff, hunk.stop):
            raise InputError(
                f"{patch.origin} is damaged: a hunk has more lines than its @@ line counts, "
                f"from {extra[0].decode(errors='replace')!r} on."
            )


def _hunks(text: bytes) -> Iterator[range]:
    """The offsets of each hunk that has all the lines that its header counts."""
    for header in _HUNK_HEADER.finditer(text):
        old, new = (int(count or 1) for count in header.groups())
        end = header.end()
        while (old > 0 or new > 0) and (line := _HUNK_LINE.match(text, end)):
            old -= line[1] not in (b"+", b"\\")
            new -= line[1] not in (b"-", b"\\")
            end = line.end()
        if old == new == 0:
            yield range(header.start(), end)


def _read_mail(data: bytes, path: Path) -> Posted:
    mail = email.message_from_bytes(data, policy=email.policy.default)
    if "Subject" not in mail:
        message, diff = _split_body(data, "utf-8")
        return Posted(Patch(0, path.name, message, diff, path), None)
    body = mail.get_payload(decode=True)
    if not isinstance(body, bytes):
        raise InputError(f"{path} is a mail with attachments. Save the patch in it as a file.")
    message, diff = _split_body(body, mail.get_content_charset("utf-8"))
    full_subject = " ".join(_header(mail, "Subject").split())
    subject = _PREFIXES.sub("", full_subject)
    counter = _COUNTER.search(full_subject.removesuffix(subject))
    name, address = email.utils.parseaddr(_header(mail, "From"))
    patch = Patch(0, subject, message, diff, path, name, address, _header(mail, "Date"))
    return Posted(patch, (int(counter[1]), int(counter[2])) if counter else None)


def _header(mail: "email.message.Message[str, str]", name: str) -> str:
    try:
        return str(mail.get(name, ""))
    except (ValueError, IndexError, AttributeError, TypeError):
        # The structured header parsers raise on some malformed addresses and dates.
        return ""


def _split_body(body: bytes, charset: str) -> tuple[str, bytes]:
    # A commit message may quote a diff; the real one comes after the "---" line.
    # Within a hunk, that line is the removal of two dashes.
    hunks = list(_hunks(body))
    dashes = re.finditer(rb"^---\n", body, re.M)
    divider = next((at for at in dashes if not any(at.start() in hunk for hunk in hunks)), None)
    start = _DIFF_START.search(body, divider.end()) if divider else None
    if not (divider and start):
        divider = start = _DIFF_START.search(body)
    text = body[: divider.start()] if divider else body
    try:
        message = text.decode(charset, errors="replace")
    except LookupError:
        message = text.decode(errors="replace")
    return message.strip(), body[start.start() :] if start else b""
