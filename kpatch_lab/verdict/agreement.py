"""Compares a recorded run with its replay."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from kpatch_lab.core.finding_kind import FindingKind
from kpatch_lab.verdict.investigation import BisectResult, Investigation, ReproResult
from kpatch_lab.verdict.result import Result

_MOST_OPTIONS = 8


def disagreements(there: Result, here: Result) -> list[str]:
    """Of what the runs found. Rates and times are left out, since they never repeat."""
    return list(_compared(_found(there), _found(here)))


def differences(
    there: Result, here: Result, old_versions: Mapping[str, str], versions: Mapping[str, str]
) -> list[str]:
    """Of what the runs stood on."""
    old, new = {**_ground(there), **old_versions}, {**_ground(here), **versions}
    both = [name for name in old if name in new]
    return list(_compared({key: old[key] for key in both}, {key: new[key] for key in both}))


def config_differences(there: Result, old_root: Path, here: Result, root: Path) -> Iterator[str]:
    now = {(kernel.arch, kernel.side): kernel for kernel in here.kernels}
    said = set()
    for old in there.kernels:
        new = now.get((old.arch, old.side))
        if new is None or new.config_sha256 == old.config_sha256:
            continue
        # The recorded name is untrusted, and ours is the same.
        before, after = _options(old_root / new.config), _options(root / new.config)
        changed = tuple(_compared(before, after, absent="n"))
        if changed and changed not in said:
            said.add(changed)
            rest = f" And {len(changed) - _MOST_OPTIONS} more." * (len(changed) > _MOST_OPTIONS)
            yield f"The {old.side} config ({old.arch}): {' '.join(changed[:_MOST_OPTIONS])}{rest}"


def _options(path: Path) -> dict[str, str]:
    with suppress(OSError):
        return dict(re.findall(r"^(CONFIG_\w+)=(.*)", path.read_text(errors="replace"), re.M))
    return {}


def _found(result: Result) -> dict[str, str]:
    found = {"The verdict": str(result.verdict)}
    found |= {f"{check.id} ({check.arch})": str(check.outcome) for check in result.checks}
    found |= {f"The mutant {row.name} ({row.arch})": str(row.outcome) for row in result.mutants}
    for cost in result.measurements:
        found[f"The cost of {cost.label} ({cost.arch})"] = str(cost.outcome)
    # Which mutants are generated within their budget depends on the host's speed.
    for finding in result.findings:
        if finding.kind is not FindingKind.SURVIVOR:
            file = f" in {finding.file}" if finding.file else ""
            patch = f" of patch {finding.patch}" if finding.patch else ""
            found[f"The finding {finding.kind}{file}{patch}"] = str(finding.severity)
    if isinstance(result, ReproResult):
        found["The outcome"] = result.outcome
    if isinstance(result, Investigation) and result.title:
        found["The title"] = result.title
    if isinstance(result, BisectResult) and result.first_bad:
        found["The first bad step"] = str(result.first_bad.number)
    if isinstance(result, BisectResult) and result.first_fixed:
        found["The first fixed step"] = str(result.first_fixed.number)
    return found


def _ground(result: Result) -> dict[str, str]:
    ground = {"kpatch_lab": result.lab_version}
    if result.base.tree:
        ground["The base"] = f"Linux {result.base.actual} (tree {result.base.tree[:12]})"
    for kernel in result.kernels:
        ground[f"The toolchain for {kernel.arch}"] = kernel.toolchain
        ground[f"QEMU for {kernel.arch}"] = kernel.qemu
        ground[f"The accelerator for {kernel.arch}"] = kernel.accelerator
        if not kernel.tree:
            ground["The prebuilt kernel"] = kernel.release
    return ground


def _compared(
    there: Mapping[str, str], here: Mapping[str, str], absent: str = "absent"
) -> Iterator[str]:
    for name in {**there, **here}:
        old, new = there.get(name, absent), here.get(name, absent)
        if old != new:
            yield f"{name} was {old} there, and is {new} here."
