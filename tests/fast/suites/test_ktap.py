"""KTAP in its dialects, and what a kselftest program's output and status add up to."""

import random
import textwrap

import pytest

from kpatch_lab.suites.cases import Cases, gather_rounds, mere_summaries
from kpatch_lab.suites.kselftest import judge_program
from kpatch_lab.suites.ktap import parse_ktap
from kpatch_lab.verdict.compare import compare
from kpatch_lab.verdict.observation import Check


def program(output, status=0):
    cases = Cases()
    cases.add(judge_program("p", textwrap.dedent(output), status, None, cases))
    return cases.seen


def statuses(output, status=0):
    return {case.id: case.status for case in program(output, status)}


def outcomes(base, patched):
    """Each side is a list of rounds."""
    base, patched = gather_rounds(base), gather_rounds(patched)
    return {
        check_id: compare(
            Check(id=check_id, foreign=True), "x", base.get(check_id, []), patched.get(check_id, [])
        ).outcome
        for check_id in {**base, **patched}.keys() - mere_summaries(base, patched)
    }


def test_equal_names_are_kept_apart_at_every_depth():
    output = """
        # not ok 1 x
        # ok 2 x
        # # ok 1 y
        # ok 3 z
        ok 1 outer
        # ok 1 x
        ok 2 outer
    """
    assert statuses(output) == {
        "p.outer.x": "failed",
        "p.outer.x #2": "passed",
        "p.outer.z.y": "passed",
        "p.outer.z": "passed",
        "p.outer": "failed",
        "p.outer #2.x": "passed",
        "p.outer #2": "passed",
        "p": "failed",
    }


@pytest.mark.parametrize(
    ("line", "name", "status"),
    [
        ("not ok 1 a # SKIP no device", "a", "skipped"),
        ("ok 2 b # skip", "b", "skipped"),
        ("ok 3 # SKIP the name comes late", "3", "skipped"),
        ("ok 1 - a b # XFAIL known", "a b", "skipped"),
        ("not ok 1 a # TODO", "a", "skipped"),
        ("ok 1 a # XPASS", "a", "passed"),
        ("ok 1 a # error", "a", "failed"),
        ("ok 1 a # TIMEOUT 45 seconds", "a", "failed"),
        ("not ok 1 a # exit=1", "a", "failed"),
        ("not ok 1 bug #12 is back", "bug #12 is back", "failed"),
        ("not ok", "1", "failed"),
        ("[    1.500000][    T1] not ok 1 a\r", "a", "failed"),
    ],
)
def test_result_lines(line, name, status):
    assert [(test.name, test.status) for test in parse_ktap(line).children] == [(name, status)]


def render(tree, depth, by_prefix):
    lead = "# " * depth if by_prefix else "    " * depth
    yield from (f"{lead}KTAP version 1", f"{lead}1..{len(tree)}")
    for number, (name, ok, children) in enumerate(tree, 1):
        yield from render(children, depth + 1, by_prefix) if children else ["other text, ok?"]
        yield f"{lead}{'ok' if ok else 'not ok'} {number} {name}"


def drawn(rng, depth):
    size = rng.randint(1, 3) if depth and (depth == 3 or rng.random() < 0.6) else 0
    return [(rng.choice("ab"), rng.random() < 0.7, drawn(rng, depth - 1)) for _ in range(size)]


@pytest.mark.parametrize("by_prefix", [False, True])
def test_any_tree_is_read_back_and_no_cut_of_it_passes(by_prefix):
    def shape(test):
        return [(child.name, child.status == "passed", shape(child)) for child in test.children]

    rng = random.Random(1)
    for _ in range(40):
        tree = drawn(rng, 3)
        lines = list(render(tree, 0, by_prefix))
        assert shape(parse_ktap("\n".join(lines))) == tree
        for end in range(2, len(lines)):
            assert statuses("\n".join(lines[:end]))["p"] == "failed"


def test_nesting_has_a_limit():
    assert program("\n".join(" " * depth + "ok 1 a" for depth in range(3000)))
    assert program("\n".join(" " * depth + "ok 1 a" for depth in range(3000, 0, -1)))


@pytest.mark.parametrize(
    ("output", "status", "expected"),
    [
        ("plain words\nok\n", 0, "passed"),
        ("plain words\n", 1, "failed"),
        ("1..1\nok 1 a\n", 1, "failed"),
        ("1..1\nok 1 a\n", -11, "failed"),
        ("1..1\nnot ok 1 a\n", 0, "failed"),
        ("1..2\nok 1 a\n", 0, "failed"),
        ("1..2\nok 1 a\nok 1 a\n", 0, "failed"),
        ("ok 1 a\n1..2\n", 0, "failed"),
        ("1..2\nok 1 a\nTAP version 13\n1..2\nok 1 b\nok 2 c\n", 0, "failed"),
        ("1..1\nok 1 a\nTAP version 13\n1..1\nok 1 b\n", 0, "passed"),
        ("ok 1 a\nBail out! no memory\n", 0, "failed"),
        ("1..1\nok 1 a # SKIP\n", 0, "skipped"),
        ("1..0 # SKIP not root\n", 0, "skipped"),
        ("1..5\nok 1 # SKIP not root\n", 4, "skipped"),
        ("./t.sh: line 3: python3: not found\nok 1 a\n", 0, "skipped"),
        ("./t.sh: line 3: jq: command not found\nok 1 a\n", 0, "skipped"),
        ("./t.sh: 3: jq: not found\nok 1 a\n", 0, "skipped"),
        ("./t.sh: line 3: python3: not found\nnot ok 1 a\n", 0, "failed"),
    ],
)
def test_a_program_passes_only_if_all_agrees(output, status, expected):
    assert statuses(output, status)["p"] == expected


def failing(line, said):
    return [program(f"1..2\nok 1 a\n# t.c:{line}:b:{said}\nnot ok 2 b\n", 1)]


def test_the_same_failure_is_told_from_another():
    old = failing(10, "got 1 at 0x7ffd12345678 after 0.25 s")
    moved = failing(14, "got 1 at 0x7ffc87654321 after 0.31 s")
    assert outcomes(old, moved) == {"p.a": "held", "p.b": "inherited"}
    assert outcomes(old, failing(10, "got 2 at 0x7ffd12345678 after 0.25 s"))["p.b"] == "failing"
    long = [failing(10, f"got {value} " + "word " * 200) for value in (1, 2)]
    assert outcomes(*long)["p.b"] == "failing"


def test_a_program_is_a_check_only_where_it_adds_to_its_cases():
    good = [program("1..1\nok 1 a\n")]
    assert outcomes(good, [program("1..1\nnot ok 1 a\n", 1)]) == {"p.a": "regressed"}
    assert outcomes(good, [program("1..1\n", -11)]) == {"p.a": "lost", "p": "regressed"}
    assert outcomes([program("1..1\nok 1 a\n", -11)], good) == {"p.a": "held", "p": "fixed"}
    assert outcomes(good, [program("1..1\nnot ok 1 a broke\n", 1)]) == {
        "p.a": "lost",
        "p.a broke": "failing",
        "p": "regressed",
    }


def test_a_case_that_comes_and_goes_is_flaky():
    both, one = program("ok 1 a\nok 2 b\n"), program("ok 1 a\n")
    assert outcomes([both, both], [both, one]) == {"p.a": "held", "p.b": "flaky"}
