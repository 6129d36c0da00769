"""Every declaration and use of some names in the patched tree."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from kpatch_lab.core.git import GitError
from kpatch_lab.review.declarations import Declaration, Form, declarations
from kpatch_lab.review.signatures import SignatureChange, included_files, is_confined, is_visible
from kpatch_lab.review.submission import Submission
from kpatch_lab.source.c.changed_code import NOT_THE_KERNEL
from kpatch_lab.source.c.files import files_matching
from kpatch_lab.source.c.text import WORD, CText, arguments

_USER_SPACE = re.compile(r"#\s*include\s*<(stdio|stdlib|unistd|bpf/\w+)\.h>")
_OPENING = re.compile(r"(?:\s|\\\n)*+\(")
_MEMBER_OR_PASTED = re.compile(r"(?:\.|->|#)[\s\\]*$")
_IN_A_TABLE = re.compile(r"\.\w+\s*=\s*&?\s*$")
_BRANCH = re.compile(r"\b(?:call[lq]?|jmp|bl?|brasl|jal|jg|jsr|tail)\s+(?:%\w+,\s*|CFUNC\()?$")
_OF_UNKNOWN_NUMBER = re.compile(r"__VA_ARGS__|#\s*(if|el|endif)")
_NO_TYPES = r"(?!(?:return|else|do|case|goto|sizeof)\b)"


@dataclass(frozen=True)
class NameUse:
    name: str
    path: str
    lines: range
    context: range  # the lines of the function or macro around it
    arguments: tuple[str, ...] | None  # None where they cannot be counted


class Mentions:
    def __init__(self, series: Submission, changes: Sequence[SignatureChange]) -> None:
        self.declarations: dict[str, list[Declaration]] = defaultdict(list)
        self.uses: dict[str, list[NameUse]] = defaultdict(list)
        self._included: dict[str, frozenset[str]] = {}
        self._series = series
        # Most changes are to static functions, and those spare the search of the whole tree.
        own_files = {change.old.path for change in changes if is_confined(change.old)}
        shared = {change.old.name for change in changes if not is_confined(change.old)}
        private = {change.old.name for change in changes} - shared
        self._read(own_files, private)
        unresolved = {
            name
            for name in private
            for use in self.uses[name]
            if not any(own.path == use.path for own in self.declarations[name])
        }
        for name in unresolved:
            self.uses[name], self.declarations[name] = [], []
        self._read(self._files_with(shared | unresolved), shared | unresolved)

    def concerns(self, declared: Declaration, path: str) -> bool:
        return is_visible(declared, path, self._included.get(path, ()))

    def meant_by(self, use: NameUse) -> list[Declaration]:
        """What the name may stand for there. The file's own definition hides all others."""
        known = self.declarations[use.name]
        own = [decl for decl in known if decl.path == use.path and is_confined(decl)]
        if any(decl.form is not Form.GENERATED for decl in own):
            return own
        path = use.path
        return [decl for decl in known if self.concerns(decl, path) or _is_near(decl.path, path)]

    def _read(self, paths: Collection[str], names: Collection[str]) -> None:
        for path, raw in self._series.texts(self._series.patched, sorted(paths)):
            present = [name for name in names if name in raw]
            if not present or (path.startswith("samples/") and _USER_SPACE.search(raw)):
                continue
            text, wanted = CText(raw), re.compile(_any_of(present))
            self._included[path] = included_files(path, raw)
            for declared in declarations(path, text, wanted):
                self.declarations[declared.name].append(declared)
            for use in _uses(path, text, wanted):
                self.uses[use.name].append(use)

    def _files_with(self, names: Collection[str]) -> list[str]:
        if not names:
            return []
        store, tree = self._series.store, self._series.patched
        places = ["*.[chS]", *(f":!{top}/" for top in NOT_THE_KERNEL)]
        try:
            # git tries plain patterns one after the other, which is slow for many.
            return files_matching(store, tree, "-P", _any_of(names), places)
        except GitError:  # it was built without PCRE, or the pattern is too long for that
            return files_matching(store, tree, "-wF", "\n".join(names), places)


def _any_of(names: Collection[str]) -> str:
    return rf"\b(?:{'|'.join(sorted(names))})\b"


def _is_near(header: str, path: str) -> bool:
    """A subsystem's Makefile may put any of its directories on the include path."""
    return header.endswith(".h") and header.split("/")[:2] == path.split("/")[:2]


def _uses(path: str, text: CText, wanted: re.Pattern[str]) -> Iterator[NameUse]:
    """Calls, entries in tables of operations, and branches in assembly."""
    bare = text.bare
    for found in wanted.finditer(bare):
        name, (start, end) = found[0], found.span()
        before = bare[max(start - 80, 0) : start]
        line = text.lines(start, end)
        if path.endswith(".S"):
            if _BRANCH.search(before):
                yield NameUse(name, path, line, line, None)
            continue
        macro = text.macro_at(start)
        if macro:
            first, body, last = macro.start, macro.body, macro.end
        else:
            item = text.item_at(start)
            first, body, last = item.start, item.head_end, item.end
        own = [param.rstrip(". ") for param in macro.parameters or ()] if macro else []
        in_code = start >= body and (macro or text.code[start] != " ")
        if not in_code or name in own or _MEMBER_OR_PASTED.search(before):
            continue
        if _is_declared_in(bare[first:last], name):
            continue
        context = range(text.line(first), text.line(last) + 1)
        opening = _OPENING.match(bare, end)
        if opening and (listed := arguments(bare, opening.end() - 1)):
            inside = bare[end : listed[1]]
            passes_on = macro and "..." in "".join(macro.parameters or ()) and own[-1]
            unknown = _OF_UNKNOWN_NUMBER.search(inside) or passes_on in WORD.findall(inside)
            lines = text.lines(start, listed[1])
            yield NameUse(name, path, lines, context, None if unknown else listed[0])
        elif _IN_A_TABLE.search(before) and bare[end : end + 80].lstrip()[:1] in (",", "}"):
            yield NameUse(name, path, line, context, None)


def _is_declared_in(code: str, name: str) -> bool:
    """Whether a function has a variable, parameter or prototype of its own by that name."""
    pointer = rf"\(\s*\*\s*{name}\s*\)\s*\("
    variable = rf"[(,;{{]\s*{_NO_TYPES}(?:\w++[\s*]++)+{name}\s*[,;=)]"
    prototype = rf"\b(?:extern\b[\w\s*]*|void\s+|int\s+)\b{name}\s*\("
    return bool(re.search(f"{pointer}|{variable}|{prototype}", code))
