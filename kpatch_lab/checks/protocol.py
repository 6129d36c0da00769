"""What passes between the lab and the pytest process that runs a series' checks."""

from pathlib import Path

from kpatch_lab.core.data import Model
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.guest.trace import Trace
from kpatch_lab.postmortem.failure_policy import FailurePolicy
from kpatch_lab.postmortem.late_reports import LateWatch
from kpatch_lab.source.store import Source
from kpatch_lab.verdict.observation import Check, Observation


class Target(Model):
    """The kernel that checks run on."""

    cache: Path
    kernel: Path
    base_kernel: Path
    headers: Path
    settings: GuestSettings
    source: Source | None = None
    logs: Path | None = None
    sandboxed: bool = False
    trace: Trace | None = None
    failure_policy: FailurePolicy = FailurePolicy()
    late: LateWatch | None = None
    tools: dict[str, Path] = {}  # noqa: RUF012 (pydantic copies it)


class CheckRequest(Model):
    arch: str
    fixtures: tuple[Path, ...]
    target: Target | None = None  # None while checks are only listed
    selected: tuple[str, ...] | None = None


class Message(Model):
    """One line from the plugin."""

    collected: tuple[Check, ...] | None = None
    observed: Observation | None = None
    bad_input: str | None = None
