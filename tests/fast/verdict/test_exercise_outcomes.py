"""An exercise counts against a series only for what the base lacks."""

import pytest

from kpatch_lab.crash.model import titled
from kpatch_lab.crash.reports import KernelReport
from kpatch_lab.verdict.decide import decide
from kpatch_lab.verdict.exercises import compare_exercise
from kpatch_lab.verdict.observation import Observation


def seen(word):
    if word in ("passed", "skipped", "error"):
        return Observation(id="x", status=word)
    failure, _, functions = word.partition(":")
    reports = tuple(KernelReport(kind="BUG", function=name) for name in functions)
    crashes = tuple(titled("BUG", name) for name in functions)
    return Observation(id="x", status="failed", failure=failure, reports=reports, crashes=crashes)


def compared(base, patched):
    sides = ([seen(word) for word in side.split()] for side in (base, patched))
    return compare_exercise("exercise::x", "x86_64", *sides)


@pytest.mark.parametrize(
    ("base", "patched", "outcome"),
    [
        ("passed", "passed", "held"),
        ("passed passed", "check check", "regressed"),
        ("passed passed", "hang hang", "regressed"),
        ("passed passed", "crash:f passed", "flaky"),
        ("passed passed", "skipped skipped", "lost"),
        ("check", "check", "inherited"),
        ("check check", "crash:f crash:f", "regressed"),
        ("crash:f", "crash:f", "inherited"),
        ("crash:f crash:f", "crash:g crash:g", "regressed"),
        ("warning:f warning:f", "warning:fg warning:fg", "regressed"),
        ("warning:f warning:f", "check:f check:f", "regressed"),
        ("passed warning:f", "warning:f warning:f", "inherited"),
        ("skipped skipped", "check check", "skipped"),
        ("skipped skipped", "hang hang", "skipped"),
        ("skipped skipped", "hang:f hang:f", "failing"),
        ("skipped skipped", "warning:f warning:f", "failing"),
        ("error error", "crash:f crash:f", "error"),
    ],
)
def test_outcomes(base, patched, outcome):
    assert compared(base, patched).outcome == outcome


def test_it_does_not_make_up_for_checks_that_were_skipped():
    own = compared("skipped", "skipped").model_copy(update={"id": "test_x.py::test_x"})

    assert decide([own, compared("passed", "passed")], [], [])[0] == "inconclusive"


@pytest.mark.parametrize(
    ("parts", "outcome"), [("ab", "inherited"), ("a", "inherited"), ("ac", "regressed")]
)
def test_a_part_that_fails_on_the_base_hides_no_other(parts, outcome):
    def runs(names):
        return [Observation(id="x", status="failed", failure="check", failed_parts=set(names))] * 2

    assert compare_exercise("exercise::x", "x86_64", runs("ab"), runs(parts)).outcome == outcome


@pytest.mark.parametrize(
    ("base", "patched", "outcome"),
    [
        ("soft lockup", "soft lockup", "inherited"),
        ("soft lockup", "RCU stall", "inherited"),
        ("soft lockup", "hung task", "regressed"),
        ("hung task", "hung task", "regressed"),
        ("WARNING", "soft lockup", "regressed"),
    ],
)
def test_a_busy_cpu_is_the_same_wherever_the_timer_finds_it(base, patched, outcome):
    def runs(kind, function):
        reports = (KernelReport(kind=kind, function=function),)
        return [Observation(id="x", status="failed", failure="warning", reports=reports)] * 2

    result = compare_exercise("exercise::x", "x86_64", runs(base, "f"), runs(patched, "g"))
    assert result.outcome == outcome
