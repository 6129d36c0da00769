"""A new declaration in a header compiles only the objects that come out differently."""

import random
from dataclasses import replace

import pytest

from kpatch_lab.core.errors import SeriesError
from kpatch_lab.prepare.kernels import Kernels
from tests.support.objects import meaning_of
from tests.support.toy_builds import compiled, kernels

pytestmark = pytest.mark.builds

OPTIONS = ("CONFIG_CC_IS_GCC=y", "CONFIG_DEBUG_INFO=y")
ITEMS = [
    "struct pond { int depth; };",
    "int fill(struct pond *pond);",
    "static inline int early(void) { return 1; }",
    "extern int frogs;",
    "struct lake { long depth; };",
    "static inline int late(int times) { return times * 7; }",
]
USES = {
    "none": "0",
    "nothing": "0",
    "pond": "sizeof(struct pond)",
    "early": "early()",
    "frogs": "!&frogs",
    "lake": "((struct lake *)at)->depth",
    "late": "late(at)",
    "drain": "0; int drain = 1",
    "level": "0",
}


def header(items):
    return "\n".join(["#ifndef POND_H", "#define POND_H", *items, "#endif", ""])


@pytest.fixture
def pond(repo, monkeypatch):
    """Each object uses another part of the header."""
    monkeypatch.setenv("CCACHE_DISABLE", "1")
    files = {
        f"kernel/{name}.c": f'#include "pond.h"\nint use_{name}(long at) {{ return {use}; }}\n'
        for name, use in USES.items()
    }
    files["kernel/frogs.c"] += "int frogs;\n"
    files["kernel/level.c"] = "#define level *\n" + files["kernel/level.c"]
    files["Kbuild"] = (repo.path / "Kbuild").read_text()
    files["Kbuild"] += "".join(f"obj-y += kernel/{name}.o\n" for name in USES)
    files["Kconfig"] = (repo.path / "Kconfig").read_text()
    files["Kconfig"] += "".join(f'\nconfig {own[7:-2]}\n\tbool "it"\n' for own in OPTIONS)
    repo.commit("Dig a pond", files | {"include/pond.h": header(ITEMS)})
    repo.git("tag", "pond")
    return repo


def declaring(repo, text, place, sandboxed=False):
    repo.git("reset", "-q", "--hard", "pond")
    repo.commit("Declare", {"include/pond.h": header([*ITEMS[:place], text, *ITEMS[place:]])})
    both = kernels(repo, *OPTIONS, base="pond", sandboxed=sandboxed)
    config = both.base_config
    with both.builder.workspace(both.trees.base) as workspace:
        both.builder.compile(workspace, both.trees.base, config, "the base")
    return both


def names(kernel):
    return {name.removeprefix("kernel/").removesuffix(".o") for name in compiled(kernel)}


@pytest.mark.parametrize("sandboxed", [False, True])
@pytest.mark.parametrize(
    ("text", "place", "reached"),
    [
        ("void hop(void);", 6, {"none"}),  # one has to show its errors
        ("void hop(void);", 5, {"late"}),
        ("void hop(void);", 3, {"frogs", "lake", "late"}),
        ("void drain(int level);", 6, {"drain", "level"}),
    ],
)
def test_only_the_users_of_a_name_or_a_moved_line(pond, text, place, reached, sandboxed):
    assert names(declaring(pond, text, place, sandboxed).patched) == reached


def test_an_error_is_still_found(pond):
    with pytest.raises(SeriesError, match=r"pond\.h:9"):
        _ = declaring(pond, "void hop(int twice, int twice);", 6).patched


def test_without_shortcuts_all_are_compiled(pond):
    quick = declaring(pond, "void hop(void);", 6)
    assert names(quick.patched) == {"none"}
    plain = Kernels(replace(quick.host, takes_shortcuts=False), quick.trees)

    assert names(plain.base) > set(USES)
    assert names(plain.patched) == set(USES)


@pytest.mark.parametrize("seed", range(3))
def test_each_object_is_that_of_a_clean_build(pond, seed):
    dice = random.Random(seed)
    text = dice.choice(["void hop(struct pond *pond);", "extern long toads;", "/*\n */"])
    both = declaring(pond, text, dice.randint(1, len(ITEMS)))
    builder, source, objects = both.builder, both.trees.patched, []
    assert names(both.patched) < set(USES)

    with builder.workspace(source) as workspace:
        for _ in ("as they are", "clean"):
            builder.compile(workspace, source, both.patched_config, "it")
            objects.append({own.name: meaning_of(own) for own in workspace.objects.rglob("*.o")})
            workspace.forget_objects()
    assert objects[0] == objects[1]
