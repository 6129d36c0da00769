"""The parts of --shrink and --shrink-config that need no kernel."""

import random

import pytest

from kpatch_lab.repro.shrink.pieces import c_statements, commands
from kpatch_lab.repro.shrink.reducing import Answers, reduced
from kpatch_lab.repro.small_config import hinted_options
from tests.support.command import lab
from tests.support.inputs import write

SOURCE = """// It stays.
#include <x.h>

static int f(void)
{
  // With its comment.
  g("};",
    /*size=*/1);
#ifdef X
  for (i = 0;
       i < 2; i++) {
    h();
  }
#endif
  if (a) {
    b();
  } else {
    c();
  }
}
"""


@pytest.mark.parametrize("at_once", [1, 3])
def test_exactly_what_is_needed_stays(at_once):
    draw = random.Random(0)
    for size in (1, 2, 7, 3000):
        needed, asked = set(draw.sample(range(size), draw.randint(0, min(size, 4)))), []

        def crashes(tries, needed=needed, asked=asked):
            asked += tries
            return [needed <= set(items) for items in tries]

        assert reduced(range(size), crashes, at_once) == sorted(needed)
        assert len(asked) < 120 * at_once


def test_answers_outlast_an_interruption_but_not_the_search():
    Answers("key").add({"a": True})
    assert Answers("key").known == {"a": True}
    Answers("key").forget()
    assert Answers("key").known == {}


def spans(levels):
    return [[(piece.start + 1, piece.stop) for piece in level] for level in levels]


def test_c_goes_by_whole_statements():
    assert spans(c_statements(SOURCE.splitlines(True))) == [
        [(6, 8), (10, 13), (15, 19)],
        [(12, 12), (16, 16), (18, 18)],
        [(4, 20)],
    ]


def test_a_script_goes_by_commands():
    assert spans(commands(["#!/bin/sh\n", "a \\\n", " b\n", "\n", "c"])) == [[(2, 3), (5, 5)]]


@pytest.mark.parametrize(
    ("text", "option"),
    [
        ('memcpy((void*)0x20000000, "btrfs\\000", 6);', "BTRFS_FS"),
        ('open("/dev/net/tun", O_RDWR);', "TUN"),
        ("syz_mount_image$hfs(&(0x7f0000000000), 0x0)", "HFS_FS"),
        ("syz_mount_image$hfs(&(0x7f0000000000), 0x0)", "BLK_DEV_LOOP"),
        ("socket(AF_TIPC, 1, 0);", "TIPC"),
        ("mount -t xfs /dev/loop0 /mnt", "XFS_FS"),
        ('"cake\\000"', "NET_SCH_CAKE"),
    ],
)
def test_a_reproducer_points_to_options(text, option):
    assert option in hinted_options(text, "")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("--shrink", "repro.c"), "nothing is overwritten"),
        (("--new", "."), "nothing is overwritten"),
        (("--shrink", "short"), "ends in .c"),
        (("--shrink", "x.c", "--shrink-config", "x.c"), "a name of their own"),
        (("--shrink-config", "nowhere/x"), "nowhere"),
        (("--shrink-config", "x", "--fix", "repro.c"), "--fix"),
        (("--new", "x", "--fixes", "abcdef012345"), "is unknown"),
        (("--fixes", "abcdef012345"), "goes with --new"),
    ],
)
def test_what_cannot_be_written_is_refused_before_any_build(words, cause):
    write("repro.c", "int main(void) { return 0; }\n")
    done = lab("repro", "repro.c", *words)

    assert (done.exit_code, cause in done.stderr) == (2, True), done.stderr
