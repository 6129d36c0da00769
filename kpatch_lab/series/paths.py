"""The file names in a diff: gives them git's a/ and b/, and finds those that leave the tree."""

import re
from dataclasses import dataclass

from kpatch_lab.series.diff import Diff

_NO_FILE = b"/dev/null"
_QUOTED = rb'"(?:[^"\\]|\\.)*+"'
_C_ESCAPES = bytes.maketrans(b"abfnrtv", b"\a\b\f\n\r\t\v")
_NAME_LINE = re.compile(
    rb"(--- |\+\+\+ |(?:rename|copy) (?:from|to|old|new) )(%b|[^\t]*)(.*)" % _QUOTED, re.S
)
_HALVES = re.compile(rb'(%b|[^"]*(?= ")) (%b|[^"]*+)' % (_QUOTED, _QUOTED))
_TIMESTAMP = re.compile(rb" (?:\d{4}-\d\d-\d\d|\w{3} \w{3} [ \d]\d) \d\d:\d\d.*")
_GIT_DIRECTORY = re.compile(rb"(?i)(?:\.git|git~1)[. ]*(?::.*)?")  # also as Windows spells it
_TOP_DIRECTORY = re.compile(
    rb"(?:Documentation|LICENSES|arch|block|certs|crypto|drivers|fs|include|init|io_uring|ipc"
    rb"|kernel|lib|mm|net|rust|samples|scripts|security|sound|tools|usr|virt)/|[^/]*$"
)


@dataclass(frozen=True)
class Paths:
    touched: frozenset[bytes]
    forbidden: str | None


@dataclass(frozen=True)
class _Name:
    line: int
    before: bytes
    name: bytes
    after: bytes = b""

    @property
    def has_prefix(self) -> bool:
        return not self.before.startswith((b"rename", b"copy"))


def normalise_paths(diff: Diff, level: int | None) -> Paths:
    """Rewrite the diff's names so that they suit -p1. `level` is its -p, if the user gave one."""
    names = [name for header in diff.files for name in _names(diff.lines, header)]
    strip = level if level is not None else 0 if _lacks_prefixes(names) else 1
    touched, forbidden = set(), None
    rewritten: dict[int, bytes] = {}
    for item in names:
        path = item.name.split(b"/", strip if item.has_prefix else max(strip - 1, 0))[-1]
        touched.add(path)
        if _is_forbidden(path) or (level is None and _is_forbidden(item.name)):
            forbidden = forbidden or item.name.decode(errors="replace")
        if item.has_prefix:
            path = (b"b/" if item.before in (b"+++ ", b" ") else b"a/") + path
        text = item.before + _quote(path) + item.after
        rewritten[item.line] = rewritten.get(item.line, b"") + text
    if strip != 1:
        for line, text in rewritten.items():
            diff.lines[line] = text
    return Paths(frozenset(touched), forbidden)


def _names(lines: list[bytes], header: range) -> list[_Name]:
    names = []
    for at in header:
        if match := _NAME_LINE.match(lines[at]):
            name, after = match[2], match[3]
            if not after and (stamp := _TIMESTAMP.search(name)):
                name, after = name[: stamp.start()], b"\t" + stamp[0][1:]
            if name.rstrip() != _NO_FILE:
                names.append(_Name(at, match[1], _unquote(name), after))
    both = lines[header[0]].removeprefix(b"diff --git ")
    if both != lines[header[0]]:
        moved = [item.name for item in names if not item.has_prefix]
        old, new = _halves(both, moved[0] if moved else None)
        names += [_Name(header[0], b"diff --git ", old), _Name(header[0], b" ", new)]
    return names


def _halves(both: bytes, moved_from: bytes | None) -> tuple[bytes, bytes]:
    """The two names of a `diff --git` line. Spaces in them are not quoted."""
    if b'"' in both and (match := _HALVES.fullmatch(both)):
        return _unquote(match[1]), _unquote(match[2])
    if moved_from and (at := both.find(moved_from + b" ")) >= 0:
        at += len(moved_from)
        return both[:at], both[at + 1 :]
    words = both.split(b" ")
    return b" ".join(words[: len(words) // 2]), b" ".join(words[len(words) // 2 :])


def _lacks_prefixes(names: list[_Name]) -> bool:
    """As `git diff --no-prefix`, CVS and a plain `diff -u` of one file write them."""
    moved = {item.name for item in names if not item.has_prefix}
    old = [item.name for item in names if item.before == b"diff --git "]
    new = [item.name for item in names if item.before == b" "]
    if old:
        return all(a == b or {a, b} <= moved for a, b in zip(old, new, strict=True))
    return any(b"/" in item.name for item in names) and all(
        _TOP_DIRECTORY.match(item.name) for item in names
    )


def _is_forbidden(path: bytes) -> bool:
    return path.startswith(b"/") or any(
        part == b".." or _GIT_DIRECTORY.fullmatch(part)
        for part in re.split(rb"[/\\]", path.rstrip())
    )


def _unquote(name: bytes) -> bytes:
    if not re.fullmatch(_QUOTED, name):
        return name
    escape = rb'\\(?:([0-3][0-7]{2})|([abfnrtv"\\]))'
    return re.sub(
        escape,
        lambda match: bytes([int(match[1], 8)]) if match[1] else match[2].translate(_C_ESCAPES),
        name[1:-1],
    )


def _quote(name: bytes) -> bytes:
    escaped = re.sub(rb'[\0-\x1f"\\]', lambda match: b"\\%03o" % match[0][0], name)
    return name if escaped == name else b'"%b"' % escaped
