"""Changed code in a compiled file that the compiler would still drop."""

import pytest

from kpatch_lab.build.objects.compiled_lines import compiled_lines
from tests.support.toy_builds import append, kernels
from tests.support.toy_configs import EXTRA, derived

pytestmark = pytest.mark.builds

HEADER, MAIN = "include/answer.h", "kernel/answer.c"
FAST = "IS_ENABLED(CONFIG_FAST)"
INLINE = "static inline int twice(int n)\n{\n\treturn n + n;\n}\n"
MACRO = "#define twice(n) \\\n\t(n + n)\n"


def function(name, body):
    return f"int {name}(int n)\n{{\n\t{body}\n}}\n"


def change(repo, path):
    repo.git("tag", "base")
    repo.edit(path, "n + n", "2 * n")
    repo.commit("Multiply")


@pytest.mark.parametrize(
    "body",
    [
        f"if ({FAST})\n\t\tn = n + n;\n\treturn n;",
        f"if (!{FAST})\n\t\treturn 0;\n\treturn n + n;",
        f"if ({FAST} && n + n > 4)\n\t\treturn 1;\n\treturn 0;",
    ],
)
def test_code_behind_is_enabled_gets_the_option_or_is_not_compiled(repo, body):
    append(repo, MAIN, "#define IS_ENABLED(option) 0\n" + function("f", body))
    change(repo, MAIN)

    def marks(both):
        lines = both.trees.changed.added
        return list(
            compiled_lines(both.builder, both.trees.patched, both.patched, lines)[MAIN].values()
        )

    both = derived(repo, base="base")
    assert (marks(kernels(repo, base="base")), both.wanted_options) == ([False], {"FAST": "y"})
    assert marks(both) == [True]


def test_a_static_function_gets_the_option_of_its_only_caller(repo):
    callers = [
        "static int twice(int n);\n",
        "static " + function("middle", "return twice(n);"),
        function("f", f"return {FAST} && middle(n);"),
    ]
    append(repo, MAIN, "".join(callers) + INLINE)
    change(repo, MAIN)
    assert derived(repo, base="base").wanted_options == {"FAST": "y"}


@pytest.mark.parametrize("code", [INLINE, MACRO])
@pytest.mark.parametrize("called", ["twice", "wrapped"])
def test_code_in_a_public_header_gets_a_user(repo, code, called):
    wrappers = "static inline " + function("inner", "return twice(n);")
    append(repo, HEADER, f"{code}{wrappers}#define wrapped(n) inner(n)\n")
    append(repo, MAIN, "/* twice() and wrapped() are not used here. */\n")
    append(repo, EXTRA, '#include "answer.h"\n' + function("f", f"return {called}(n);"))
    change(repo, HEADER)

    both = derived(repo, base="base")
    assert both.wanted_options == {"EXTRA": "y"}
    assert EXTRA in both.patched.compiled_files


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        (function("g", "return twice(n);"), {}),
        ("int (*pointer)(int) = twice;\n", {}),
        (f"#ifdef CONFIG_NOWHERE\n{function('g', 'return twice(n);')}#endif\n", {"EXTRA": "y"}),
        (function("g", "return operations->twice(n);"), {"EXTRA": "y"}),
    ],
)
def test_only_a_user_that_the_config_has_makes_another_needless(repo, use, expected):
    append(repo, HEADER, INLINE)
    append(repo, MAIN, use)
    append(repo, EXTRA, function("f", "return twice(n);"))
    change(repo, HEADER)
    assert derived(repo, base="base").wanted_options == expected


def test_a_user_that_the_series_changes_is_enough(repo):
    append(repo, HEADER, INLINE)
    append(repo, EXTRA, function("f", "return twice(n);"))
    append(repo, MAIN, f"#ifdef CONFIG_FAST\n{function('g', 'return twice(n);')}#endif\n")
    change(repo, HEADER)
    append(repo, EXTRA, "int more;\n")
    assert derived(repo, base="base").wanted_options == {"EXTRA": "y"}


def test_nothing_is_derived_for_code_without_any_user(repo):
    append(repo, HEADER, INLINE)
    change(repo, HEADER)
    assert derived(repo, base="base").wanted_options == {}
