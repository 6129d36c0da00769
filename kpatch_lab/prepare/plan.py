"""What a command was asked to do. Stages read the plan, and never ask which command it is for."""

from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import ClassVar

from kpatch_lab.build.config.profiles import DEFAULT, PLAIN
from kpatch_lab.core import events
from kpatch_lab.core.arch import DEFAULT_ARCH, Arch, architectures_of, load_arch
from kpatch_lab.core.errors import InputError
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.series.diff import scan
from kpatch_lab.series.model import Selection, Series
from kpatch_lab.series.paths import normalise_paths
from kpatch_lab.series.remote.syzbot.bug import SyzbotBug
from kpatch_lab.verdict.races import Order


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Each field is the option of that name. The class variables set the commands apart."""

    command: ClassVar[str] = ""  # the result's label
    default_profile: ClassVar[str] = DEFAULT
    runs_in_tree_tests: ClassVar[bool] = True
    allows_werror: ClassVar[bool] = True
    trusts_series: ClassVar[bool] = True  # to open the host to its guest, and to name any base

    # The series
    names: tuple[str, ...] = ()
    revision: int | None = None
    pick: str | None = None
    refresh: bool = False
    requires: tuple[str, ...] = ()
    stored_series: Series | None = None  # a bundle's series are read already
    stored_second: Series | None = None
    # Its kernels
    base: str | None = None
    tree: Path | None = None
    arch: tuple[str, ...] = ()
    config: tuple[str, ...] = ()
    base_config: Path | None = None
    kernel: tuple[Path, ...] = ()
    module: tuple[Path, ...] = ()
    defconfig: str | None = None
    profile: str | None = None
    llvm: bool = False
    no_derive: bool = False
    no_sandbox: bool = False
    no_shortcuts: bool = False
    # Their guests
    guest: GuestSettings = field(default_factory=GuestSettings)
    keep_dump: bool = False
    on_failure: str | None = None
    # What runs there
    checks: tuple[Path, ...] = ()
    keyword: str | None = None
    kunit: tuple[str, ...] = ()
    kselftest: tuple[str, ...] = ()
    xfstests: tuple[str, ...] = ()
    blktests: tuple[str, ...] = ()
    ltp: tuple[str, ...] = ()
    xfstests_dir: Path | None = None
    blktests_dir: Path | None = None
    ltp_dir: Path | None = None
    repeat: int = 1
    races: bool = False
    order: Order | None = None  # a bundle's, which spares the search
    budget: float = 0  # seconds for exercises on each architecture, and for a search for races
    scheduler: str | None = None
    out: Path | None = None

    @property
    def selection(self) -> Selection:
        return Selection(self.revision, self.pick, self.refresh, self.tree)

    @property
    def timeout(self) -> float | None:
        """If the command line gives one."""
        return self.guest.timeout if "timeout" in self.guest.model_fields_set else None

    def declared_base(self, series: Series) -> str | None:
        stated = (part.base for part in reversed(series.stack) if part.base)
        return self.base or next(stated, series.trailers.base_commit)

    def chosen_profile(self, series: Series, default: str | None = None) -> str:
        stated = [self.profile, *(part.profile for part in reversed(series.stack))]
        return next((name for name in stated if name is not None), default or self.default_profile)

    def chosen_defconfig(self, series: Series) -> str | None:
        """None leaves it to the lab."""
        stated = [self.defconfig, *(part.defconfig for part in reversed(series.stack))]
        return next(filter(None, stated), None)

    def architectures(self, series: Series) -> list[Arch]:
        names = self.arch or series.arch or _inferred_architectures(series)
        return [load_arch(name) for name in dict.fromkeys(names)]

    def one_architecture(self, series: Series) -> Arch:
        """The one that was chosen, or else the series' first."""
        if len(set(self.arch)) > 1:
            raise InputError("This command boots one kind of guest, so it takes one --arch.")
        return self.architectures(series)[0]

    def derives(self, series: Series) -> bool:
        """A manifest that sets `config` has said what its series needs."""
        return not self.no_derive and not any(part.config for part in series.stack)

    def check_paths(self, series: Series) -> tuple[Path, ...]:
        return tuple(path.resolve() for path in self.checks) or series.checks


class Measuring(Enum):
    """When the checks that use `measure` run."""

    NEVER = auto()
    IF_LIMITED = auto()  # by the policy's max-slowdown
    ONLY = auto()


@dataclass(frozen=True, kw_only=True)
class RunPlan(Plan):
    command = "run"
    reviews: ClassVar[bool] = False  # static checks, a build of each patch, and blame
    traces_coverage: ClassVar[bool] = True
    may_use_modules: ClassVar[bool] = True  # for code that would be built in
    measuring: ClassVar[Measuring] = Measuring.NEVER

    against: tuple[str, ...] = ()
    policy: Path | None = None
    mutants: bool = False
    mutant_budget: float = 0  # in seconds, for all architectures
    seed: int = 0
    exercise: tuple[str, ...] = ()
    boot_each: bool = False
    no_32_bit: bool = False
    script: str | None = None  # what is measured in the place of checks

    @property
    def exercises(self) -> bool:
        """Whoever selects among the checks wants to run less, and not more."""
        return bool(self.exercise or (self.budget and (self.races or self.keyword is None)))

    @property
    def generates_mutants(self) -> bool:
        return self.mutants and self.mutant_budget > 0


class GatePlan(RunPlan):
    command = "gate"
    allows_werror = False  # a warning is a finding, and must not end the build
    trusts_series = False
    reviews = True
    may_use_modules = False
    measuring = Measuring.IF_LIMITED


class BenchPlan(RunPlan):
    command = "bench"
    default_profile = PLAIN
    runs_in_tree_tests = False
    traces_coverage = False
    may_use_modules = False
    measuring = Measuring.ONLY


PLANS = {plan.command: plan for plan in (RunPlan, GatePlan, BenchPlan)}


@dataclass(frozen=True, kw_only=True)
class BugPlan(Plan):
    reproducer: Path | None = None
    report: Path | None = None
    syzbot: SyzbotBug | None = None  # where those two came from
    syz_execprog: Path | None = None


@dataclass(frozen=True, kw_only=True)
class ReproPlan(BugPlan):
    command = "repro"

    fix: tuple[str, ...] = ()
    shrink: Path | None = None
    shrink_config: Path | None = None
    new: Path | None = None
    fixes: str | None = None

    @property
    def needs_a_build(self) -> bool:
        """Whether it asks for anything that a prebuilt kernel cannot give."""
        sources = self.names, self.requires, self.fix, self.base, self.module, self.races
        configs = self.config, self.base_config, self.defconfig, self.profile, self.llvm
        return any((*sources, *configs, self.shrink_config, self.new))


@dataclass(frozen=True, kw_only=True)
class BisectPlan(BugPlan):
    command = "bisect"

    fixed: bool = False


def _inferred_architectures(series: Series) -> list[str]:
    touched = (
        path.decode(errors="replace")
        for patch in series.patches
        for path in normalise_paths(scan(patch.diff), 1).touched
    )
    names = architectures_of(touched) or [DEFAULT_ARCH]
    if names != [DEFAULT_ARCH]:
        events.note(f"By its paths, the series is for {' and '.join(names)}. --arch overrides it.")
    return names
