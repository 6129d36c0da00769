"""Which edits of a header are known to make no code."""

import difflib

import pytest

from kpatch_lab.build.derive.preprocessor import holds
from kpatch_lab.source.c.conditionals import in_c
from kpatch_lab.source.c.prototypes import declaration_change
from kpatch_lab.source.changes import Hunk

HEADER = """#ifndef _POND_H
#define _POND_H
struct pond {
\tu32 depth;
\t/*FIELD*/
};
bool pond_fill(struct pond *pond, const char __user *from);
#ifdef CONFIG_OFF
void pond_freeze(struct ice *ice);
/*OFF*/
#endif
#ifdef LOCAL
/*LOCAL*/
#endif
/*HERE*/
#define pond_wet(pond) \\
\t/*MACRO*/ pond_depth(pond)
static inline u64 pond_area(void)
{
\t/*BODY*/
\treturn 1;
}
#endif
"""


def change(old, new):
    rows = difflib.SequenceMatcher(None, old.split("\n"), new.split("\n"), False).get_opcodes()
    hunks = [
        Hunk(range(a + 1, b + 1), range(c + 1, d + 1)) for how, a, b, c, d in rows if how != "equal"
    ]
    return declaration_change(old, new, hunks, lambda tests: holds(in_c(tests), {}))


def adding(text, place="HERE", header=HEADER):
    row = next(row for row in header.splitlines(keepends=True) if f"/*{place}*/" in row)
    return change(header, header.replace(row, f"{text}\n{row}"))


@pytest.mark.parametrize(
    ("text", "names", "parameters"),
    [
        ("int pond_drain(struct pond *pond, u32 to);", {"pond_drain"}, {"pond", "to"}),
        ("struct pond *pond_dig(const char __user *,\n\t\tunsigned long);", {"pond_dig"}, set()),
        ("extern bool pond_is_dry;\nextern u32 fish[];", {"pond_is_dry", "fish"}, set()),
        ("struct frog;\nvoid hop(struct frog *frog);", {"frog", "hop"}, {"frog"}),
        ("/* Only\n * a remark. */\n", set(), set()),
    ],
)
def test_what_makes_no_code(text, names, parameters):
    found = adding(text)

    assert (found.names, found.parameters, found.first_moved) == (names, parameters, 15)


def test_a_removal_counts_as_an_addition_does():
    longer = HEADER.replace("/*HERE*/", "void hop(void);\n/*HERE*/")

    assert (change(longer, HEADER).names, change(longer, HEADER).first_moved) == ({"hop"}, 16)


def test_anything_may_stand_where_the_config_hides_it():
    assert adding("static inline void hop(struct frog *frog) { }", "OFF").names == set()


def test_a_reworded_comment_moves_nothing():
    assert change(HEADER, HEADER.replace("BODY", "Body")).first_moved is None


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("u32 width;", "FIELD"),
        ("extern u32 width;", "BODY"),
        ("int pond_depth(struct pond *pond);", "HERE"),  # the macro uses it
        ("void hop(struct frog *frog);", "HERE"),  # a type that some users may lack
        ("void hop(struct ice *ice);", "HERE"),
        ("u64 hop(void);", "HERE"),
        ("void hop(const frog_t);", "HERE"),
        ("void hop(u32 legs[FOUR]);", "HERE"),
        ("void hop(void);", "LOCAL"),
        ("u32 frogs;", "HERE"),
        ("static void hop(void);", "HERE"),
        ("typedef void hop(void);", "HERE"),
        ("DECLARE_FROG(hop);", "HERE"),
        ("void hop(void)", "HERE"),
        ("static inline void hop(void) { }", "HERE"),
        ("#define HOP 1", "HERE"),
        ("#include <frog.h>", "HERE"),
        ("", "MACRO"),
        ("/* never closed", "FIELD"),
    ],
)
def test_anything_else_is_in_doubt(text, place):
    header = HEADER.replace("/*FIELD*/", "u32 more; /*FIELD*/")

    assert adding(text, place, header) is None


@pytest.mark.parametrize(
    "header", ["void fill(void);\n/*HERE*/\n", HEADER.replace("return 1", "return __LINE__")]
)
def test_so_is_a_header_without_a_guard_or_with_its_line_numbers(header):
    assert adding("void hop(void);", header=header) is None
