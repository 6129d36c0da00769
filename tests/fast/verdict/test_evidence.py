"""Which statements a series changes, whether they ran, and whether that is enough for a pass."""

import re

import pytest

from kpatch_lab.core.cache import Cache
from kpatch_lab.core.policy import Policy
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.prepare.trees import prepare_trees
from kpatch_lab.series.reader import read_series
from kpatch_lab.source.c.changed_code import changed_code, counterparts
from kpatch_lab.source.c.statements import read_functions
from kpatch_lab.source.c.text import CText
from kpatch_lab.source.changes import changed_lines
from kpatch_lab.source.unbuilt import unbuilt_code
from kpatch_lab.verdict.evidence import Scope, judge_evidence
from kpatch_lab.verdict.execution import Execution
from kpatch_lab.verdict.lines import Coverage

POND = "int level;\n\nint fill(int n)\n{\n\tcheck(n);\n\tlevel += n;\n\treturn level;\n}\n"
DRAIN = "\nvoid drain(void)\n{\n\tlevel = 0;\n}\n"
FASTER = POND.replace("+= n", "+= 2 * n")


def trees_of(repo, *patches):
    repo.commit("Base", {"mm/pond.c": POND, "fs/pond.c": POND, "arch/arm64/pond.c": POND})
    repo.git("tag", "base")
    for number, files in enumerate(patches, 1):
        repo.commit(f"Patch {number}", files)
    series = read_series(repo.patch_files(since="base"))
    return prepare_trees(Cache.open(), series, Plan(base="base", tree=repo.path))


def judged(repo, *patches, ran=(), has_fixed_check=False, accept=None):
    """Only mm/ is compiled, and of that only the functions in `ran` run."""
    trees = trees_of(repo, *patches)
    ends = trees.store, trees.parent, trees.patched
    changed, code = changed_lines(trees.store, trees.parent, trees.after_each), changed_code(*ends)
    added = {"mm/pond.c": dict.fromkeys(changed.added.get("mm/pond.c", ()), True)}
    coverage = Coverage({"mm/pond.c"}, added)
    for unit in (unit for unit in code if unit.path in coverage.files):
        mark = unit.name in ran
        coverage.entered.setdefault(unit.path, {})[unit.lines.start] = mark
        coverage.executed.setdefault(unit.path, {}).update(dict.fromkeys(unit.added, mark))
        coverage.passed.setdefault(unit.path, {}).update({cut.old: mark for cut in unit.cuts})
    scope = Scope(changed, code, unbuilt_code(*ends, changed, ()), ["x86"], has_fixed_check)
    findings, summary = judge_evidence(scope, coverage, Policy(accept=accept or {}))
    objections = [finding for finding in findings if finding.severity == "inconclusive"]
    for found in (found for found in objections if found.file in changed.added and found.line):
        assert changed.added[found.file].get(found.line, found.patch) == found.patch
    return [(found.kind, found.patch, found.file) for found in objections], summary


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (FASTER, [("fill", (6,), 0)]),
        (POND + DRAIN, [("drain", (12,), 0)]),
        (POND.replace("\tcheck(n);\n", ""), [("fill", (), 1)]),
        (POND.replace("check(n);", "check(n); /* why */"), []),
        (POND.replace("check(n);", "check(\n\t\tn);"), []),
        (POND.replace("{\n", "{\n\tint unused;\n"), []),
        (POND.replace("{\n", "{\n\tint old = peek();\n"), [("fill", (5,), 0)]),
        (POND + "static int depths[] = {\n\t1,\n};\n#define DEPTH 3\n", []),
        (POND + "#define TWICE(x) (2 * (x))\n", [("TWICE", (9,), 0)]),
    ],
)
def test_what_counts_as_a_changed_statement(repo, after, expected):
    trees = trees_of(repo, {"mm/pond.c": after})
    code = changed_code(trees.store, trees.parent, trees.patched)
    assert [(unit.name, unit.added, len(unit.cuts)) for unit in code] == expected


