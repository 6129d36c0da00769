"""The format of result.json. `result.schema.json` is generated from it."""

from enum import StrEnum
from typing import Literal

from pydantic import ConfigDict, Field

from kpatch_lab.core.data import Model
from kpatch_lab.core.errors import ExitStatus
from kpatch_lab.core.finding_kind import FindingKind
from kpatch_lab.crash.model import Crash
from kpatch_lab.verdict.observation import Evidence, Failure, Status


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"

    @property
    def exit_status(self) -> ExitStatus:
        return ExitStatus[self.name]


class Outcome(StrEnum):
    FIXED = "fixed"
    HELD = "held"
    UNPROVEN = "unproven"
    REGRESSED = "regressed"
    FAILING = "failing"
    INHERITED = "inherited"
    NEW = "new"
    LOST = "lost"
    SKIPPED = "skipped"
    FLAKY = "flaky"
    ERROR = "error"


class CheckOrigin(StrEnum):
    """Where a check comes from. Each value starts the ids of such checks; the first fit counts."""

    MODULE = "built-in::module:"
    BUILT_IN = "built-in::"
    KUNIT = "kunit::"
    KSELFTEST = "kselftest::"
    XFSTESTS = "xfstests::"
    BLKTESTS = "blktests::"
    LTP = "ltp::"
    EXERCISE = "exercise::"
    PYTEST = ""

    @property
    def is_built_in(self) -> bool:
        return self in (CheckOrigin.MODULE, CheckOrigin.BUILT_IN)

    @property
    def is_suite(self) -> bool:
        return not self.is_built_in and self is not CheckOrigin.PYTEST


class Severity(StrEnum):
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"
    WARN = "warn"


class MutantOutcome(StrEnum):
    CAUGHT = "caught"
    SURVIVED = "survived"
    ERROR = "error"


class Fate(StrEnum):
    """Of a generated mutant. Where architectures disagree, the first of these counts."""

    CAUGHT = "caught"
    SURVIVED = "survived"
    ERROR = "error"
    SAME_CODE = "same-code"
    DOES_NOT_BUILD = "does-not-build"
    NOT_TRIED = "not-tried"


class Cost(StrEnum):
    MORE = "more"
    LESS = "less"
    NO_DIFFERENCE = "no-difference-shown"
    UNPAIRED = "not-compared"


class ResultModel(Model):
    # Later releases may add keys without changing the format's number.
    model_config = ConfigDict(extra="allow", populate_by_name=True)


class Side(ResultModel):
    """A check on one kernel, over all its repeats."""

    status: Status
    runs: int = 0
    failures: int = 0
    failure: Failure | None = None
    message: str = ""
    detail: str = ""
    output: str = Field(default="", description="the end of what the check printed")
    kernel_reports: tuple[str, ...] = ()
    seconds: float = 0
    restore_seconds: float | None = None
    crashes: tuple[Crash, ...] = Field(default=(), description="one for each title, causes first")


class CheckResult(ResultModel):
    id: str
    arch: str
    outcome: Outcome
    evidence: Evidence
    proves: bool
    base: Side
    patched: Side

    @property
    def origin(self) -> CheckOrigin:
        return next(origin for origin in CheckOrigin if self.id.startswith(origin))


class Finding(ResultModel):
    kind: FindingKind
    severity: Severity
    message: str
    arch: str | None = None
    patch: int | None = None
    file: str | None = None
    line: int | None = None
    mended_by: int | None = None  # the later patch with which a broken build works again


class MutantResult(ResultModel):
    name: str
    arch: str
    outcome: MutantOutcome
    caught_by: tuple[str, ...] = ()
    message: str = ""


class GeneratedMutant(ResultModel):
    name: str = Field(default="", description="its logs and its diff are in ARCH/mutant-NAME")
    arch: str
    patch: int
    file: str
    line: int = Field(description="in the patched tree")
    function: str
    change: str
    fate: Fate
    caught_by: tuple[str, ...] = ()
    message: str = ""

    @property
    def place(self) -> tuple[str, int, str]:
        return self.file, self.line, self.change


class PatchInfo(ResultModel):
    number: int
    subject: str
    message_id: str | None = None
    author: str = ""
    sha256: str = Field(default="", description="of the diff")


class SeriesInfo(ResultModel):
    title: str
    patches: tuple[PatchInfo, ...]
    requires: tuple[str, ...] = ()
    links: tuple[str, ...] = ()
    subject: str = Field(default="", description="for a reply; `title` may name a directory")
    revision: int = 1
    message_id: str | None = None


class BaseInfo(ResultModel):
    declared: str | None = Field(description="what the series or --base named")
    actual: str | None = Field(default=None, description="the version in the tree's Makefile")
    origin: str | None = None
    commit: str | None = Field(default=None, description="in the repository given with --tree")
    tree: str | None = None
    reason: str | None = Field(default=None, description="why this base was chosen")
    substitute: bool = Field(default=False, description="the declared base was unavailable")
    against: str | None = Field(default=None, description="the revision that stands in for it")


