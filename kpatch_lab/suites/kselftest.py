"""Runs the programs of a kselftest target, each on a fresh guest."""

import re
import signal
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath

from kpatch_lab.build.userspace.selftests import Program, Selftests
from kpatch_lab.core.errors import GuestFailure, LabError
from kpatch_lab.guest.guest import Guest
from kpatch_lab.suites.cases import Cases, Summary, failed, lab_fault, observed, skipped, summary
from kpatch_lab.suites.ktap import parse_ktap
from kpatch_lab.suites.programs import observe_program, unpack
from kpatch_lab.suites.target import SuiteTarget
from kpatch_lab.verdict.observation import Observation, Status

PREFIX = "kselftest::"
_DEFAULT_TIMEOUT = 45  # kselftest's own
_STATUSES = {0: Status.PASSED, 2: Status.SKIPPED, 4: Status.SKIPPED}  # 2 is an expected failure
# As busybox, dash and bash say it.
_NO_SUCH_COMMAND = re.compile(r"^\S+: (?:(?:line )?\d+: )?(\S+): (?:command )?not found$", re.M)
_EMPTY_PLAN = re.compile(r"^1\.\.0\b", re.M)
_RUN = 'cd "$1" && shift && exec "$@"'


def run_target(
    target: SuiteTarget,
    name: str,
    built: Selftests,
    programs: Sequence[Program],
    after_each: Callable[[], None],
) -> list[Observation]:
    """`programs` are all of the target's, or those that were chosen."""
    cases, contents = Cases(), built.contents
    log = contents.log.splitlines()
    for program in programs:
        check_id = cases.unique(f"{PREFIX}{name}:{program.name}")
        if program.path is None:
            cases.add(failed(check_id, "it does not build", log))
        elif program.lacks:
            cases.add(skipped(check_id, f"this host has no {program.lacks} for the guest"))
        else:
            try:
                cases.add(_run(target, built, program, check_id, cases))
            except LabError as error:
                cases.add(lab_fault(check_id, error))
        after_each()
    overall: Observation = summary(PREFIX + name, cases.seen)
    if not contents.complete:
        overall = failed(overall.id, "not all of it builds", log)
        unbuilt = [program.name for program in programs if program.path is None]
        if ids := tuple(f"{overall.id}:{program}" for program in unbuilt):
            overall = Summary(**dict(overall), cases=ids)
    return [*cases.seen, overall]


def judge_program(
    check_id: str, output: str, code: int | None, stop: Observation | None, cases: Cases
) -> Observation:
    """Adds the program's cases to `cases`, and returns the observation of the program itself.

    It ended with the status `code`, or with its kernel's failure, `stop`.
    """
    test, start = parse_ktap(output), len(cases.seen)
    lines = output.splitlines()
    content = code in _STATUSES and all(leaf.status is not Status.FAILED for leaf in test.leaves())
    if content and (lacking := _NO_SUCH_COMMAND.search(output)):
        # A script goes on after a command that does not exist, and its ok then means nothing.
        return skipped(check_id, f"it needs {lacking[1]}, which the guest lacks")
    cases.add_tests(check_id, test.children)
    if stop:
        return stop
    assert code is not None
    if code < 0:
        name = signal.strsignal(-code) if -code < signal.NSIG else None
        return failed(check_id, f"it was killed by signal {-code} ({name})", lines)
    test.status = _STATUSES.get(code, Status.FAILED)
    if code == 0 and not test.children and _EMPTY_PLAN.search(output):
        test.status = Status.SKIPPED
    test.remark = f"exit status {code}"
    if test.status is Status.SKIPPED:
        test.remark = next((line.strip() for line in reversed(lines) if line.strip()), test.remark)
    return observed(check_id, test, cases.seen[start:])


def _run(
    target: SuiteTarget, built: Selftests, program: Program, check_id: str, cases: Cases
) -> Observation:
    start, path = len(cases.seen), PurePosixPath(program.path or "")

    def judge(output: str, code: int | None, stop: Observation | None) -> list[Observation]:
        own = judge_program(check_id, output, code, stop, cases)
        return [*cases.seen[start:], own]

    with target.snapshot.restore(target.settings.timeout) as guest:
        unpack(guest, built.archive, target.settings)
        if lacking := _lacking_interpreter(guest, program.interpreter):
            return skipped(check_id, f"it needs {lacking}, which the guest lacks")
        command = ["sh", "-c", _RUN, "sh", str(path.parent), *program.interpreter, f"./{path.name}"]
        return observe_program(target, guest, check_id, command, _timeout(target, built), judge)


def _lacking_interpreter(guest: Guest, words: Sequence[str]) -> str | None:
    if words and PurePosixPath(words[0]).name == "env":
        words = [word for word in words[1:] if not word.startswith("-")]
    if not words:
        return None
    try:
        found = guest.run(["sh", "-c", '[ -x "$(command -v "$1")" ]', "sh", words[0]])
    except GuestFailure as failure:
        raise LabError(f"The guest stopped before the test began: {failure}") from failure
    return words[0] if found.returncode else None


def _timeout(target: SuiteTarget, built: Selftests) -> float:
    """The guest's timeout where one was chosen, and never less than the target asks for."""
    chosen = target.settings.timeout if "timeout" in target.settings.model_fields_set else None
    return max(filter(None, (chosen, built.contents.timeout)), default=_DEFAULT_TIMEOUT)
