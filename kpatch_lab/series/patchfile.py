"""Reads the files that `git format-patch` and `git diff` write."""

import codecs
import email
import email.policy
import email.utils
import re
from dataclasses import dataclass
from pathlib import Path

from kpatch_lab.core.data import read_bytes
from kpatch_lab.core.errors import InputError
from kpatch_lab.series.model import Patch

# A message's own lines may begin with "From ", so a separator needs its date and a header.
_SEPARATOR = re.compile(rb"^From \S+ +\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4}\n(?=[\w-]+:)", re.M)
_DIFF_START = re.compile(rb"^(?:diff --git |--- \S.*\n\+\+\+ \S.*\n@@ )", re.M)
_PREFIXES = re.compile(r"^(?:\s*\[[^]]*\])*\s*")
_COUNTER = re.compile(r"(\d+)/(\d+)")


@dataclass(frozen=True)
class Posted:
    """One mail of a patch file. Its patch has number 0 until the series is put in order."""

    patch: Patch
    counter: tuple[int, int] | None


def read_patch_file(path: Path) -> list[Posted]:
    """The patches in the file, without a cover letter."""
    data = read_bytes(path).removeprefix(codecs.BOM_UTF8)
    if data.partition(b"\n")[0].endswith(b"\r"):
        # The first line is never file content, so these CRs came from transport.
        data = data.replace(b"\r\n", b"\n")
    mails = [_read_mail(part, path) for part in _SEPARATOR.split(data) if part.strip()]
    if not mails:
        raise InputError(f"{path} is empty.")
    patches = [mail for mail in mails if not (mail.counter and mail.counter[0] == 0)]
    if not all(mail.patch.diff for mail in patches):
        raise InputError(f"{path} holds no diff. Expected a file as `git format-patch` writes it.")
    return patches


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
    divider = re.search(rb"^---\n", body, re.M)
    start = _DIFF_START.search(body, divider.end()) if divider else None
    if not (divider and start):
        divider = start = _DIFF_START.search(body)
    text = body[: divider.start()] if divider else body
    try:
        message = text.decode(charset, errors="replace")
    except LookupError:
        message = text.decode(errors="replace")
    return message.strip(), body[start.start() :] if start else b""
