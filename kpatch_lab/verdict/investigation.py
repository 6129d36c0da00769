"""What `repro`, `bisect` and `replay` add to result.json."""

from enum import StrEnum

from pydantic import Field

from kpatch_lab.crash.bug_report import BugReport
from kpatch_lab.crash.model import Crash
from kpatch_lab.verdict.races import Race
from kpatch_lab.verdict.result import Result, ResultModel, Verdict
from kpatch_lab.verdict.trials import Tally


class ReproOutcome(StrEnum):
    REPRODUCED = "reproduced"
    NOT_REPRODUCED = "not-reproduced"
    DIFFERENT = "different"
    FIXED = "fixed"
    NOT_FIXED = "not-fixed"
    INCONCLUSIVE = "inconclusive"

    @property
    def verdict(self) -> Verdict:
        if self is ReproOutcome.INCONCLUSIVE:
            return Verdict.INCONCLUSIVE
        wanted = self in (ReproOutcome.REPRODUCED, ReproOutcome.FIXED)
        return Verdict.PASS if wanted else Verdict.FAIL


class ReproResult(Result):
    outcome: ReproOutcome
    title: str | None = Field(description="of the crash that counts as a reproduction")
    report: BugReport | None
    tallies: dict[str, Tally] = Field(description="for base and, with a fix, patched")
    clean_runs_needed: int | None
    crashes: dict[str, tuple[Crash, ...]] = Field(description="each side's, once for each title")
    races: dict[str, Race] = Field(default_factory=dict, description="what --races found, by side")

    @property
    def conclusion(self) -> str:
        # A replay that disagrees changes the verdict, and keeps the outcome.
        stands = self.verdict is self.outcome.verdict
        return self.outcome.replace("-", " ") if stands else Verdict.INCONCLUSIVE


class Suspect(ResultModel):
    number: int
    subject: str
    commit: str


class StepState(StrEnum):
    GOOD = "good"
    BAD = "bad"
    SKIPPED = "skipped"


class StepResult(Suspect):
    state: StepState
    why: str = Field(default="", description="why it was skipped, or not run")
    tally: Tally | None = None


class BisectResult(Result):
    title: str | None = Field(description="of the failure that was looked for")
    first_bad: Suspect | None
    first_fixed: Suspect | None = Field(default=None, description="with --fixed, in its place")
    remaining: tuple[Suspect, ...] = Field(description="the suspects, if no one could be named")
    clean_runs_needed: int | None
    steps: tuple[StepResult, ...] = Field(description="in the order tried; number 0 is the base")
    crashes: tuple[Crash, ...]
    race: Race | None = Field(default=None, description="what --races found at the bad end")

    @property
    def conclusion(self) -> str:
        found = "first fixed commit found" if self.first_fixed else "first bad commit found"
        return found if self.verdict is Verdict.PASS else self.verdict


Investigation = ReproResult | BisectResult


class ReplayComparison(ResultModel):
    """Under the key `replay`, which any result may have."""

    agrees: bool
    disagreements: tuple[str, ...]
    differences: tuple[str, ...]
