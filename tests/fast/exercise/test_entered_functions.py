"""What exercises entered on a base decides their order for the next series."""

import pytest

from kpatch_lab.core.cache import Cache
from kpatch_lab.exercise.catalogue import make_exercise, read_catalogue
from kpatch_lab.exercise.entered import EnteredFunctions
from kpatch_lab.source.c.changed_code import ChangedCode

CODE = {ChangedCode(f"{name}.c", None, name, range(1), ()): {name} for name in "abc"}
LOOP, IP, BPF, NETFILTER = (
    make_exercise(read_catalogue(), name) for name in ("loop", "ip", "bpf", "netfilter")
)


def ordered(known, tree="base"):
    for exercise, names in known.items():
        EnteredFunctions(Cache.open(), "base", "x86_64").record(exercise, names)
    entered = EnteredFunctions(Cache.open(), tree, "x86_64")
    return entered.fewest_first([LOOP, IP], [NETFILTER, BPF, IP, LOOP], CODE)


@pytest.mark.parametrize(
    ("known", "order"),
    [
        ({}, [LOOP, IP]),
        ({BPF: "a"}, [LOOP, BPF, IP]),
        ({LOOP: "x", BPF: "a"}, [BPF, LOOP, IP]),
        ({LOOP: "a", BPF: "abc", NETFILTER: "ab"}, [BPF, LOOP, IP]),
        ({LOOP: "x", IP: "c", BPF: "ab", NETFILTER: "c"}, [BPF, IP, LOOP]),
    ],
)
def test_the_fewest_that_enter_the_change_come_first(known, order):
    assert ordered(known) == order


def test_one_that_moves_up_is_for_the_files_that_it_enters():
    assert ordered({BPF: "ab"})[1].chosen_for == {"a.c", "b.c"}


def test_nothing_is_known_of_another_base():
    assert ordered({BPF: "abc"}, tree="other") == [LOOP, IP]