class KernelInfo(ResultModel):
    arch: str
    side: str
    release: str
    tree: str
    config: str = Field(description="the .config, relative to result.json")
    config_sha256: str
    toolchain: str
    qemu: str
    accelerator: str


class Timing(ResultModel):
    stage: str
    title: str
    seconds: float
    outcome: str = ""


class DiffLine(ResultModel):
    """A line with only `old` was removed, and one with only `new` was added."""

    text: str
    old: int | None = None
    new: int | None = None
    patch: int | None = None
    compiled: bool | None = Field(default=None, description="null where it is no kernel code")
    executed: bool | None = Field(default=None, description="null where that was not measured")


class FileDiff(ResultModel):
    old_path: str | None
    new_path: str | None
    lines: tuple[DiffLine, ...] = ()
    omitted: bool = Field(default=False, description="its lines were too many to record")


class Accepted(ResultModel):
    name: str = Field(description="a function, or a file")
    reason: str


class CoverageSummary(ResultModel):
    """Only lines with a statement count. Statements that were removed count as one line."""

    changed: int = Field(description="the changed lines, compiled or not")
    executed: int = Field(description="those of them that ran")
    not_compiled: int = Field(description="those of them that went into no kernel")
    accepted: tuple[Accepted, ...] = Field(
        default=(), description="untested code that would have made the run inconclusive"
    )


class Review(ResultModel):
    """A review or tool of a gate. One that has no entry did not run."""

    kind: str
    arch: str | None = None
    not_run: str = Field(default="", description="why; empty if it ran to its end")


class Layout(ResultModel):
    size: int
    holes: int
    hole_bytes: int
    padding: int
    cache_lines: int


class StructChange(ResultModel):
    """`before` is null for a new struct, and `after` for one that is gone."""

    name: str
    arch: str
    file: str | None = None
    patch: int | None = None
    before: Layout | None
    after: Layout | None
    details: tuple[str, ...] = Field(default=(), description="members added, gone or moved")


class Measurement(ResultModel):
    check: str
    name: str = Field(description="what tells it from the check's others, if it has several")
    arch: str
    unit: Literal["instructions", "seconds"]
    per: str = Field(description="the operation that the values are for; empty for a whole run")
    outcome: Cost
    base: tuple[float, ...] = Field(description="one value for each round")
    patched: tuple[float, ...]
    percent: float | None = Field(description="the mean change")
    interval: tuple[float, float] | None = Field(description="its 99% confidence interval")

    @property
    def label(self) -> str:
        function = self.check.partition("::")[2] or self.check
        return f"{function}: {self.name}" if self.name else function


class SizeChange(ResultModel):
    """In bytes. `before` is null for a new function, and `after` for one that is gone."""

    function: str
    arch: str
    before: int | None
    after: int | None


class Result(ResultModel):
    schema_version: Literal[1] = Field(alias="schema")
    lab_version: str
    verdict: Verdict
    cause: str = Field(description="the first cause of a verdict other than pass")
    series: SeriesInfo
    base: BaseInfo
    checks: tuple[CheckResult, ...]
    findings: tuple[Finding, ...]
    mutants: tuple[MutantResult, ...]
    generated_mutants: tuple[GeneratedMutant, ...] = ()
    notes: tuple[str, ...]
    kernels: tuple[KernelInfo, ...]
    timings: tuple[Timing, ...]
    selection: str | None = Field(default=None, description="the -k expression, if any")
    command: str = "run"
    started: str | None = Field(default=None, description="in ISO 8601, with its time zone")
    policy: dict[str, str] = Field(default={}, description="the kinds not at their default")
    diff: tuple[FileDiff, ...] = Field(default=(), description="the complete series, marked")
    coverage: CoverageSummary | None = Field(
        default=None, description="null if the run did not get as far, or does not measure it"
    )
    reviews: tuple[Review, ...] | None = Field(default=None, description="null if not recorded")
    structs: tuple[StructChange, ...] = ()
    measurements: tuple[Measurement, ...] = ()
    sizes: tuple[SizeChange, ...] = ()

    @property
    def is_gate(self) -> bool:
        return self.command == "gate"

    @property
    def judges_patches(self) -> bool:
        """If not, a verdict of pass only means that the command got its answer."""
        return self.is_gate or self.command == "run"

    @property
    def conclusion(self) -> str:
        """The verdict for a reader, to whom "pass" means that the series passed."""
        if self.judges_patches or self.verdict is not Verdict.PASS:
            return self.verdict
        return "measured" if self.measurements else "not judged"

    @property
    def regressions_fail(self) -> bool:
        return self.policy.get(FindingKind.REGRESSION, "fail") == "fail"

    def to_json(self) -> str:
        return self.model_dump_json(by_alias=True, indent=2) + "\n"