@pytest.mark.parametrize(
    "body",
    [
        "if (delta > cwnd) {+\ndelta = cwnd;=+\nlog();+\n}",
        "if (delta > cwnd) {+\ndelta = cwnd;=-\nlog();-\n}\nreturn delta;+",
        "if (rare) {+\nif (delta > cwnd)-\ndelta = cwnd;=-\n}\nreturn delta;+",
        "if (delta > cwnd)+\ndelta = cwnd;=+\nreturn delta;+",
        "if (bad)+\nreturn 1;+\ndelta = cwnd;=-\nreturn delta;-",
        "switch (n) {+\ncase 1:\none();+\nbreak;\ncase 2:\ndelta = 2;=-\ntwo();-\n}",
        "if (bad)+\ngoto out;=-\nreturn 0;+\nout:\nundo();-",
        "if (bad)+\ngoto out;=-\nwork();+\nout:\nundo();+",
        "if (bad)+\ngoto out;=+\nwork();-\nout:\nundo();+",
        "if (bad)+\ngoto out;=+\nwork();+\nreturn 0;\nout:\nundo();+",
        "if (bad)+\ngoto out;=-\nif (worse)+\ngoto out;\nreturn 0;+\nout:\nundo();+",
        "if (bad)+\nreturn -EIO;=-\nwork();+",
        "if (bad)+\nreturn -EIO;=+\nelse\nwork();-",
        "if (bad) {+\nerr = -EIO;=-\ngoto out;\n}\nwork();+\nout:\nreturn err;+",
        "for (;;) {+\nif (bad)+\nbreak;=-\nwork();+\n}",
        "if (bad) {+\nlog();+\nreturn -EIO;=+\n}\nwork();+",
        "log(delta,+\ncwnd);=+",
        "if (IS_ENABLED(CONFIG_OFF))\nlog();=?\nreturn 0;+",
    ],
)
def test_a_statement_without_an_instruction_is_judged_by_its_block(body):
    """A line that ends in + has code that ran, and one with - has code that did not.

    After = comes what is expected of a line without code, where ? stands for "not compiled".
    """
    rows = dict(enumerate(f"int f(void)\n{{+\n{body}\n}}".split("\n"), 1))
    marks = {"+": True, "-": False, "?": None}
    starts = {at: marks[row[-1]] for at, row in rows.items() if re.search(r"[^=][-+]$", row)}
    ((line, expected),) = [(at, marks[row[-1]]) for at, row in rows.items() if row[-2:-1] == "="]
    text = "\n".join(re.sub(r"=?[-+?]$", "", row) for row in rows.values())
    (function,) = read_functions(CText(text))
    assert Execution(starts, {}).of_line(function, line) is expected


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, False),
        ({"leads": {4: {3, 4}}}, False),  # it was moved ahead of the test
        ({"leads": {4: {4}}}, True),
        ({"trusts_exits": True}, True),
    ],
)
def test_an_instruction_of_a_way_out_counts_only_apart_from_the_test(given, expected):
    (function,) = read_functions(CText("int f(void)\n{\nif (bad)\nreturn -EIO;\nwork();\n}"))
    execution = Execution({2: True, 3: True, 5: True}, {4: True}, **given)

    assert execution.of_line(function, 4) is expected
    assert execution.of_cut(function, 4) is expected


TWINS = """int f(void)
{
if (node) {
err = drop_node();
if (!err)
err = init();
	} else {
err = drop_leaf();
if (!err)
err = init();
	}
}"""


@pytest.mark.parametrize("leaf_ran", [False, True])
def test_the_shared_end_of_two_branches_counts_only_for_one_that_ran(leaf_ran):
    (function,) = read_functions(CText(TWINS))
    execution = Execution({3: True, 4: True, 5: True, 8: leaf_ran, 9: leaf_ran, 10: True}, {})

    assert [execution.of_line(function, line) for line in (5, 9, 10)] == [True, leaf_ran, leaf_ran]
    assert execution.of_cut(function, 10) is leaf_ran


