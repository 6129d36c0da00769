"""Turns the user's SERIES arguments into one Series that is fit to be applied."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kpatch_lab.core import events
from kpatch_lab.core.errors import InputError
from kpatch_lab.series.directory import MANIFEST_NAME, check_files, patch_files
from kpatch_lab.series.mail.posting import Posting, spans
from kpatch_lab.series.model import Fetched, Mutant, Selection, Series
from kpatch_lab.series.survey import Survey, find_path, not_found, survey, survey_fetched

_LATEST = Selection()


def read_series(inputs: Sequence[str], selection: Selection = _LATEST) -> Series:
    """All inputs form one series. One that is incomplete or damaged is refused."""
    return _series(survey(inputs, selection), ())


def read_fetched(fetched: Fetched, selection: Selection) -> Series:
    """The series in a thread. A Message-ID as `selection.pick` takes exactly that posting."""
    return _series(survey_fetched(fetched, selection), ())


def read_mutants(series: Series) -> tuple[Mutant, ...]:
    files = patch_files(series.directory / "mutants") if series.directory else []
    mutants = []
    for path in files:
        patches = read_series([str(path)]).patches
        messages = "\n".join(patch.message for patch in patches)
        names = re.findall(r"^Caught-by:[ \t]*(\S.*?)\s*$", messages, re.M | re.I)
        if not names:
            raise InputError(f"{path} names no check. Add a trailer `Caught-by: test_name`.")
        mutants.append(Mutant(path.stem, patches, tuple(names)))
    return tuple(mutants)


def _series(found: Survey, required_by: tuple[Path, ...]) -> Series:
    if found.commits:
        return found.commits
    series = Series(title=found.title, directory=found.directory, fetched=found.fetched)
    if posting := found.posting:
        _refuse_unfit(posting)
        titled = found.manifest and found.manifest.title and not posting.cover
        series = replace(
            series,
            subject=found.title if titled else posting.title,
            patches=posting.patches,
            revision=posting.version,
            prefix=posting.prefix,
            cover=posting.cover.text.message if posting.cover else "",
            message_id=posting.head.id,
            trailers=posting.trailers,
        )
    if directory := found.directory:
        series = replace(series, checks=tuple(check_files(directory)))
    if directory and (manifest := found.manifest):
        if directory in required_by:
            raise InputError(f"{directory / MANIFEST_NAME}: `requires` leads back to this series.")
        series = replace(
            series,
            base=manifest.base,
            arch=manifest.arch,
            config=tuple(
                item if re.match(r"(# )?CONFIG_", item) or "=" in item else str(directory / item)
                for item in manifest.config
            ),
            requires=_required(manifest.requires, directory, required_by),
            links=manifest.links,
            kunit=manifest.kunit,
            kselftest=manifest.kselftest,
            xfstests=manifest.xfstests,
            blktests=manifest.blktests,
            ltp=manifest.ltp,
            defconfig=manifest.defconfig,
            profile=manifest.profile,
            guest=manifest.guest,
            policy=manifest.policy,
        )
    return series


def _refuse_unfit(posting: Posting) -> None:
    if not posting.complete:
        raise InputError(
            f"The series is incomplete: of {posting.total} patches, it lacks number "
            f"{spans(posting.missing)}. "
            f'(It is v{posting.version} of "{posting.title}"; `kpatch-lab show` lists the rest, '
            "and --revision takes another. To take one patch alone, make its subject [PATCH].)"
        )
    for number, mail in sorted(posting.mails.items()):
        if damage := mail.text.damage:
            raise InputError(f"{mail.origin} is damaged: {mail.patch(number).label}: {damage}.")
    if original := posting.rerolls:
        new = [n for n, mail in sorted(posting.mails.items()) if original.mails.get(n) is not mail]
        events.note(
            f"Only patch {spans(new)} was sent again; the others are those of v{original.version}."
        )


def _required(
    names: Sequence[str], directory: Path, required_by: tuple[Path, ...]
) -> tuple[Series, ...]:
    requires: dict[object, Series] = {}
    for name in names:
        sibling = find_path(f"{name}/{MANIFEST_NAME}", directory.parent)
        path = sibling or find_path(name, directory)
        if not path:
            raise InputError(f"{directory / MANIFEST_NAME}: requires: {not_found(name)}")
        required = _series(survey([str(path)], _LATEST), (*required_by, directory))
        for series in required.stack:
            requires.setdefault(series.directory or series.patches, series)
    return tuple(requires.values())
