"""Reads a pasted trace, or syzbot's mail, for the crash that a reproducer should bring."""

import codecs
import email
import re
from collections.abc import Iterator, Mapping
from email.utils import getaddresses
from pathlib import Path

from pydantic import Field

from kpatch_lab.core.data import Model, read_bytes
from kpatch_lab.core.errors import InputError
from kpatch_lab.crash.reports import KernelReport, read_reports
from kpatch_lab.series.mail.mbox import split_mbox
from kpatch_lab.series.mail.mime import headers_of

_ADDRESS = re.compile(r"[\w.+=-]{1,64}@[\w.-]{1,255}", re.A)
_QUOTING = re.compile(r"^(?:> ?)+", re.M)
_LINK = re.compile(r"^ *([A-Za-z][\w +#()-]{2,40}): +(\[OBSOLETE\] )?(https?://\S+)$", re.M)
_SOURCE_LINE = re.compile(r"[ (]((?:\w[\w+-]*/)+[\w.+-]+\.[cS]):(\d{1,7})\b")
_COMMIT = r"^(?:HEAD )?commit: +([0-9a-f]{12,40})\b"
# The line of a trace that names the kernel, as in "Not tainted 6.12.0-00005-g0123456789ab #1".
_RELEASE = r"\b(?:Not tainted|Tainted: [A-Z ]+?) +(\d+\.\d+\S*) #"


class BugReport(Model):
    title: str
    kind: str
    function: str = ""
    commit: str | None = None
    git_tree: str | None = None  # syzbot gives a nickname, such as "upstream"
    release: str | None = None
    user_arch: str | None = None
    reported_by: str | None = None
    links: dict[str, str] = Field(default_factory=dict)  # by their labels in the mail


def read_bug_report(path: Path) -> BugReport:
    """Of a thread, the last mail that offers a reproducer; syzbot may send it in a follow-up."""
    own, quoting = [], []
    for text in _texts(path):
        unquoted = "\n".join(line for line in text.split("\n") if not line.startswith(">"))
        own.append(_report_in(unquoted))
        quoting.append(_report_in(_QUOTING.sub("", text)))
    reports = list(filter(None, own)) or list(filter(None, quoting))
    if not reports:
        raise InputError(
            f"{path} holds no kernel report. Paste the trace from its first line on: the one that "
            "starts with BUG:, WARNING:, Oops:, INFO: or Kernel panic. Save the file as UTF-8."
        )
    offers = [report for report in reports if "C reproducer" in report.links]
    return offers[-1] if offers else reports[0]


def read_pasted_reports(path: Path) -> list[KernelReport]:
    """With their stacks."""
    texts = (_QUOTING.sub("", text) for text in _texts(path))
    return [report for text in texts for report in read_reports(text, pasted=True)]


def read_source_lines(path: Path) -> dict[str, list[int]]:
    """Those that its decoded frames name, by file."""
    found: dict[str, list[int]] = {}
    for text in _texts(path):
        for name, line in _SOURCE_LINE.findall(text):
            found.setdefault(name, []).append(int(line))
    return found


def headers_of_report(path: Path) -> Mapping[str, str]:
    """Of its first mail, by their names in lower case. A pasted trace has none."""
    headers = headers_of(next(_mails(path), b""))
    return headers if "from" in headers else {}


def recipients_of_report(path: Path) -> list[str]:
    message = email.message_from_bytes(next(_mails(path), b""))
    fields = [str(field) for name in ("to", "cc") for field in message.get_all(name, [])]
    addresses = (address for field in fields for _, address in getaddresses([field]))
    return list(dict.fromkeys(filter(_ADDRESS.fullmatch, addresses)))


def _mails(path: Path) -> Iterator[bytes]:
    return split_mbox(read_bytes(path).removeprefix(codecs.BOM_UTF8))


def _texts(path: Path) -> Iterator[str]:
    for mail in _mails(path):
        try:
            text = "\n".join(_parts(mail))
        except (LookupError, ValueError, RecursionError) as error:
            raise InputError(f"Cannot read the mail in {path}: {error}.") from error
        yield "\n".join(line.rstrip() for line in text.replace("\xa0", " ").splitlines())


def _parts(mail: bytes) -> Iterator[str]:
    """A serial console garbles bytes, so those that cannot be decoded are replaced."""
    message = email.message_from_bytes(mail)
    if "from" not in message:  # the first line of a trace can pass for a header
        yield mail.decode(errors="replace")
        return
    for part in message.walk():
        data = part.get_payload(decode=True)
        if isinstance(data, bytes) and part.get_content_type() != "text/html":
            yield data.decode(part.get_content_charset("utf-8"), errors="replace")


def _report_in(text: str) -> BugReport | None:
    reports = read_reports(text, pasted=True)
    if not reports:
        return None
    first = next((report for report in reports if not report.is_partial), reports[0])
    release = _first(_RELEASE, text)
    return BugReport(
        title=first.title,
        kind=first.kind,
        function=first.function,
        commit=_first(_COMMIT, text) or _first(r"-g([0-9a-f]{12})\b", release or ""),
        git_tree=_first(r"^git tree: +(\S.*)", text),
        release=release,
        user_arch=_first(r"^userspace arch: +(\S.*)", text),
        reported_by=_first(r"^Reported-by: +(\S.*)", text),
        links={label: url for label, obsolete, url in _LINK.findall(text) if not obsolete},
    )


def _first(pattern: str, text: str) -> str | None:
    found = re.search(pattern, text, re.M)
    return found[1] if found else None
