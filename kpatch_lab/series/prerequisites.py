"""Turns a posting's prerequisite-* trailers into the series that are applied first."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache

from kpatch_lab.core.errors import InputError, LabError
from kpatch_lab.core.git import patch_id
from kpatch_lab.series.lookup import Lookup
from kpatch_lab.series.model import Patch, Series


@dataclass(frozen=True)
class Resolution:
    requires: tuple[Series, ...]  # all prerequisites, in the order of applying
    missing: tuple[str, ...]  # for each prerequisite that is unavailable, the reason


def resolve_prerequisites(
    series: Series, given: Sequence[Series], *, refresh: bool = False
) -> Resolution:
    """`series.requires`, then `given`, and among them whatever else the trailers ask for."""
    at_hand: dict[object, Series] = {}
    for part in (*series.requires, *(part for item in given for part in item.stack)):
        at_hand.setdefault(part.directory or tuple(patch.diff for patch in part.patches), part)
    resolver = _Resolver(series, list(at_hand.values()), refresh)
    resolver.add_named_series()
    resolver.add_single_patches()
    return Resolution(tuple(resolver.stack), tuple(resolver.missing))


@dataclass(frozen=True)
class _Name:
    """A trailer that names a whole series."""

    trailer: str
    message_id: str = ""
    change_id: str = ""
    revision: int | None = None

    def fits(self, series: Series) -> bool:
        if self.message_id:
            ids = (patch.message_id for patch in series.patches)
            return self.message_id in (series.message_id, *ids)
        same = series.trailers.change_id == self.change_id
        return same and self.revision in (None, series.revision)


def _names(series: Series) -> Iterator[_Name]:
    for value in series.trailers.prerequisite_message_ids:
        yield _Name(f"prerequisite-message-id {value}", message_id=value.strip("<>"))
    for value in series.trailers.prerequisite_change_ids:
        versioned = re.fullmatch(r"(.+):v([0-9]{1,4})", value)
        change_id, revision = (versioned[1], int(versioned[2])) if versioned else (value, None)
        yield _Name(f"prerequisite-change-id {value}", change_id=change_id, revision=revision)


class _Resolver:
    def __init__(self, series: Series, at_hand: list[Series], refresh: bool) -> None:
        self.stack = at_hand
        self.missing: list[str] = []
        self._series = series
        self._lookup = Lookup(refresh=refresh)
        self._names = list(_names(series))
        self._wanted = list(dict.fromkeys(map(str.lower, series.trailers.prerequisite_patch_ids)))
        self._id = cache(patch_id)

    def add_named_series(self) -> None:
        # b4 also lists the patch-ids of each series that it names. So a copy that has lost its
        # Message-IDs and cover letter, such as a git range, is still known by its patches.
        unnamed = [part for part in self.stack if self._wanted and self._by_name(part) is None]
        stands_in = any(self._by_patch(part) is not None for part in unnamed)
        if stands_in and self._ids(*self.stack).issuperset(self._wanted):
            return
        for name in self._names:
            if any(map(name.fits, self.stack)):
                continue
            with self._attempt(name.trailer):
                if name.message_id:
                    self._add(self._lookup.by_message_id(name.message_id))
                else:
                    self._refuse_other_revision(name.change_id)
                    self._add(self._lookup.by_change_id(name.change_id, name.revision))

    def add_single_patches(self) -> None:
        for wanted in self._wanted:
            if wanted not in self._ids(*self.stack, self._series):
                with self._attempt(f"prerequisite-patch-id {wanted}"):
                    patch = self._lookup.by_patch_id(wanted)
                    self._add(Series(patch.subject, (patch,), message_id=patch.message_id))

    @contextmanager
    def _attempt(self, trailer: str) -> Iterator[None]:
        try:
            yield
        except (InputError, LabError) as error:
            self.missing.append(f"{trailer} is unavailable. {str(error).splitlines()[0]}")

    def _add(self, found: Series) -> None:
        """Puts those of its patches that are not there yet in their place."""
        present = self._ids(*self.stack, self._series)
        new = [patch for patch in found.patches if self._id(patch.diff) not in present]
        for patch in new:
            self._refuse_other_version(patch)
        if new:
            patches = tuple(replace(patch, number=number) for number, patch in enumerate(new, 1))
            later = (index for index, part in enumerate(self.stack) if self._is_below(found, part))
            place = next(later, len(self.stack))
            self.stack.insert(place, replace(found, patches=patches, fetched=True))

    def _refuse_other_revision(self, change_id: str) -> None:
        for part in self.stack:
            if part.trailers.change_id == change_id:
                raise InputError(f"Its v{part.revision} is applied in its place.")

    def _refuse_other_version(self, patch: Patch) -> None:
        """Both would not apply, and the series would get the blame."""
        for other in (other for part in self.stack for other in part.patches):
            if other.subject == patch.subject and self._id(other.diff) not in self._wanted:
                raise InputError(f'Another version of "{patch.subject}" is applied in its place.')

    def _is_below(self, one: Series, other: Series) -> bool:
        for rank in (self._by_patch, self._by_name):
            first, second = rank(one), rank(other)
            if first is not None and second is not None:
                return first < second
        return False

    def _by_patch(self, series: Series) -> int | None:
        ids = self._ids(series)
        return next((index for index, wanted in enumerate(self._wanted) if wanted in ids), None)

    def _by_name(self, series: Series) -> int | None:
        return next((index for index, name in enumerate(self._names) if name.fits(series)), None)

    def _ids(self, *parts: Series) -> set[str]:
        return {self._id(patch.diff) for part in parts for patch in part.patches} - {""}
