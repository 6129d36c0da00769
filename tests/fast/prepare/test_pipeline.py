"""Every command gets its kernels in the same way. The toy kernel builds, and then does not boot."""

import json

import pytest

from kpatch_lab.build.userspace.selftests import SELFTESTS
from kpatch_lab.core.cache import Cache
from tests.support.command import lab
from tests.support.inputs import write
from tests.support.toy_builds import append
from tests.support.toy_configs import EXTRA

pytestmark = [pytest.mark.builds, pytest.mark.usefixtures("toy_guest")]


def on(repo):
    return "--tree", str(repo.path), "--base", "base", "--profile", "plain"


@pytest.mark.parametrize(
    "command",
    [("exec", "--", "true"), ("shell",), ("inspect", "-e", "1"), ("bisect", "--repro", "r.sh")],
    ids=lambda command: command[0],
)
def test_a_command_builds_the_config_that_the_in_tree_tests_need(repo, command):
    target = f"{SELFTESTS}/toy"
    repo.commit("Add a test", {f"{target}/Makefile": "", f"{target}/config": "CONFIG_EXTRA=y\n"})
    repo.git("tag", "base")
    append(repo, "kernel/speed.c", "int more;\n")
    repo.patch_files(since="base")
    write("out/series.toml", 'kselftest = ["toy"]\n')
    write("r.sh", "true\n")

    lab(command[0], "out", *on(repo), *command[1:])
    configs = [path.read_text() for path in Cache.open().root.glob("kernels/*/config")]
    assert configs
    assert all("CONFIG_EXTRA=y" in config for config in configs)


def test_a_fix_is_tested_on_the_plain_config_if_the_derived_one_does_not_work(repo):
    append(repo, EXTRA, "int broken = missing;\n")
    repo.git("tag", "base")
    append(repo, EXTRA, "int more;\n")
    (fix,) = repo.patch_files(since="base")

    done = lab("repro", str(write("r.sh", "true\n")), "--fix", fix, *on(repo), "--json")
    result = json.loads(done.stdout)
    assert any("The derived config does not work" in note for note in result["notes"])
    assert [kernel["side"] for kernel in result["kernels"]] == ["base"]
    assert "does not build" not in result["cause"]
