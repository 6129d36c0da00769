"""One mail, or one file that holds a patch."""

import email.utils
import re
from dataclasses import dataclass, replace
from pathlib import Path

from kpatch_lab.series.directory import is_patch_name
from kpatch_lab.series.files import Allowance
from kpatch_lab.series.mail import mime
from kpatch_lab.series.mail.subject import Subject, parse_subject
from kpatch_lab.series.model import Patch
from kpatch_lab.series.patchfile import PatchText, read_patch_texts

_NUMBERED_FILE = re.compile(r"(?:v(\d{1,3})-)?\d{4}-")


@dataclass(frozen=True, eq=False)
class Mail:
    origin: Path | str
    subject: Subject
    text: PatchText
    id: str | None = None
    ancestors: tuple[str, ...] = ()  # the mail that it answers comes first
    sender: tuple[str, str] = ("", "")
    date: str = ""
    time: float = 0
    position: int = 0  # in the input
    own_file: bool = False  # whether the user named it, or put it in a series' directory
    own_subject: bool = False  # whether its patch came with a subject apart from the mail's
    is_html: bool = False

    @property
    def has_diff(self) -> bool:
        return bool(self.text.diff)

    @property
    def is_cover(self) -> bool:
        return self.subject.number == 0 and not self.subject.is_reply

    @property
    def address(self) -> str:
        return self.sender[1].lower()

    @property
    def numbered_file(self) -> bool:
        """Whether its file is named as `git format-patch` names them."""
        return isinstance(self.origin, Path) and bool(_NUMBERED_FILE.match(self.origin.name))

    @property
    def in_patch_file(self) -> bool:
        return isinstance(self.origin, Path) and is_patch_name(self.origin.name)

    @property
    def file_number(self) -> int | None:
        """The number with which its file's name starts."""
        match = re.match(r"(?:v\d{1,3}-)?(\d+)[-_. ]", Path(self.origin).name)
        return int(match[1]) if match and isinstance(self.origin, Path) else None

    @property
    def file_version(self) -> int:
        match = _NUMBERED_FILE.match(Path(self.origin).name)
        return int(match[1] or 1) if match else 1

    def patch(self, number: int) -> Patch:
        inner = self.text.headers
        name, address = mime.address(inner["from"]) if "from" in inner else self.sender
        title = self.subject.title or "(no subject)"
        date = inner.get("date", self.date)
        message, diff, notes = self.text.message, self.text.diff, self.text.comment
        return Patch(number, title, message, diff, self.origin, name, address, date, self.id, notes)


def read_mail(
    data: bytes, origin: Path | str, allowance: Allowance, level: int | None = None
) -> list[Mail]:
    """The mail, once for each patch that it carries. Text without headers is a bare diff."""
    headers, parts = mime.parse(data, origin)
    texts = _patch_texts(parts, "git-send-email" in headers.get("x-mailer", ""), level)
    allowance.count_mails(len(texts) - 1, origin)
    own_id = next(iter(_ids(headers.get("message-id", ""))), None)
    # Old clients put the address of its sender beside the id, on either side.
    above = _ids(headers.get("in-reply-to", "")) + _ids(headers.get("references", ""))[::-1]
    ancestors = tuple(dict.fromkeys(item for item in above if item != own_id))
    subject = parse_subject(mime.words(headers.get("subject", "")), has_parent=bool(ancestors))
    if isinstance(origin, Path):
        subject = _with_file_name(subject, origin.name, headers, texts[0])
    date = headers.get("date", "")
    mail = Mail(
        origin,
        subject,
        texts[0],
        id=own_id,
        ancestors=ancestors,
        sender=_sender(headers, texts[0].message),
        date=date,
        time=_seconds(date),
        is_html=any(part.type == "text/html" for part in parts),
    )
    return [_carrying(mail, text, alone=len(texts) == 1) for text in texts]


def _sender(headers: mime.Headers, message: str) -> tuple[str, str]:
    """To pass DMARC, a list may send a mail as "Name via list", from its own address."""
    name, address = mime.address(headers.get("from", ""))
    if "@" in (original := mime.address(headers.get("x-original-from", "")))[1]:
        return original
    own_name, via, _ = name.rpartition(" via ")
    if not via:
        return name, address
    own_name = own_name.strip("'\" ")
    reply_to = email.utils.getaddresses([headers.get("reply-to", "")[:300]])
    signers = re.findall(r"^Signed-off-by: (.{1,200}) <(\S{1,200})>$", message, re.M)
    named = [item for item in (*reply_to, *signers) if mime.words(item[0]) == own_name]
    unnamed = [item for item in reply_to if not item[0]]
    others = (other for _, other in named + unnamed if "@" in other and other != address)
    return next(((own_name, other) for other in others), (name, address))


