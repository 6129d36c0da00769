"""What a new version of a UAPI header does to the values of the old one."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from kpatch_lab.review.constants import Constant
from kpatch_lab.source.c.text import WORD

_ENDS = r"MAX|MAXIMUM|LAST|NR|NUM|COUNT|CNT|END|SENTINEL|TOP|LIMIT|HIGHEST|LATEST|CURRENT"
_SENTINEL = re.compile(
    rf"(?!__NR_(?!syscalls))_*({_ENDS})_.*|.*_({_ENDS})_*|.*_(LAST_[A-Z]+|MAXID|MAXNR)"
    r"|.*(VERSION|MINOR|PATCHLEVEL).*"
)
_MAY_GROW = re.compile(rf"(?<!^_)_({_ENDS}|NBITS|SUPPORTED)(_|$)|^N_|MAX$")
_SET_OF_FLAGS = re.compile(r"(^|_)(MASK|ALL|(ALL)?FLAGS|SUPPORTED|VALID)(_|$)")
_PLACEHOLDER = re.compile(r"RESERVED|RSVD|UNUSED|SPARE|(^|_)(PAD|MIN|FIRST|START|END|BASE)(_|$)")
_MEASURE = re.compile(r"_(SHIFT|SIZE|SZ|LEN|LENGTH|MASK|BITS?|OFFSET|WIDTH|DEFAULT|MAX)(_|$)")
_MOSTLY = 0.9


@dataclass(frozen=True)
class Fault:
    constant: Constant
    message: str


def changed_values(old: Sequence[Constant], new: Sequence[Constant]) -> Iterator[Fault]:
    """An enum that shifts is one fault, at its first enumerator that does."""
    now = defaultdict(list)
    for const in new:
        now[const.name].append(const)
    last = {const.enum: const for const in new}
    groups = defaultdict(list)
    for before in old:
        versions = now[before.name]
        values = [version.value for version in versions]
        if not before.value or not versions or before.value in values:
            continue
        after = versions[0]
        comparable = all(value and value.is_comparable(before.value) for value in values)
        among_others = bool(after.enum) and last[after.enum] is not after
        if comparable and not _is_usual(before, after, among_others):
            groups[after.enum or after.name].append((before, after))
    for (before, after), *others in groups.values():
        message = f"{after.name} changes from {before.value} to {after.value}."
        if others:
            names = ", ".join(old.name for old, _ in others[:5]) + (", ..." if others[5:] else "")
            message += f" So do {len(others)} more of its enum: {names}"
        yield Fault(after, message)


def _is_usual(before: Constant, after: Constant, among_others: bool) -> bool:
    """A count or a limit grows, a set of flags gains some, and a reserve is used up."""
    assert before.value and after.value
    old, new = before.value.number, after.value.number
    if re.search(r"RESERVED|RSVD", after.name) or ("VERSION" in after.name and old == new):
        return True
    # In the middle of an enum, IFLA_MAX_MTU is an attribute like any other.
    if _is_sentinel(after) or (not among_others and _MAY_GROW.search(after.name)):
        return new > old
    if old < 0 and new < 0:
        old, new = ~old, ~new
    is_a_set = "|" in after.expression or _SET_OF_FLAGS.search(after.name)
    return bool(is_a_set) and old != new and old & new == old


def _is_sentinel(constant: Constant) -> bool:
    return bool(_SENTINEL.fullmatch(constant.name))


def reused_values(old: Sequence[Constant], new: Sequence[Constant]) -> Iterator[Fault]:
    """New names for a value that has, or had, another meaning in the same numbering."""
    had, has = {const.name: const for const in old}, {const.name: const for const in new}
    aliased = {word for alias in filter(_is_alias, new) for word in WORD.findall(alias.expression)}
    gone = [const for const in old if const.name not in has]
    for at, added in enumerate(new):
        if added.name in had or added.name in aliased or not _has_a_meaning(added):
            continue
        if added.enum:
            family = [const for const in new if const.enum == added.enum]
            earlier = [had[member.name] for member in family if member.name in had]
            if not _is_a_numbering(earlier, 1):
                continue
            enums = {member.enum for member in earlier}
            family += [const for const in gone if const.enum and const.enum in enums]
        elif (prefix := _numbering_of(at, new, old)) is not None:
            family = [const for const in (*new, *gone) if _belongs(const, prefix)]
        else:
            continue
        for other in filter(_has_a_meaning, family):
            is_earlier = other.name in had or other.line < added.line
            if other.value == added.value and other.name != added.name and is_earlier:
                whose = other.name if other.name in has else f"the removed {other.name}"
                yield Fault(added, f"{added.name} reuses {added.value}, the value of {whose}.")
                break


def _is_alias(constant: Constant) -> bool:
    return bool(WORD.fullmatch(constant.expression.strip("() ")))


def _has_a_meaning(constant: Constant) -> bool:
    name = constant.name
    if not constant.value or _is_alias(constant) or _is_sentinel(constant):
        return False
    is_hidden = constant.enum is not None and name.startswith("__")
    is_measure = constant.expression and _MEASURE.search(name)
    return not (is_hidden or is_measure or _PLACEHOLDER.search(name))


def _is_a_numbering(members: Sequence[Constant], least: int) -> bool:
    values = [member.value for member in members if _has_a_meaning(member)]
    return len(values) >= least and len(set(values)) >= _MOSTLY * len(values)


def _numbering_of(at: int, new: Sequence[Constant], old: Sequence[Constant]) -> list[str] | None:
    """The first words of the macros that a new one joins, if those had a value each."""
    added, known = new[at], {const.name for const in old}
    beside = [const for const in new if const.section == added.section and not const.enum]
    paragraph = [const.name for const in beside if const.paragraph == added.paragraph]
    is_plain = added.value and not added.value.origin
    if is_plain and len(paragraph) > 1 and known.isdisjoint(paragraph):
        return None

    def shared(other: Constant) -> int:
        return _words_in_common([added, other])

    earlier = [const for const in beside if const.name in known and const.line < added.line][-1:]
    later = [const for const in beside if const.name in known and const.line > added.line][:1]
    length = max(map(shared, earlier + later), default=-1)
    fresh = (const for const in beside if const.name not in known and const is not added)
    if any(shared(const) > length for const in fresh):
        return None  # it starts a numbering of its own
    value, found = added.value, None
    alike = [const for const in old if value and const.value and const.value.is_comparable(value)]
    alike = list(filter(_has_a_meaning, alike))
    for words in range(length, 0 if "_" in added.name else -1, -1):
        prefix = _words(added)[:words]
        members = [const for const in alike if _belongs(const, prefix)]
        if len(members) > 1 and not _is_a_numbering(members, 2):
            break
        if len(members) > 1 and _words_in_common(members) == words:
            found = prefix
    return found


def _words(constant: Constant) -> list[str]:
    return constant.name.strip("_").split("_")


def _words_in_common(names: Sequence[Constant]) -> int:
    columns = zip(*map(_words, names), strict=False)
    return len(list(takewhile(lambda words: len(set(words)) == 1, columns)))


def _belongs(constant: Constant, prefix: list[str]) -> bool:
    return not constant.enum and _words(constant)[: len(prefix)] == prefix
