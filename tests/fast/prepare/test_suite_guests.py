"""What the scripts of a kselftest target bring to its guests."""

import pytest

from kpatch_lab.build.userspace.selftests import SELFTESTS
from kpatch_lab.core.errors import InputError
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.guest.image.recipe import read_recipe
from kpatch_lab.prepare.config.in_tree_config import InTreeChoice, refuse_unknown_targets
from kpatch_lab.prepare.suite_guests import selftest_guest
from tests.support.toy_builds import kernels


@pytest.fixture
def host_is(shim, monkeypatch):
    shim("apt-get", "exit 1")
    return lambda **release: monkeypatch.setattr("platform.freedesktop_os_release", lambda: release)


def trees_with(repo, script):
    files = {"Makefile": "TEST_GEN_PROGS := ip\n", "ip.c": "int ip ;\n", "frogs.sh": script}
    repo.commit("Add a test", {f"{SELFTESTS}/pond/{name}": text for name, text in files.items()})
    return kernels(repo).trees


@pytest.mark.parametrize(
    ("script", "image", "packages"),
    [
        ("#!/bin/sh\n# ip link would do\nskip=1\n", "busybox", ""),
        ("#!/bin/bash -e\ntrue\n", "debian", ""),
        ("#!/usr/bin/env bash\nx=$(jq .a); tc\n", "busybox", "iproute2 jq"),
        ("#!/usr/bin/python3\n", "busybox", "python3 python3-jsonschema python3-yaml"),
    ],
)
def test_they_get_what_they_name(repo, host_is, script, image, packages):
    host_is(ID="ubuntu", VERSION_ID="12")
    trees = trees_with(repo, script)
    guest = selftest_guest(GuestSettings(), trees, "pond")

    assert (guest.image, guest.packages) == (image, tuple(packages.split()))
    assert selftest_guest(GuestSettings(image="host"), trees, "pond") == GuestSettings()


@pytest.mark.parametrize(
    ("release", "chosen", "image", "packages"),
    [
        ({"ID": "debian", "VERSION_ID": "12"}, {}, "debian:trixie", ("jq", "netperf")),
        ({"ID": "debian", "VERSION_ID": "12"}, {"image": "debian"}, "debian", ("jq",)),
        ({"ID": "debian", "VERSION_ID": "13"}, {}, "busybox", ("jq", "netperf")),
        ({"ID": "debian", "VERSION_ID": "13"}, {"image": "debian:sid"}, "debian:sid", ("jq",)),
        ({"ID": "debian"}, {}, "busybox", ("jq",)),
    ],
)
def test_an_old_host_takes_newer_tools(repo, host_is, release, chosen, image, packages):
    host_is(**release)
    guest = selftest_guest(GuestSettings(**chosen), trees_with(repo, "netperf | jq\n"), "pond")

    assert (guest.image, guest.packages) == (image, packages)


@pytest.mark.parametrize("image", ["busybox:trixie", "debian:", "debian:trixie main"])
def test_only_a_debian_root_has_a_release(image):
    assert read_recipe("debian:trixie").debian.release == "trixie"
    with pytest.raises(InputError, match="names no release"):
        read_recipe(image)


def test_a_misspelt_program_is_refused(repo):
    trees = trees_with(repo, "")
    refuse_unknown_targets(trees, InTreeChoice(kselftest=("pond:ip", "pond:frog*")))
    with pytest.raises(InputError, match=r"no program frog.sh. Did you mean frogs.sh"):
        refuse_unknown_targets(trees, InTreeChoice(kselftest=("pond:frog.sh",)))
