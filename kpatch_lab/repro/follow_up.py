"""What `repro` does with a crash that has come: --shrink, --shrink-config and --new."""

import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from kpatch_lab.build.config.request import SMALL, format_options
from kpatch_lab.core import events
from kpatch_lab.core.cache import Cache, digest, write_atomically
from kpatch_lab.core.data import read_bytes, read_text
from kpatch_lab.core.errors import InputError, KpatchLabError, LabError, unwritable
from kpatch_lab.core.escaping import one_line
from kpatch_lab.core.text import counted
from kpatch_lab.observe.output import OutputDirectory
from kpatch_lab.postmortem.failure_policy import FailurePolicy
from kpatch_lab.prepare.kernels import listed
from kpatch_lab.prepare.pipeline import prepare_kernels
from kpatch_lab.prepare.plan import ReproPlan
from kpatch_lab.prepare.user_files import config_lines
from kpatch_lab.repro import regression
from kpatch_lab.repro.bug import Bug
from kpatch_lab.repro.experiments import Experimenter
from kpatch_lab.repro.runner import ReproRunner
from kpatch_lab.repro.sampling import sample
from kpatch_lab.repro.shrink.config import ConfigShrinker
from kpatch_lab.repro.shrink.reducing import Answers
from kpatch_lab.repro.shrink.reproducer import shrink_reproducer
from kpatch_lab.series.model import Series
from kpatch_lab.source.fetched import own_clone
from kpatch_lab.verdict.races import Race
from kpatch_lab.verdict.rates import RISK, clean_runs_needed, runs_to_show
from kpatch_lab.verdict.trials import Tally, Trial, tally

_RISK_OF_A_MISS = 0.05  # it only leaves a line or an option in
_WHOLE_CONFIG = "kernel.config"


def refuse_unfit_follow_up(plan: ReproPlan, bug: Bug) -> None:
    """Before hours of building."""
    asked = {"--shrink": plan.shrink, "--shrink-config": plan.shrink_config, "--new": plan.new}
    for option, path in ((option, path) for option, path in asked.items() if path):
        if plan.fix:
            raise InputError(f"{option} does not go with --fix.")
        if option != "--shrink" and (plan.kernel or plan.module):
            raise InputError(f"{option} goes with neither --kernel nor --module.")
        if path.exists() and (option != "--new" or not path.is_dir() or any(path.iterdir())):
            raise InputError(f"{path} exists, and nothing is overwritten. Choose another name.")
        try:
            tempfile.TemporaryFile(dir=path.parent).close()
        except OSError as error:
            raise unwritable(path, error) from error
    if len({path.resolve() for path in asked.values() if path}) < sum(map(bool, asked.values())):
        raise InputError("--shrink, --shrink-config and --new each need a name of their own.")
    if plan.shrink and read_bytes(bug.reproducer).startswith(b"\x7fELF"):
        raise InputError("--shrink needs the reproducer's source, and this is a binary.")
    if plan.shrink and bug.is_c != (plan.shrink.suffix == ".c"):
        raise InputError(f"Give --shrink a name that ends {'in' if bug.is_c else 'not in'} .c.")
    if plan.fixes:
        regression.guilty_commit(plan, _repositories(plan))


