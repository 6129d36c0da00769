"""Names the patch that brought a failure, by trying the kernels in between."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

from kpatch_lab.build.failure import BuildFailed
from kpatch_lab.core.errors import SeriesError
from kpatch_lab.core.finding_kind import FindingKind
from kpatch_lab.crash.reports import new_reports
from kpatch_lab.observe.runner import KernelRunner
from kpatch_lab.postmortem.boot_reports import Boot
from kpatch_lab.prepare.kernels import BuiltKernel
from kpatch_lab.verdict.bisection import first_bad
from kpatch_lab.verdict.compare import compare, summarise
from kpatch_lab.verdict.observation import Check, Runs, Status
from kpatch_lab.verdict.result import CheckResult, Finding, Outcome, Severity


class Blamer:
    def __init__(self, runner: KernelRunner, base_boot: Boot, unbuildable: Sequence[int]) -> None:
        self._runner = runner
        self._trees = runner.kernels.trees
        self._base_boot = base_boot
        self._unbuildable = unbuildable
        self._built = cache(self._build)
        self._boot = cache(self._try_booting)

    def regressions(
        self,
        checks: Sequence[Check],
        on_base: Runs,
        patched: Runs,
        run: Callable[[BuiltKernel], Runs],
    ) -> Iterator[Finding]:
        """`run` runs at least `checks` on a kernel."""

        @cache
        def runs_after(number: int) -> Runs:
            built = self._built(number)
            return run(built) if built and isinstance(self._boot(number), Boot) else {}

        for check in checks:

            def is_bad(number: int, check: Check = check) -> bool | None:
                runs = runs_after(number).get(check.id, [])
                result = compare(check, self._runner.arch, on_base[check.id], runs)
                if result.outcome is Outcome.REGRESSED:
                    return True
                return False if result.patched.status is Status.PASSED else None

            suspects = first_bad(len(self._trees.patches), is_bad)
            worst = summarise(patched[check.id])
            detail = f"{worst.message}\n{worst.detail}"
            yield self._finding(FindingKind.REGRESSION, suspects, f"makes {check.id} fail", detail)

    def first_failing(
        self, result: CheckResult, is_bad: Callable[[BuiltKernel], bool | None]
    ) -> Finding:
        def is_bad_after(number: int) -> bool | None:
            built = self._built(number)
            return is_bad(built) if built else None

        suspects = first_bad(len(self._trees.patches), is_bad_after)
        detail = f"{result.patched.message}\n{result.patched.detail}"
        return self._finding(FindingKind.REGRESSION, suspects, f"makes {result.id} fail", detail)

    def failed_boot(self) -> int | None:
        """The patch from which on the kernel does not boot, if it can be told."""

        def is_bad(number: int) -> bool | None:
            boot = self._boot(number)
            return None if boot is None else isinstance(boot, SeriesError)

        return _only(first_bad(len(self._trees.patches), is_bad))

    def boot_report(self, title: str) -> int | None:
        def is_bad(number: int) -> bool | None:
            boot = self._boot(number)
            return title in self._new_titles(boot) if isinstance(boot, Boot) else None

        return _only(first_bad(len(self._trees.patches), is_bad))

    def boot_each(self) -> Iterator[Finding]:
        """What goes wrong in a boot before the last patch, whose boot is judged anyway."""
        known: set[str] = set()
        failed = False
        for number in range(1, len(self._trees.patches)):
            boot, only = self._boot(number), range(number, number + 1)
            if isinstance(boot, SeriesError) and not failed:
                yield self._finding(
                    FindingKind.BOOT, only, "stops the kernel from booting", str(boot)
                )
            elif isinstance(boot, Boot):
                for title in sorted(self._new_titles(boot) - known):
                    known.add(title)
                    yield self._finding(FindingKind.BOOT, only, f"adds a report at boot: {title}")
            failed = failed if boot is None else isinstance(boot, SeriesError)

    def _new_titles(self, boot: Boot) -> set[str]:
        return {report.title for report in new_reports(self._base_boot.reports, boot.reports)}

    def _finding(self, kind: FindingKind, suspects: range, what: str, detail: str = "") -> Finding:
        number = _only(suspects)
        who = f"One of patches {suspects[0]} to {suspects[-1]}, which cannot be tried apart,"
        who = self._trees.patches[number - 1].label if number else who
        return Finding(
            kind=kind,
            severity=Severity.FAIL,
            message=f"{who} {what}.\n{detail}".strip(),
            arch=self._runner.arch,
            patch=number,
        )

    def _build(self, number: int) -> BuiltKernel | None:
        if number in self._unbuildable:
            return None
        try:
            return self._runner.build(
                f"patch-{number}", partial(self._runner.kernels.after, number)
            )
        except BuildFailed:
            return None

    def _try_booting(self, number: int) -> Boot | SeriesError | None:
        built = self._built(number)
        try:
            return self._runner.boot(built) if built else None
        except SeriesError as error:
            return error


def _only(suspects: range) -> int | None:
    return suspects[0] if len(suspects) == 1 else None
