"""What one run of one check on one kernel showed."""

from enum import StrEnum
from typing import Any, Literal

from pydantic import field_serializer

from kpatch_lab.core.data import Model
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.crash.model import Crash
from kpatch_lab.crash.reports import KernelReport


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    ERROR = "error"
    ABSENT = "absent"


class Failure(StrEnum):
    CHECK = "check"  # the check's own body
    WARNING = "warning"  # nothing but kernel warnings
    CRASH = "crash"
    HANG = "hang"
    BOOT = "boot"


class Raised(StrEnum):
    """What ended a check's body, from the surest sign of the kernel's doing to the least."""

    ASSERTION = "assertion"
    REFUSAL = "refusal"  # the guest gave an errno or lacks a command, or drgn a symbol or member
    OTHER = "other"  # such as a KeyError: the guest's output may lack something, or it is a slip
    MISTAKE = "mistake"  # in the check's own code


class Evidence(StrEnum):
    REAL = "real"
    MODELLED = "modelled"


class Check(Model):
    id: str
    proves: bool = False
    measures: bool = False  # it uses the `measure` fixture
    needed_options: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    enters: tuple[tuple[str, str], ...] = ()  # functions, each with its file
    foreign: bool = False  # it is not the series' own, so it may fail on the base as well
    guest: GuestSettings = GuestSettings()  # what its markers state

    @field_serializer("guest")
    def _only_what_is_stated(self, guest: GuestSettings) -> dict[str, Any]:
        return guest.model_dump(exclude_unset=True)

    def is_named(self, name: str) -> bool:
        """Whether `name` is this check's id or its tail, with or without parameters."""
        forms = (self.id, self.id.partition("[")[0])
        return any(form == name or form.endswith(f"::{name}") for form in forms)


class Reading(Model):
    name: str
    unit: Literal["instructions", "seconds"]
    per: str
    value: float


class Observation(Model):
    id: str
    status: Status
    failure: Failure | None = None
    body_skipped: bool = False  # a kernel warning makes even such a run a failed one
    message: str = ""
    detail: str = ""
    output: str = ""  # the end of what the check printed
    raised: Raised | None = None
    raised_at: tuple[str, ...] = ()  # FILE:LINE of the check's own code on the traceback
    lines_run: frozenset[str] = frozenset()  # likewise
    circumstances: str = ""  # what tells two failures with one message apart
    failed_parts: frozenset[str] = frozenset()  # of an exercise; `detail` may not hold them all
    evidence: Evidence = Evidence.REAL
    reports: tuple[KernelReport, ...] = ()
    crashes: tuple[Crash, ...] = ()  # the reports, decoded, and what a post-mortem found
    boot_reports: tuple[KernelReport, ...] = ()
    detectors_off: tuple[str, ...] = ()
    readings: tuple[Reading, ...] = ()
    seconds: float = 0
    restore_seconds: float | None = None


Runs = dict[str, list[Observation]]  # the repeats of each check on one kernel
