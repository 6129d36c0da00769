"""Which tests of xfstests, blktests and LTP are chosen, and how their results are read."""

import shutil
from pathlib import Path

import pytest

from kpatch_lab.core.arch import load_arch
from kpatch_lab.core.errors import InputError
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.prepare.config.in_tree_config import choose_in_tree
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.series.model import Series
from tests.support import outside_suites


def opened(name, *selectors):
    directory = Path(name) if Path(name).exists() else getattr(outside_suites, name)(name)
    plan = Plan(**{name: selectors, f"{name}_dir": directory})
    return choose_in_tree(Series("s"), plan).outside[0]


@pytest.mark.parametrize(
    ("name", "selectors", "chosen"),
    [
        ("xfstests", ["quick", "generic/001"], "ext4:generic/001 ext4:generic/002"),
        ("xfstests", ["XFS:quick"], "xfs:generic/001 xfs:generic/002 xfs:xfs/001"),
        ("xfstests", ["xfs/001", "btrfs:generic/clone"], "xfs:xfs/001 btrfs:generic/003"),
        ("xfstests", ["tests/generic/00[23]"], "ext4:generic/002 ext4:generic/003"),
        ("blktests", ["loop/"], "loop/001 loop/002 loop/003"),
        ("blktests", ["tests/loop/002"], "loop/002"),
        ("ltp", ["small"], "small/disk01 small/ttl01 small/conf01 small/absent01"),
        ("ltp", ["disk01", "small/ttl*", "conf*"], "other/disk01 small/ttl01 small/conf01"),
    ],
)
def test_groups_names_and_globs(name, selectors, chosen):
    assert [test.name for test in opened(name, *selectors).tests] == chosen.split()


@pytest.mark.parametrize(
    ("name", "selector", "said"),
    [
        ("xfstests", "qiuck", "no group or test.*Did you mean quick"),
        ("xfstests", "ext5:quick", "Unknown file system"),
        ("xfstests", "generic/2", "Did you mean generic/002"),
        ("xfstests", "ext4:xfs/001", "the tests in xfs/ do not run on ext4"),
        ("blktests", "loop/004", "no group or test"),
        ("ltp", "absent01", "No test of --ltp absent01 is built"),
    ],
)
def test_what_selects_nothing_is_refused(name, selector, said):
    with pytest.raises(InputError, match=said):
        opened(name, selector)


def test_a_checkout_has_to_be_named_and_built(monkeypatch):
    series = Series("s", xfstests=("quick",))
    with pytest.raises(InputError, match="--xfstests-dir or KPATCH_LAB_XFSTESTS_DIR"):
        choose_in_tree(series, Plan())
    (outside_suites.xfstests("x") / "tests/generic/group.list").unlink()
    monkeypatch.setenv("KPATCH_LAB_XFSTESTS_DIR", "x")
    with pytest.raises(InputError, match="Run `make` there"):
        choose_in_tree(series, Plan())


def test_a_suite_for_another_architecture_is_refused():
    (sources := outside_suites.xfstests("xfstests") / "src").mkdir()
    shutil.copy("/bin/sh", sources)
    suite = opened("xfstests", "quick")

    suite.refuse_other_architecture(
        next(a for a in map(load_arch, ("x86_64", "arm64")) if a.is_native)
    )
    with pytest.raises(InputError, match=r"built for \w+, but the guest is s390x"):
        suite.refuse_other_architecture(load_arch("s390x"))


def test_the_users_disk_shapes_the_suites():
    guest = opened("xfstests", "xfs:quick").guest_for("xfs", GuestSettings(disks="nvme"))

    assert [(disk.bus, disk.format) for disk in guest.disks] == [("nvme", "xfs"), ("nvme", None)]


RAN = "Ran: generic/001\n"
ALL = "Passed all 1 tests\n"


@pytest.mark.parametrize(
    ("name", "output", "code", "status", "message"),
    [
        ("xfstests", RAN + ALL, 0, "passed", ""),
        ("xfstests", f"x [not run] dax\n{RAN}Not run: generic/001\n{ALL}", 0, "skipped", "dax"),
        ("xfstests", "    --- a 1\n    +b\nFailures: generic/001\n", 1, "failed", "it fails: +b"),
        ("xfstests", "Passed all 0 tests\n", 0, "failed", "it gave no result: Passed all 0 tests"),
        ("xfstests", RAN + ALL, -9, "failed", "it gave no result"),
        ("blktests", "kpatch-lab: vda: pass\nkpatch-lab: nodev: not run\n", 0, "passed", ""),
        ("blktests", "kpatch-lab: a: pass\nkpatch-lab: b: fail\n", 0, "failed", "it fails on b"),
        ("blktests", "loop/*** [not run]\n    no loop\n", 0, "skipped", "no loop"),
        ("blktests", "", 0, "failed", "it gave no result"),
        ("ltp", "a.c:1: TPASS: fine\na.c:2: TCONF: no swap\n", 0, "passed", ""),
        ("ltp", "a.c:2: TCONF: no swap\n", 32, "skipped", "no swap"),
        ("ltp", "a.c:7: TFAIL: EIO\n", 0, "failed", "exit status 0: a.c: TFAIL: EIO"),
        ("ltp", "", 127, "failed", "exit status 127"),
    ],
)  # fmt: skip
def test_results(name, output, code, status, message):
    suite = opened(name, {"xfstests": "generic/001", "blktests": "loop", "ltp": "disk01"}[name])
    observed = suite.judge("id", suite.tests[0], output, code)

    assert (observed.status, observed.message[: len(message) or None]) == (status, message)
