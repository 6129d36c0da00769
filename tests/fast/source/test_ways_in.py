"""The callers, operations and devices that lead to a function."""

import pytest

from kpatch_lab.source.c.ways_in import CallGraph, DeviceTable, Operation
from tests.support.toy_builds import kernels


def function(head, *statements):
    return "\n".join([f"{head}(void)", "{", *statements, "}", ""])


FILES = {
    "pond/deep.c": function("static int dive", "return dive();")
    + function("int swim", "x->other = dive();")
    + function("int unrelated", "x->dive(); /* dive() */"),
    "pond/main.c": function("static int pond_ioctl", "return swim();")
    + function("int has_its_own", "return dive();")
    + 'static struct ops ops = { .name = "pond", .ioctl = pond_ioctl };\n'
    + "MODULE_DEVICE_TABLE(pci, pond_ids);\n",
    "pond/not_compiled.c": function("int absent", "return swim();"),
    "misc/frog.c": function("int croak") + "MODULE_DEVICE_TABLE(usb, frog_ids);\n",
    "misc/toad.c": function("int hop"),
}


@pytest.fixture
def graph(repo):
    repo.commit("Add", FILES)
    trees = kernels(repo).trees
    return CallGraph(trees.store, trees.patched, FILES.keys() - {"pond/not_compiled.c"})


def test_the_nearest_caller_comes_first(graph):
    ways = graph.ways_into("pond/deep.c", "dive")

    assert [(own.function.name, own.path, own.line, own.callee) for own in ways.callers] == [
        ("swim", "pond/deep.c", 7, "dive"),
        ("pond_ioctl", "pond/main.c", 3, "swim"),
    ]
    assert ways.operation == Operation("pond/main.c", 9, "ioctl", "pond_ioctl")


@pytest.mark.parametrize(
    ("path", "name", "table"),
    [
        ("pond/deep.c", "dive", DeviceTable("pond/main.c", "pci", "pond_ids")),
        ("misc/frog.c", "croak", DeviceTable("misc/frog.c", "usb", "frog_ids")),
        ("misc/toad.c", "hop", None),
    ],
)
def test_only_its_own_driver_names_its_devices(graph, path, name, table):
    assert graph.ways_into(path, name).devices == table