@pytest.mark.parametrize(
    ("patches", "given", "expected"),
    [
        ([{"mm/pond.c": FASTER}], {"ran": ["fill"]}, []),
        ([{"mm/pond.c": FASTER}], {"has_fixed_check": True}, [("not-executed", 1, "mm/pond.c")]),
        ([{"mm/pond.c": FASTER + DRAIN}], {"ran": ["fill"]}, [("not-executed", 1, "mm/pond.c")]),
        ([{"mm/pond.c": FASTER + DRAIN}], {"ran": ["fill"], "has_fixed_check": True}, []),
        (
            [{"mm/pond.c": POND.replace("\tcheck(n);\n", "")}],
            {},
            [("not-executed", 1, "mm/pond.c")],
        ),
        (
            [{"mm/pond.c": FASTER}, {"fs/pond.c": FASTER}],
            {"ran": ["fill"], "has_fixed_check": True},
            [("not-compiled", 2, "fs/pond.c")],
        ),
        (
            [{"mm/pond.c": FASTER, "fs/pond.c": FASTER}],
            {"ran": ["fill"]},
            [("not-compiled", 1, "fs/pond.c")],
        ),
        (
            [{"mm/pond.c": FASTER}, {"mm/pond.c": FASTER.replace("return level", "return n")}],
            {},
            [("not-executed", 1, "mm/pond.c"), ("not-executed", 2, "mm/pond.c")],
        ),
        ([{"mm/pond.c": FASTER}, {"arch/arm64/pond.c": FASTER}], {"ran": ["fill"]}, []),
        ([{"arch/arm64/pond.c": FASTER}], {}, [("not-compiled", 1, "arch/arm64/pond.c")]),
        ([{"tools/perf/a.c": "no C\n"}], {}, [("not-compiled", 1, "tools/perf/a.c")]),
        ([{"tools/perf/a.c": "/* A remark. */\n"}], {}, []),
        ([{"tools/perf/a.c": "no C\n"}, {"mm/pond.c": FASTER}], {"ran": ["fill"]}, []),
        ([{"Documentation/pond.rst": "Ponds\n"}, {"mm/pond.c": POND + "int depth;\n"}], {}, []),
    ],
)
def test_what_keeps_a_series_from_passing(repo, patches, given, expected):
    assert judged(repo, *patches, **given)[0] == expected


def test_only_what_is_accepted_is_excused_and_listed(repo):
    accept = {"drain()": "needs a pump", "unrelated": "no such function"}
    objections, summary = judged(repo, {"mm/pond.c": FASTER + DRAIN}, accept=accept)

    assert objections == [("not-executed", 1, "mm/pond.c")]
    assert [(entry.name, entry.reason) for entry in summary.accepted] == [("drain", "needs a pump")]
    assert (summary.executed, summary.changed) == (0, 2)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"fs/pond.c": FASTER}, [("mm/pond.c", 3)]),
        ({"mm/pond.c": DRAIN + POND}, [("mm/pond.c", 8)]),
        ({"mm/pond.c": DRAIN, "mm/reed.c": "/* Moved. */\n" + POND}, [("mm/reed.c", 4)]),
        ({"mm/pond.c": DRAIN}, []),
    ],
)
def test_where_a_function_went(repo, files, expected):
    trees = trees_of(repo, files)
    found = counterparts(trees.store, trees.parent, trees.patched, "mm/pond.c", 6)
    assert [(unit.path, unit.lines.start) for unit in found] == expected


def test_merged_coverage_counts_a_line_of_either_and_changes_neither():
    one = Coverage({"a.c"}, executed={"a.c": {1: False, 2: True, 3: False}})
    other = Coverage({"b.c"}, executed={"a.c": {1: True, 2: False}}, inert={("b.c", 1)})
    executed = {"a.c": {1: True, 2: True, 3: False}}
    assert one.merged(other) == Coverage({"a.c", "b.c"}, executed=executed, inert={("b.c", 1)})
    assert (one.files, one.executed["a.c"][1], other.executed["a.c"][2]) == ({"a.c"}, False, False)