def _patch_texts(parts: list[mime.MimePart], verbatim: bool, level: int | None) -> list[PatchText]:
    inline: list[PatchText] = []
    attached: list[PatchText] = []
    prose, damage = [], ""
    for part in parts:
        if part.type == "text/html" or part.type.startswith(("image/", "audio/", "video/")):
            continue
        # A client recodes what was typed or pasted, but not a file; git recodes nothing.
        is_wide = part.charset.startswith(("utf-16", "utf-32"))
        may_hide_a_diff = is_wide or part.damage
        if is_wide or not (part.attached or verbatim):
            part = part.in_utf8()
        flowed = part.flowed and not part.attached
        if found := read_patch_texts(part.data, part.charset, flowed, level):
            found = [replace(text, damage=part.damage or text.damage) for text in found]
            (attached if part.attached else inline).extend(found)
            continue
        if not part.attached or len(parts) == 1:
            prose.append(part.text.replace("\r\n", "\n"))
        if may_hide_a_diff:
            damage = damage or part.damage
    # People attach a second copy when they distrust their mail client.
    is_copy = inline and attached and (inline[0].damage or inline[0].touched == attached[0].touched)
    texts = attached if is_copy else inline or attached
    if not texts:
        return [PatchText(message="\n".join(prose).strip(), damage=damage)]
    if damage:  # the part that cannot be read may be another patch
        texts[0] = replace(texts[0], damage=f"in one part, {damage}")
    taken = {path for text in texts for path in text.touched}
    if spare := sorted({path for text in inline + attached for path in text.touched} - taken):
        where = "the mail's own text" if is_copy else "an attachment"
        remark = f"the diff of {spare[0].decode(errors='replace')} in {where} is left out"
        texts[0] = replace(texts[0], remarks=(*texts[0].remarks, remark))
    elif inline and attached and not is_copy:
        texts[0] = replace(texts[0], remarks=(*texts[0].remarks, "an attached diff is left out"))
    first = texts[0]
    if not first.message and (prose or is_copy):
        message, _, notes = (prose[0] if prose else inline[0].message).partition("\n---\n")
        top, rest = mime.split_headers(message)
        texts[0] = replace(
            first,
            headers=top | first.headers,
            message=rest.strip(),
            notes=f"{notes}\n{first.notes}",
            comment=first.comment or (inline[0].comment if is_copy else notes.strip()),
        )
    return texts


def _carrying(mail: Mail, text: PatchText, *, alone: bool) -> Mail:
    """A subject in the body gives the title, and the numbers unless the mail has its own."""
    if "subject" not in text.headers:
        return replace(mail, text=text)
    outer, inner = mail.subject, parse_subject(mime.words(text.headers["subject"]))
    if alone and outer.labelled and not outer.is_reply:
        subject = replace(outer, title=inner.title)
    else:
        version = inner.version or (None if outer.is_reply else outer.version)
        subject = replace(inner, is_reply=outer.is_reply, labelled=True, version=version)
    return replace(mail, subject=subject, text=text, own_subject=True)


def _with_file_name(subject: Subject, name: str, headers: mime.Headers, text: PatchText) -> Subject:
    if "subject" not in headers and "message-id" not in headers:
        subject = replace(subject, title=name)
    if (numbered := _NUMBERED_FILE.match(name)) and numbered[1] and subject.version is None:
        subject = replace(subject, version=int(numbered[1]))
    if numbered and "0000-cover-letter" in name and subject.number is None and not text.diff:
        subject = replace(subject, number=0)
    return subject


def _ids(header: str) -> list[str]:
    # A comment or a quoted name may hold an address, and an id may hold parentheses.
    tokens = re.finditer(r'<([^<>]+)>|\((?:[^()]|\([^()]*+\))*+\)|"[^"]*+"', header)
    found = [token[1] for token in tokens if token[1]] or re.findall(r"<([^<>]+)>", header)
    found = found or re.findall(r"^[^\s<>]+(?=$| \()", header)
    return [item.replace(" ", "") for item in found]  # some clients fold within an id


def _seconds(date: str) -> float:
    try:
        parsed = email.utils.parsedate_tz(date)
        return email.utils.mktime_tz(parsed) if parsed else 0
    except (ValueError, OverflowError, IndexError):
        return 0
