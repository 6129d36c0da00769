"""Which patch changed which line, and whether that line was compiled and ran."""

import random

import pytest

from kpatch_lab.build.derive.preprocessor import holds
from kpatch_lab.core.cache import Cache
from kpatch_lab.guest.module_loads import ModuleLoad
from kpatch_lab.guest.trace import VMLINUX, Trace
from kpatch_lab.observe.marked_diff import marked_diff
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.prepare.trees import prepare_trees
from kpatch_lab.series.reader import read_series
from kpatch_lab.source.c.conditionals import read_lines
from kpatch_lab.source.changes import ChangedLines, changed_lines
from kpatch_lab.verdict.bisection import first_bad
from kpatch_lab.verdict.lines import Coverage, not_compiled_findings, not_executed_findings
from tests.support.inputs import write


@pytest.mark.parametrize("seed", range(3))
def test_each_line_is_blamed_on_its_patch(repo, seed):
    rng = random.Random(seed)
    base = [f"base line {n}\n" for n in range(60)]
    repo.commit("Base", {"old name.c": "".join(base)})
    repo.git("tag", "base")
    rows, remover, name = list(base), {}, "old name.c"
    for patch in range(1, 5):
        for edit in range(3):
            at = rng.randrange(len(rows))
            remover |= dict.fromkeys(rows[at : at + edit], patch)
            rows[at : at + edit] = [f"{patch} {edit} {n}\n" for n in range(rng.randrange(3))]
        if patch == 3:
            repo.git("mv", name, name := "new name.c")
        repo.commit(f"Patch {patch}", {name: "".join(rows)})
    series = read_series(repo.patch_files(since="base"))
    trees = prepare_trees(Cache.open(), series, Plan(base="base", tree=repo.path))

    changed = changed_lines(trees.store, trees.parent, trees.after_each)

    added = {n: int(row[0]) for n, row in enumerate(rows, 1) if row not in base}
    removed = {n: remover[row] for n, row in enumerate(base, 1) if row not in rows}
    assert (changed.added, changed.removed) == ({name: added}, {"old name.c": removed})
    (diff,) = marked_diff(trees, Coverage())
    assert {line.new: line.patch for line in diff.lines if line.old is None} == added
    assert all(base[line.old - 1] == line.text + "\n" for line in diff.lines if line.old)
    numbers = [line.new for line in diff.lines if line.new]
    assert numbers == sorted(set(numbers))


@pytest.mark.parametrize(
    ("opening", "expected"),
    [
        ("#ifdef CONFIG_ON", True),
        ("#ifdef CONFIG_MOD", False),
        ("#ifdef CONFIG_MOD_MODULE", True),
        ("# ifndef CONFIG_ON /* why */", False),
        ("#if IS_ENABLED(CONFIG_MOD) && \\\n  !defined CONFIG_OFF", True),
        ("#if IS_BUILTIN(CONFIG_MOD) || (defined(CONFIG_ON) && 0)", False),
        ("#ifdef CONFIG_ON\n#elif defined(CONFIG_ON)", False),
        ("#ifdef CONFIG_OFF\n#ifdef CONFIG_ON\n#else\n#endif\n#else", True),
        ("#if defined(CONFIG_OFF) && BITS_PER_LONG == 64", False),
        ("#if defined(CONFIG_ON) && BITS_PER_LONG != 64", None),
        ("#if (CONFIG_HZ + 1) > 2", None),
        ("#if !defined(CONFIG_ON) == 0", None),
        ("#ifdef DEBUG", None),
        ("#ifndef _LINUX_A_H\n#define _LINUX_A_H", True),
        ("#ifndef arch_hook\n#define arch_hook arch_hook", None),
        ('/*\n#if 0\n*/ char *a = "/*";', True),
    ],
)
def test_conditions_over_a_line(opening, expected):
    lines = read_lines(f"{opening}\nint code; /* */")
    last = lines[max(lines)]
    assert last.is_code
    assert holds(last.conditions, {"ON": "y", "MOD": "m"}) is expected


def not_compiled(files, marks):
    changed = ChangedLines(
        added={path: dict.fromkeys(own, 2) for path, own in marks.items()},
        files=dict.fromkeys(files, 2),
    )
    found = not_compiled_findings(changed, Coverage({"mm/built.c"}, marks))
    assert all(finding.patch == 2 for finding in found)
    return {finding.file: finding.severity for finding in found}


@pytest.mark.parametrize(
    ("others", "marks", "expected"),
    [
        (["Documentation/a.rst", "tools/perf/a.c", "mm/Kconfig"], {1: True}, {}),
        (["arch/arm64/a.S"], {1: True}, {"arch/arm64/a.S": "warn"}),
        ([], {1: True, 5: False}, {"mm/built.c": "warn"}),
        ([], {5: False}, {"mm/built.c": "warn"}),
        (["fs/a.c"], {}, {"fs/a.c": "warn"}),  # only a comment was compiled
        ([], {}, {}),
    ],
)
def test_changed_code_that_was_not_compiled(others, marks, expected):
    assert not_compiled(["mm/built.c", *others], {"mm/built.c": marks}) == expected


def test_a_line_counts_if_it_ran_on_any_architecture():
    reach = Coverage(executed={"a.c": {1: False, 2: True, 3: False, 4: False, 9: False}})
    reach = reach.merged(Coverage(executed={"a.c": {1: True, 2: False}}))
    changed = ChangedLines(added={"a.c": {1: 1, 2: 1, 3: 1, 4: 1, 9: 2}})
    assert [
        (finding.patch, finding.message) for finding in not_executed_findings(changed, reach)
    ] == [
        (1, "a.c: lines 3-4 were added but never ran."),
        (2, "a.c: line 9 was added but never ran."),
    ]


def test_qemus_log_is_read_with_and_without_its_disassembler(tmp_path):
    write("a.trace", "IN: f\n0xff10:  55        pushq %rbp\n0xff11:  c3        retq\n\n")
    write("b.trace", "IN: g\n0x2000:  \nOBJD-T: 55c3\nOBJD-T: 90\n\n")
    found = Trace(directory=tmp_path, ranges=()).translated()[VMLINUX]
    assert found == {range(0xFF10, 0xFF12), range(0x2000, 0x2003)}


def test_a_block_belongs_to_the_module_that_had_its_address_then(tmp_path):
    first, second = "IN: \n0x9010:  55  pushq %rbp\n\n", "IN: \n0x9020:  55  pushq %rbp\n\n"
    write("guest-a.trace", first + second)
    loads = [
        ModuleLoad(name=name, position=position, sections={".text": (0x9000, 0x100)})
        for name, position in (("pond", 0), ("reed", len(first)))
    ]
    write("guest-a.modules", "".join(f"{load.model_dump_json()}\n" for load in loads))
    assert Trace(directory=tmp_path, ranges=()).translated() == {
        ("pond", ".text"): {range(0x10, 0x11)},
        ("reed", ".text"): {range(0x20, 0x21)},
    }


@pytest.mark.parametrize("seed", range(20))
def test_bisection_steps_over_what_cannot_be_judged(seed):
    rng = random.Random(seed)
    count = rng.randint(1, 12)
    guilty, broken = rng.randint(1, count), {n for n in range(1, count) if rng.random() < 0.3}
    found = first_bad(count, lambda step: None if step in broken else step >= guilty)
    assert guilty in found
    assert set(found[:-1]) <= broken
    assert found[-1] not in broken
    assert found[0] - 1 not in broken
