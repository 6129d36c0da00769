"""Options that the solver finds on a real tree. Its kconfig runs, and nothing is compiled."""

import pytest

from kpatch_lab.prepare.config.derive import derived_kernels
from kpatch_lab.prepare.config.in_tree_config import (
    InTreeChoice,
    wished_options,
    with_in_tree_config,
)
from kpatch_lab.prepare.kernels import Kernels
from kpatch_lab.prepare.pipeline import prepare_kernels
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.series.model import Series
from kpatch_lab.series.reader import read_series
from tests.support.lab import series_of_edits


def plain_kernels(series, *config):
    return prepare_kernels(
        series, Plan(base="6.12", defconfig="small", no_derive=True, config=config)
    )


def test_the_net_selftests_get_all_their_options():
    plain = plain_kernels(Series("none"))
    host, trees = plain.host, plain.trees
    both = Kernels(with_in_tree_config(host, trees, InTreeChoice(kselftest=("net",))), trees)
    wished = wished_options(trees.store, trees.base, "net", host.arch)

    assert len(wished) > 100
    assert [name for name in wished if both.patched_config.get(name, "n") == "n"] == []


def test_an_option_gets_its_dependencies():
    config = plain_kernels(Series("none"), "CONFIG_NET_SCH_NETEM=y").patched_config
    assert config["NET_SCH_NETEM"] == config["NET_SCHED"] == "y"


@pytest.mark.parametrize(
    ("path", "old", "new", "option"),
    [
        ("mm/oom_kill.c", "if (!oc->zonelist)", "if (oc->zonelist == NULL)", "NUMA"),
        ("include/net/tcp.h", "tp->snd_cwnd = val;", "WRITE_ONCE(tp->snd_cwnd, val);", "INET"),
    ],
)
def test_code_that_the_compiler_would_drop_gets_its_option(tmp_path, path, old, new, option):
    plain = plain_kernels(read_series([str(series_of_edits(tmp_path, [(path, old, new)]))]))
    both = derived_kernels(plain)

    assert (plain.base_config.get(option, "n"), both.base_config.get(option)) == ("n", "y")


def test_a_test_that_would_run_in_every_boot_becomes_a_module(tmp_path):
    edit = ("lib/test_xarray.c", "static unsigned int tests_run;", "static unsigned tests_run;")
    series = read_series([str(series_of_edits(tmp_path, [edit]))])
    both = derived_kernels(plain_kernels(series, "CONFIG_MODULES=y"))

    assert both.base_config["TEST_XARRAY"] == "m"
