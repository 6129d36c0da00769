"""Repeats the run in a bundle, and says what differs here and whether the result agrees."""

from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from kpatch_lab.build.config.profiles import DEFAULT, PLAIN
from kpatch_lab.bundle.format import FILE_OPTIONS, Index, StoredSeries, unpack_archive
from kpatch_lab.bundle.write import host_options, host_versions, portable
from kpatch_lab.core import events
from kpatch_lab.core.cache import Cache
from kpatch_lab.core.data import read_bytes
from kpatch_lab.core.errors import InputError, LabError
from kpatch_lab.core.scratch import scratch_directory
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.observe.output import FinishedRun
from kpatch_lab.prepare.plan import PLANS, BisectPlan, Plan, ReproPlan, RunPlan
from kpatch_lab.report.files import read_result
from kpatch_lab.repro.bisect import bisect
from kpatch_lab.repro.reproduce import reproduce
from kpatch_lab.series.model import Patch, Series
from kpatch_lab.source.base import find_release
from kpatch_lab.source.fetched import clone_with
from kpatch_lab.source.store import GitStore
from kpatch_lab.source.version import Version
from kpatch_lab.validate.pipeline import validate
from kpatch_lab.verdict.agreement import config_differences, differences, disagreements
from kpatch_lab.verdict.result import BaseInfo, Verdict

_PLANS: dict[str, type[Plan]] = {**PLANS, "repro": ReproPlan, "bisect": BisectPlan}
_OF_THIS_HOST = (
    *("tree", "kernel", "module", "no_sandbox", "out"),
    *("xfstests_dir", "blktests_dir", "ltp_dir"),
)


def replay(bundle: Path, here: Plan) -> FinishedRun:
    """`here` holds what only this host's user can say, such as --tree."""
    with scratch_directory() as root:
        index = unpack_archive(bundle, root)
        recorded = read_result(root / "result.json")
        finished = _repeat(stored_plan(index, root, recorded.base, here))
        result = finished.result
        other = [
            *differences(recorded, result, index.versions, host_versions()),
            *config_differences(recorded, root, result, finished.out.path),
            *(f"The checks read {name} there, which the bundle lacks." for name in index.left_out),
            *(
                f"{name} was given there, and not here."
                for name in index.host_options
                if name not in host_options(here)
            ),
        ]
    apart = disagreements(recorded, result)
    changes: dict[str, Any] = {
        "replay": {"agrees": not apart, "disagreements": apart, "differences": other}
    }
    if apart and result.verdict is Verdict.PASS:
        cause = f"It passes here, but does not agree with the recorded run: {apart[0]}"
        changes |= {"verdict": Verdict.INCONCLUSIVE, "cause": cause}
    result = result.model_copy(update=changes)
    finished.out.write_result(result)
    return replace(finished, result=result)


def _repeat(plan: Plan) -> FinishedRun:
    if isinstance(plan, RunPlan):
        return validate(plan)
    if isinstance(plan, ReproPlan):
        return reproduce(plan)
    assert isinstance(plan, BisectPlan) and plan.stored_series
    if not plan.stored_series.patches:  # a history, which only a repository holds
        plan = replace(plan, names=(plan.stored_series.title,), stored_series=None, base=None)
    return bisect(plan)


def stored_plan(index: Index, root: Path, base: BaseInfo, here: Plan) -> Plan:
    options, kind = index.options, _PLANS[index.command]
    older = options.model_dump(include={"image", "timeout"}, exclude_none=True)
    guest = GuestSettings(**older | portable(options.guest))
    if "--kernel" in index.host_options and not here.kernel:
        raise InputError("That run booted a prebuilt kernel. Name it with --kernel.")
    for option in ("--module", "--disk", "--device", "--qemu-args"):
        if option in index.host_options and option not in host_options(here):
            raise InputError(f"That run had a {option} that no bundle carries. Give it here too.")
    if guest.image == "host" and "image" not in here.guest.model_fields_set:
        raise InputError("That run had its host's files. `--image host` shows it yours.")
    if kind is ReproPlan and not options.reproducer:
        raise InputError("The bundle names no reproducer.")
    values = dict(options)
    values |= {name: root / values[name] for name in FILE_OPTIONS if values[name]}
    values |= {name: getattr(here, name) for name in _OF_THIS_HOST}
    values |= {
        "stored_series": _stack(index.series, root),
        "stored_second": _stack(index.second, root) if index.second else None,
        "base": None if here.kernel else here.base or _same_base(base, here.tree),
        "arch": () if here.kernel else options.arch,
        "profile": None if here.kernel else _profile(index),
        "guest": guest.overridden_by(here.guest),
        "checks": tuple(root / name for name in options.checks),
    }
    return kind(**{own.name: values[own.name] for own in fields(kind) if own.name in values})


def _profile(index: Index) -> str:
    """Before bundles had checksums, the default kernel was the plain one."""
    stated = [index.options.profile, *(part.profile for part in reversed(index.series))]
    profile = next(filter(None, stated), DEFAULT)
    return PLAIN if profile == DEFAULT and not index.checksums else profile


def _same_base(base: BaseInfo, tree: Path | None) -> str | None:
    if base.commit and not (tree or clone_with(Cache.open(), base.commit)):
        raise InputError(
            f"That run's base is commit {base.commit[:12]} (Linux {base.actual}). Name a "
            "repository that has it with --tree, or another base with --base."
        )
    version = Version.parse(f"v{base.actual}")
    if base.commit or version is None:
        return base.commit or base.declared
    try:
        if not tree:
            find_release(GitStore(Cache.open()), f"v{version}")
    except LabError as error:
        events.note(f"{error}\nThe newest {version.line} at hand stands in for it.")
        return version.line
    return f"v{version}"


def _stack(stored: Sequence[StoredSeries], root: Path) -> Series:
    *required, top = (_series(part, root) for part in stored)
    return replace(top, requires=tuple(required))


def _series(stored: StoredSeries, root: Path) -> Series:
    patches = tuple(
        Patch(
            number=number,
            diff=read_bytes(root / patch.diff),
            origin=patch.commit or patch.diff,
            **patch.model_dump(exclude={"diff", "commit"}),
        )
        for number, patch in enumerate(stored.patches, 1)
    )
    own: dict[str, Any] = {
        "patches": patches,
        "directory": root / stored.folder if stored.folder else None,
        "checks": tuple(root / name for name in stored.checks),
    }
    return Series(**{name: value for name, value in stored if name != "folder"} | own)
