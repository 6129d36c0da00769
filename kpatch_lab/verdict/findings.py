"""What the two kernels showed apart from any one check."""

import re
from collections.abc import Collection, Sequence

from kpatch_lab.crash.reports import KernelReport, new_reports
from kpatch_lab.verdict.result import Finding, Severity

# These folders hold C code that is no part of the kernel.
_KERNEL_CODE = re.compile(r"(?!(tools|scripts|Documentation|usr)/).*\.(c|h|S|rs)")


def boot_findings(
    arch: str, base: Sequence[KernelReport], patched: Sequence[KernelReport]
) -> list[Finding]:
    new = new_reports(base, patched)
    old = dict.fromkeys(report.title for report in patched if report not in new)
    found = [
        (Severity.FAIL, f"New at boot: {report.title}\n{report.excerpt}".strip()) for report in new
    ] + [(Severity.WARN, f"At boot, on the base too: {title}") for title in old]
    return [
        Finding(kind="kernel-warning", severity=severity, arch=arch, message=message)
        for severity, message in found
    ]


def detector_findings(arch: str, detectors_off: Collection[str]) -> list[Finding]:
    return [
        Finding(
            kind="detector-off",
            severity=Severity.INCONCLUSIVE,
            arch=arch,
            message=f"{name} turned itself off on the patched kernel, so it may have missed more.",
        )
        for name in sorted(set(detectors_off))
    ]


def not_compiled_findings(changed: Sequence[str], compiled: Collection[str]) -> list[Finding]:
    """A run says nothing about files that went into none of its kernels."""
    code = [name for name in changed if _KERNEL_CODE.fullmatch(name)]
    missed = [name for name in code if name not in compiled]
    severity = Severity.INCONCLUSIVE if missed == code else Severity.WARN
    advice = " Enable it with --config or --arch." if missed == code else ""
    return [
        Finding(
            kind="not-compiled",
            severity=severity,
            file=name,
            message=f"{name} was changed but not compiled.{advice}",
        )
        for name in missed
    ]
