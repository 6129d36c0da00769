"""Options that the user or a selftest asks for get what they depend on; detectors give way."""

import pytest

from kpatch_lab.build.config.request import config_request
from kpatch_lab.build.userspace.selftests import SELFTESTS
from kpatch_lab.core import events
from kpatch_lab.core.errors import InputError
from kpatch_lab.prepare.config.derive import derived_kernels
from kpatch_lab.prepare.config.fallback import announce
from kpatch_lab.prepare.config.in_tree_config import InTreeChoice, with_in_tree_config
from kpatch_lab.prepare.kernels import Kernels
from tests.support.toy_builds import ARCH, append, kernels, toy_host

pytestmark = pytest.mark.builds

KCONFIG = """
config DEEP
	tristate "deep"
	depends on TURBO
config SIZE
	int "size"
	depends on FAST
config KASAN
	bool "kasan"
config KCSAN
	bool "kcsan"
	depends on !KASAN
config LOCKDEP
	bool
config PROVE_LOCKING
	bool "lockdep"
	select LOCKDEP
config ELSEWHERE
	bool "elsewhere"
	depends on OTHER_ARCH
"""
DETECTORS = {"KASAN", "PROVE_LOCKING"}


@pytest.fixture
def tree(repo):
    append(repo, "Kconfig", KCONFIG)
    append(repo, "Kbuild", "obj-$(CONFIG_KCSAN) += kernel/kcsan.o\n")
    repo.commit("Add files", {"kernel/kcsan.c": "", f"{SELFTESTS}/toy/Makefile": ""})
    repo.git("tag", "base")
    return repo


@pytest.fixture
def notes():
    heard = []
    with events.subscribed(heard.append):
        yield lambda: "\n".join(event.text for event in heard if isinstance(event, events.Note))


def asking(repo, *options, **in_tree):
    detectors = "".join(f"CONFIG_{name}=y\n" for name in sorted(DETECTORS))
    request = config_request(ARCH, [f"CONFIG_{option}" for option in options], None, detectors)
    host, trees = toy_host(request), kernels(repo, base="base").trees
    return Kernels(with_in_tree_config(host, trees, InTreeChoice(**in_tree)), trees)


def enabled(config):
    return {name for name, value in config.items() if value != "n"}


@pytest.mark.parametrize(
    ("option", "needed"),
    [("TURBO=y", ["FAST"]), ("DEEP=m", ["FAST", "TURBO"]), ("SIZE=64", ["FAST"])],
)
def test_an_option_gets_its_dependencies_and_a_note_names_them(tree, notes, option, needed):
    name, _, value = option.partition("=")
    usual, config = asking(tree).patched_config, asking(tree, option).patched_config

    assert (config[name], enabled(config) - enabled(usual)) == (value, {name, *needed})
    said = ", ".join(f"CONFIG_{dependency}=y" for dependency in needed)
    assert f"For CONFIG_{option}, the config also gets {said}." in notes()


def test_the_base_gets_the_dependencies_of_an_option_that_the_series_adds(tree):
    added = (
        'config MENU\n\tbool "m"\n\tdepends on FAST\nconfig NEW\n\tbool "n"\n\tdepends on MENU\n'
    )
    append(tree, "Kconfig", added)
    both = asking(tree, "NEW=y")
    assert (both.base_config["FAST"], both.patched_config["NEW"]) == ("y", "y")


def test_derived_options_go_on_top_of_them(tree):
    append(tree, "Kconfig", 'config NEW\n\tbool "n"\n\tdepends on FAST\n')
    append(tree, "drivers/extra-dev.c", "int more;\n")
    plain = asking(tree, "NEW=y")
    assert {"NEW", "EXTRA"} <= enabled(derived_kernels(plain).patched_config)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["DEEP=y", "FAST=n"], "CONFIG_DEEP=y did not survive.* depends on TURBO"),
        (["ELSEWHERE=y"], "depends on OTHER_ARCH"),
        (["KCSAN=y", "KASAN=y"], "depends on !KASAN"),
    ],
)
def test_what_cannot_be_met_is_explained(tree, options, cause):
    with pytest.raises(InputError, match=cause):
        _ = asking(tree, *options).patched_config


@pytest.mark.parametrize(
    ("option", "lost"),
    [("KASAN=n", "KASAN"), ("KCSAN=y", "KASAN"), ("LOCKDEP=n", "PROVE_LOCKING")],
)
def test_the_users_option_wins_over_just_the_detector_in_its_way(tree, option, lost):
    name, _, value = option.partition("=")
    config = asking(tree, option).patched_config
    assert (config[name], DETECTORS - enabled(config)) == (value, {lost})


def test_a_detector_gives_way_to_a_changed_file(tree, notes):
    append(tree, "kernel/kcsan.c", "#ifdef CONFIG_FAST\nint watch;\n#endif\n")
    append(tree, "kernel/speed.c", "int always;\n")
    plain = asking(tree)
    both = derived_kernels(plain)
    announce(both, {})

    assert {"KCSAN", "FAST", "PROVE_LOCKING"} <= enabled(both.patched_config)
    assert "do without the detectors CONFIG_KASAN," in notes()


def test_a_detector_gives_way_to_some_lines_only_if_no_others_are_compiled(tree):
    def detectors():
        plain = asking(tree)
        return DETECTORS & enabled(derived_kernels(plain).patched_config)

    append(tree, "kernel/speed.c", "#ifndef CONFIG_KASAN\nint stub;\n#endif\n")
    assert detectors() == {"PROVE_LOCKING"}
    append(tree, "kernel/speed.c", "int always;\n")
    assert detectors() == DETECTORS


def test_a_selftests_options_get_their_dependencies(tree):
    append(tree, "Kconfig", 'config NEW\n\tbool "new"\n')
    wanted_options = ("DEEP=m", "NEW=y", "BUNDLE=m", "ELSEWHERE=y", "UNKNOWN=y", "KCSAN=y")
    text = "".join(f"CONFIG_{wish}\n" for wish in wanted_options)
    tree.commit("Ask", {f"{SELFTESTS}/toy/config": text})
    both = asking(tree, kselftest=("toy",))

    assert both.base_config["DEEP"] == both.patched_config["DEEP"] == "m"
    assert {"NEW", "BUNDLE", *DETECTORS} <= enabled(both.patched_config)
    assert asking(tree, "FAST=n", kselftest=("toy",)).patched_config.get("DEEP", "n") == "n"


def test_a_selftests_option_is_not_lost_to_one_that_comes_along_by_default(tree):
    """As NET_VRF, which needs more once IPV6 is on."""
    added = (
        'config SIX\n\tbool "six"\n\tdepends on FAST\n\tdefault y\n'
        'config TABLES\n\tbool "tables"\n\tdepends on SIX\n'
        'config VRF\n\tbool "vrf"\n\tdepends on TURBO\n\tdepends on TABLES || !SIX\n'
    )
    append(tree, "Kconfig", added)
    text = "CONFIG_VRF=y\nCONFIG_SIX=y\nCONFIG_TABLES=y\n"
    tree.commit("Ask", {f"{SELFTESTS}/toy/config": text})
    assert {"VRF", "SIX", "TABLES"} <= enabled(asking(tree, kselftest=("toy",)).patched_config)


def test_a_suite_under_an_ifdef_gets_the_option_with_its_dependencies(tree):
    suite = 'struct kunit_suite suite = {\n\t.name = "speed",\n};\n'
    append(tree, "kernel/speed.c", f"#if IS_ENABLED(CONFIG_DEEP)\n{suite}#endif\n")
    assert asking(tree, kunit=("speed",)).patched_config.get("DEEP") == "y"
