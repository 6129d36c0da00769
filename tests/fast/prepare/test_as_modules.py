"""Which edits mean the same in a module. tests/slow runs such kernels."""

import pytest

from kpatch_lab.prepare.config.as_modules import _is_alike
from tests.support.toy_builds import kernels

POND = """static int depth = 1;

static const struct ops pond_ops __initconst = {
\t.flags = 2,
};

int pond_read(void)
{
#ifdef CONFIG_POND
\tdepth += 3;
#endif
#ifndef MODULE
\tdepth += 4;
#endif
#if IS_ENABLED(CONFIG_POND)
\tdepth += 5;
#endif
\tif (IS_BUILTIN(CONFIG_POND) && depth > 6)
\t\treturn 0;
\treturn 7;
}

static int __init pond_init(void)
{
\treturn 8;
}
module_init(pond_init);
"""


@pytest.mark.parametrize(
    ("old", "new", "is_alike"),
    [
        *((digit, "9", True) for digit in "157"),
        *((digit, "9", False) for digit in "23468"),
        ("module_init", "late_initcall", False),
        ("static int __init", "static int", False),
    ],
)
def test_a_line_that_tells_them_apart_keeps_the_code_built_in(repo, old, new, is_alike):
    repo.commit("Dig", {"drivers/pond.c": POND})
    repo.git("tag", "pond")
    repo.commit("Edit", {"drivers/pond.c": POND.replace(old, new)})
    trees = kernels(repo, base="pond").trees

    assert all(_is_alike(trees, {"POND": "y"}, {"POND": "m"})) is is_alike
