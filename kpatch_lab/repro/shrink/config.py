"""--shrink-config: finds the options that a bug needs on top of the small config."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from kpatch_lab.build.config.request import Config, format_options, on_top
from kpatch_lab.core import events
from kpatch_lab.core.cache import digest
from kpatch_lab.core.errors import LabError
from kpatch_lab.core.text import counted
from kpatch_lab.observe.output import OutputDirectory
from kpatch_lab.prepare.config.derive import needs_of
from kpatch_lab.prepare.kernels import Kernels
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.repro.bug import Bug
from kpatch_lab.repro.experiments import Experiment, Experimenter, KernelRecipe
from kpatch_lab.repro.runner import ReproRunner
from kpatch_lab.repro.shrink.reducing import Answers, reduced
from kpatch_lab.repro.small_config import options_for_bug
from kpatch_lab.verdict.trials import more_for_a_hit, titles_of

_Options = list[tuple[str, str]]


@dataclass
class ConfigShrinker:
    bug: Bug
    runner: ReproRunner  # its kernel has the bug
    small: Kernels
    plan: Plan
    tries: int  # runs on each kernel
    hosts: Experimenter
    out: OutputDirectory
    _answers: Answers = field(init=False)

    def needed_options(self) -> Config:
        runner, small = self.runner, self.small.patched_config
        kernel = runner.kernel.built.kernel
        program = runner.reproducer.files.values()
        self._answers = Answers(digest("shrink-config", kernel.key, *program, runner.wanted or ""))
        guess = list(options_for_bug(self.bug, self.small, kernel.config).items())
        differing = [
            (name, kernel.config.get(name, "n"))
            for name in {**kernel.config, **small}
            if kernel.config.get(name, "n") != small.get(name, "n")
        ]
        # The guess is a few options, and spares the builds of all that lies between.
        start = next((own for own in (guess, differing) if self._crash([own])[0]), None)
        if start is None:
            self._answers.forget()
            raise LabError("With the same options on top of the small config, the crash is gone.")
        events.note(f"The crash comes with {counted(len(start), 'option')} on the small config.")
        needed = dict(reduced(start, self._crash, max(1, self.hosts.slots())))
        self._answers.forget()
        return needed

    def _crash(self, tries: Sequence[_Options]) -> list[bool]:
        configs = [self._resolved(options) for options in tries]
        keys, known = [digest(format_options(config)) for config in configs], self._answers.known
        new = {key: own for key, own in zip(keys, configs, strict=True) if key not in known}
        self._answers.add({key: False for key in new if not self._compiles_the_crash(new[key])})
        new = {key: config for key, config in new.items() if key not in known}
        more = partial(more_for_a_hit, wanted=self.runner.wanted, patience=self.tries)
        experiments = []
        for number, (key, config) in enumerate(new.items(), len(known) + 1):
            events.note(f"Try {number} has {counted(len(tries[keys.index(key)]), 'option')}.")
            recipe = KernelRecipe(self.small, self.small.trees.patched, config)
            experiments.append(
                Experiment.like(self.runner, self.plan, recipe, f"try-{number}", more)
            )
        for key, result in zip(new, self.hosts.perform(experiments, self.out), strict=True):
            self._answers.add({key: self.runner.wanted in titles_of(result.trials)})
        return [known[key] for key in keys]

    def _resolved(self, options: _Options) -> Config:
        small = self.small
        if not options:
            return small.patched_config
        with events.unheard():
            start = on_top(small.patched_config, dict(options))
            return small.builder.configure(small.trees.patched, "a try", start)

    def _compiles_the_crash(self, config: Config) -> bool:
        """If not, the answer needs no build."""
        crash = self.runner.crash_titled(self.runner.wanted or "")
        if not (crash and crash.place and (path := crash.place.file)):
            return True
        needs = needs_of(self.small.builder, self.small.trees.patched, config)
        when = needs.of_file(path)
        return when.holds(config) or not when.holds(self.runner.kernel.built.kernel.config)
