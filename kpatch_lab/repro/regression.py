"""--new: the files of a series that proves a bug's fix, once it has one."""

import email.policy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from email.message import EmailMessage
from pathlib import Path
from textwrap import fill

from kpatch_lab.core import events
from kpatch_lab.core.data import read_bytes
from kpatch_lab.core.errors import InputError
from kpatch_lab.core.escaping import one_line
from kpatch_lab.crash.bug_report import BugReport, headers_of_report, recipients_of_report
from kpatch_lab.prepare.plan import ReproPlan
from kpatch_lab.race.written_check import race_check
from kpatch_lab.repro.bug import Bug
from kpatch_lab.repro.fix_evidence import crashed_code
from kpatch_lab.repro.runner import ReproRunner
from kpatch_lab.series.model import Series
from kpatch_lab.series.userrepo import UserRepository
from kpatch_lab.verdict.races import Race
from kpatch_lab.verdict.trials import Tally

StartSeries = Callable[[Path, Series, Mapping[str, bytes]], None]
REPLY = "reply.txt"

_CHECK = '''"""The reproducer of this bug must not make the kernel report, crash or hang."""

from pathlib import Path

import pytest

HERE = Path(__file__).parent


# {title}
@pytest.mark.proves
{marker}def test_bug(guest, reproduce):
    {setup}reproduce({command}, runs={runs}, timeout={seconds})
'''


@dataclass(frozen=True)
class CheckProgram:
    """How a check runs a reproducer."""

    files: dict[str, bytes]  # to put beside it
    setup: list[str]  # statements
    command: str  # an expression


def check_program(bug: Bug, runner: ReproRunner) -> CheckProgram:
    source, program = read_bytes(bug.reproducer), runner.reproducer
    if (
        bug.is_c
        and not bug.is_32_bit_c([runner.kernel.built.host.arch.name])
        and b'#include "' not in source
    ):
        workload = '[guest.workload("repro.c", ["-w", "-fpermissive"])]'
        return CheckProgram({"repro.c": source}, [], workload)
    files = {Path(path).name: content for path, content in program.files.items()}
    setup = [f"guest.install(HERE / {Path(path).name!r}, {path!r})" for path in program.files]
    return CheckProgram(
        files | ({"repro.c": source} if bug.is_c else {}), setup, repr([*program.argv])
    )


def entry_marker(runner: ReproRunner, title: str) -> str:
    """Without it, a patch that only keeps the reproducer away would pass for a fix."""
    built = runner.kernel.built
    assert built.trees and built.source
    units = crashed_code(runner.crash_titled(title), built.trees.store, built.source, built.source)
    if units and units[0].function:
        return f"@pytest.mark.enters({units[0].name!r}, {units[0].path!r})\n"
    events.note(
        "The crash names no C function, so its check cannot tell a fix from a patch that only "
        "keeps the reproducer away. Name a function that it has to get to with the marker `enters`."
    )
    return ""


def check_text(own: CheckProgram, runner: ReproRunner, race: Race | None, runs: int = 1) -> str:
    marker = entry_marker(runner, race.title if race else runner.wanted or "")
    if race:
        return race_check(race, own.setup, own.command, not runner.never_ends, marker)
    return _CHECK.format(
        marker=marker,
        title=one_line(runner.wanted or ""),
        setup="".join(f"{line}\n    " for line in own.setup),
        command=own.command,
        runs=runs,
        seconds=f"{runner.seconds / runner.kernel.snapshot.plan.timeout_scale:g}",
    )


def beneath_the_fix(buggy: Series, base: str) -> tuple[str, tuple[Series, ...]]:
    """The new series' base and prerequisites."""
    parts = [replace(part, requires=()) for part in buggy.stack if part.patches]
    if len(parts) == 1 and not parts[0].directory and (tip := parts[0].patches[-1].commit):
        return tip, ()
    for part in parts:
        if not (part.directory or all(Path(patch.origin).is_file() for patch in part.patches)):
            raise InputError(
                f"--new cannot refer to {part.title!r}, which is in no file. "
                "Save it with `kpatch-lab new DIR --from`, and give that as --series."
            )
    return base, tuple(parts)


def guilty_commit(plan: ReproPlan, repositories: list[Path]) -> tuple[str, str] | None:
    """The id and subject for Fixes:."""
    if not plan.fixes:
        return plan.syzbot.cause if plan.syzbot else None
    for repository in map(UserRepository, repositories):
        if repository.ask("rev-parse", "--verify", "--end-of-options", f"{plan.fixes}^{{commit}}"):
            commit = repository.commit(plan.fixes)
            _require_ancestor(repository, commit, plan)
            return commit, repository.text(
                "log", "-1", "--no-show-signature", "--format=%s", commit
            )
    raise InputError(f"--fixes {plan.fixes} is unknown. Name a repository that has it with --tree.")


def _require_ancestor(repository: UserRepository, commit: str, plan: ReproPlan) -> None:
    """Where the repository can tell."""
    buggy = plan.base or (plan.syzbot.commit if plan.syzbot else None)
    if plan.names or not buggy or repository.text("rev-parse", "--is-shallow-repository") == "true":
        return
    fork = repository.ask("merge-base", "--end-of-options", commit, buggy)
    if fork not in (None, commit):
        raise InputError(f"--fixes {plan.fixes} is not in the history of {buggy[:12]}, the base.")


def trailers(report: BugReport | None, guilty: tuple[str, str] | None) -> list[str]:
    found = {
        "Reported-by": report and report.reported_by,
        "Closes": report and report.links.get("dashboard link"),
        "Fixes": guilty and f'{guilty[0][:12]} ("{guilty[1]}")',
    }
    return [f"{name}: {one_line(value, 500)}" for name, value in found.items() if value]


def reply(plan: ReproPlan, title: str, kernel: str, counts: Tally, tags: list[str]) -> bytes:
    """A draft. It has no sender, so that nothing sends it by mistake."""
    theirs = headers_of_report(plan.report) if plan.report else {}
    if not theirs and tags and tags[0].startswith("Reported-by: "):
        theirs = {"from": tags[0].partition(" ")[2]}
    mail = EmailMessage(email.policy.default.clone(max_line_length=998))
    subject = one_line(theirs.get("subject") or title, 300)
    mail["Subject"] = subject if subject.lower().startswith("re:") else f"Re: {subject}"
    for ours, name in (("To", "from"), ("In-Reply-To", "message-id")):
        if name in theirs:
            mail[ours] = one_line(theirs[name], 900)
    if plan.report and (others := recipients_of_report(plan.report)):
        mail["Cc"] = ", ".join(others)
    said = f"This reproduces on {kernel}, in {counts.reproduced} of {counts.runs} runs:"
    parts = [fill(said, 72), f"  {one_line(title)}"]
    if options := [line for line in plan.config if line.startswith("CONFIG_")]:
        start = "the report's" if plan.base_config else f"kpatch_lab's {plan.defconfig or 'small'}"
        parts += [f"On top of {start} config, I set:", "\n".join(f"  {line}" for line in options)]
    if plan.syzbot and plan.syzbot.cause and not plan.fixes:
        parts.append("The Fixes: tag is from syzbot's bisection, which I have not repeated.")
    mail.set_content("\n\n".join(filter(None, [*parts, "\n".join(tags)])) + "\n", cte="8bit")
    return mail.as_bytes()