@dataclass
class FollowUp:
    """Each step goes on from what the one before has made."""

    bug: Bug
    plan: ReproPlan
    series: Series  # it has the bug
    runner: ReproRunner
    counts: Tally
    race: Race | None
    out: OutputDirectory

    def run(self, hosts: Experimenter, start_series: regression.StartSeries | None) -> None:
        self.runner = replace(self.runner, failure_policy=FailurePolicy())
        with self._shrunk(self.plan.shrink) if self.plan.shrink else nullcontext():
            if self.plan.shrink_config:
                self._shrink_config(self.plan.shrink_config, hosts)
        if self.plan.new and start_series:
            self._start_series(self.plan.new, start_series)

    def _tries(self, risk: float = _RISK_OF_A_MISS) -> int:
        return runs_to_show(self.counts.reproduced, self.counts.runs, risk)

    @contextmanager
    def _shrunk(self, path: Path) -> Iterator[None]:
        """The file is written after the block, so that an interrupted command can be repeated."""
        before, built = read_text(self.bug.reproducer), self.runner.kernel.built
        answers = Answers(digest("shrink", built.kernel.key, before, self.runner.wanted or ""))
        text = shrink_reproducer(self.bug, self.runner, self._tries(), answers)
        self.bug = self.bug.rewritten(text, self.out.for_side(built.host.arch.name, "shrunk"))
        self.runner = replace(self.runner, reproducer=self.bug.program(built))
        trials, runs = list[Trial](), max(self.plan.repeat, self._tries(RISK))
        title, at_once = "run the shorter reproducer", built.host.guests_at_once
        sample(self.runner.trial, trials, lambda own: max(0, runs - len(own)), at_once, title)
        self.counts = counts = tally(trials, self.runner.wanted)
        if not counts.reproduced:
            answers.forget()
            raise LabError(
                f"{self.bug.reproducer} crashed once, but not in {counts.runs} more runs."
            )

        def write() -> None:
            write_atomically(path, text)
            answers.forget()
            lines = f"{counted(len(text.splitlines()), 'line')} of {len(before.splitlines())}"
            rate = f"{counts.reproduced} of {counts.runs} runs"
            events.note(f"{path} has {lines}, and brings the crash in {rate}.")

        try:
            yield
        except KpatchLabError:
            write()
            raise
        write()

    def _shrink_config(self, path: Path, hosts: Experimenter) -> None:
        plan = replace(self.plan, defconfig=SMALL, base_config=None, config=(), no_derive=True)
        with events.without_notes():
            small = prepare_kernels(self.series, plan)
        shrinker = ConfigShrinker(
            self.bug, self.runner, small, plan, self._tries(), hosts, self.out
        )
        options = shrinker.needed_options()
        heading = f"# For {one_line(self.runner.wanted or '')}, with --defconfig small\n"
        write_atomically(path, heading + format_options(options))
        events.note(f"{path} has what the bug needs: {listed(options) or 'only the small config'}.")
        self.plan = replace(plan, config=tuple(format_options(options).splitlines()))

    def _start_series(self, directory: Path, start: regression.StartSeries) -> None:
        plan, runner, report = self.plan, self.runner, self.bug.report
        built, title = runner.kernel.built, runner.wanted or ""
        assert built.trees
        found = built.trees.found
        commit = found.user_commit or f"v{found.version}"
        base, requires = regression.beneath_the_fix(self.series, commit)
        plan = replace(plan, config=config_lines(plan.config))
        program = regression.check_program(self.bug, runner)
        needed = clean_runs_needed(self.counts.reproduced, self.counts.runs) or self._tries(RISK)
        check = regression.check_text(program, runner, self.race, max(needed, plan.repeat))
        tags = regression.trailers(report, regression.guilty_commit(plan, _repositories(plan)))
        kernel = f"Linux {found.version}" + (f" ({base[:12]})" if found.user_commit else "")
        kernel += "".join(f" with {one_line(part.title)}" for part in requires)
        files = program.files | {
            "test_bug.py": check.encode(),
            regression.REPLY: regression.reply(plan, title, kernel, self.counts, tags),
        }
        if plan.base_config:
            files[_WHOLE_CONFIG] = read_bytes(plan.base_config)
            events.note(f"Run that series with --base-config {directory / _WHOLE_CONFIG}.")
        link = report.links.get("dashboard link") if report else None
        series = Series(
            title=f"Fix {title}",
            base=base,
            arch=(built.host.arch.name,),
            config=plan.config,
            requires=requires,
            links=(link,) if link else (),
            defconfig=plan.defconfig,
            profile=plan.profile,
            guest=plan.guest,
        )
        start(directory, series, files)
        tree = plan.tree or self.series.tree
        edit = shlex.join(
            ["kpatch-lab", "edit", str(directory), *["--tree", str(tree)] * bool(tree)]
        )
        events.note(
            f"{directory} has the reproducer as a check, and a draft in {regression.REPLY}. "
            f"`{edit}` makes a work tree for the fix."
        )


def _repositories(plan: ReproPlan) -> list[Path]:
    return list(filter(None, [plan.tree, own_clone(Cache.open())]))
