"""Deriving the toy kernel's config from a series, and what happens where that does not work."""

from functools import partial

import pytest

from kpatch_lab.core import events
from kpatch_lab.core.policy import Policy
from kpatch_lab.prepare.config.derive import derived_kernels, options_to_compile
from kpatch_lab.prepare.config.fallback import first_that_works
from kpatch_lab.prepare.kernels import BaseDoesNotWork
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.series.model import Patch, Series
from kpatch_lab.validate.compile_only import compile_only
from kpatch_lab.verdict.lines import Coverage, not_compiled_findings, not_executed_findings
from tests.support.toy_builds import append, kernels
from tests.support.toy_configs import EXTRA, derived

pytestmark = pytest.mark.builds


@pytest.mark.parametrize("sandboxed", [False, True])
def test_both_kernels_get_the_option_and_a_second_run_needs_no_make(repo, shim, sandboxed):
    append(repo, EXTRA, "int more;\n")
    both = derived(repo, sandboxed=sandboxed)
    assert both.wanted_options == {"EXTRA": "y"}
    assert EXTRA in both.base.compiled_files & both.patched.compiled_files

    shim("make", "exit 1")
    assert derived(repo, sandboxed=sandboxed).patched == both.patched


def test_code_that_is_compiled_already_needs_no_make(repo, shim):
    append(repo, "kernel/speed.c", "#ifdef CONFIG_BUG\nint on;\n#else\nint off;\n#endif\n")
    plain = kernels(repo)
    assert plain.patched_config
    shim("make", f"touch {repo.path}/ran")
    assert derived_kernels(plain) is plain
    assert not (repo.path / "ran").exists()


def test_the_users_option_stands(repo):
    append(repo, EXTRA, "int more;\n")
    assert derived(repo, "CONFIG_EXTRA=n").wanted_options == {}


def test_an_option_that_the_series_adds_brings_its_dependency_to_the_base(repo):
    append(repo, "Kconfig", '\nconfig NEW\n\tbool "new"\n\tdepends on FAST\n')
    repo.commit("Add a driver", {"drivers/new.c": "int new;\n"})
    append(repo, "Kbuild", "obj-$(CONFIG_NEW) += drivers/new.o\n")
    both = derived(repo)

    assert (both.base_config["FAST"], both.base_config.get("NEW")) == ("y", None)
    assert "drivers/new.c" in both.patched.compiled_files


def test_an_ifdef_over_added_or_removed_lines(repo):
    append(repo, "kernel/speed.c", "#ifdef CONFIG_EXTRA\nint gone;\n#endif\n")
    repo.edit("kernel/speed.c", "int gone;\n", "")
    append(repo, "kernel/main.c", "#ifndef CONFIG_TURBO\nint stub;\n#else\nint real;\n#endif\n")
    assert derived(repo, base="HEAD~").wanted_options == {"FAST": "y", "TURBO": "y", "EXTRA": "y"}


def test_an_option_is_turned_off_only_if_nothing_else_is_compiled(repo):
    append(repo, "Kconfig", '\nconfig USUAL\n\tbool "usual"\n\tdefault y\n')
    repo.edit("scripts/conf.awk", 'mode != "allnoconfig" && ', "")
    repo.commit("Keep defaults")
    repo.git("tag", "base")
    append(repo, "kernel/speed.c", "#ifndef CONFIG_USUAL\nint rare;\n#endif\n")
    assert derived(repo, base="base").wanted_options == {"USUAL": "n"}
    append(repo, "kernel/speed.c", "int always;\n")
    assert derived(repo, base="base").wanted_options == {}


def test_included_files_follow_their_users(repo):
    repo.commit("Add parts", {"drivers/own.h": "", "drivers/part.c": "", "drivers/lone.c": ""})
    append(repo, EXTRA, '#include "own.h"\n#ifdef CONFIG_FAST\n#include "part.c"\n#endif\n')
    repo.commit("Nest", {"drivers/own.h": '#include "inner.h"\n', "drivers/inner.h": ""})
    both = kernels(repo)

    def options(path):
        return options_to_compile(both.builder, both.trees.patched, both.patched_config, {path: ()})

    assert options("drivers/own.h") == options("drivers/inner.h") == {"EXTRA": "y"}
    assert options("drivers/part.c") == {"EXTRA": "y", "FAST": "y"}
    assert options("drivers/lone.c") == options("drivers/absent.c") == {}


def attempted(repo, test, **options):
    """The kernels that are taken, and the notes."""
    plain, heard = kernels(repo, base="base", **options), []
    with events.subscribed(heard.append):
        taken = first_that_works(plain, partial(derived_kernels, plain), test)
    return taken, [event.text for event in heard if isinstance(event, events.Note)]


def test_a_base_that_does_not_link_gets_what_defines_the_symbol(repo, shim):
    append(repo, "Kconfig", '\nconfig HELPER\n\tbool "helper"\n')
    append(repo, "Kbuild", "obj-$(CONFIG_HELPER) += drivers/helper.o\n")
    repo.commit("Define it", {"drivers/helper.c": "int help(void)\n{\n\treturn 1;\n}\n"})
    append(repo, EXTRA, "int help(void);\nint (*use)(void) = help;\n")
    repo.git("tag", "base")
    append(repo, EXTRA, "int more;\n")

    taken, notes = attempted(repo, lambda both: both.base)
    assert ({EXTRA, "drivers/helper.c"} <= taken.base.compiled_files, taken.given_up) == (
        True,
        None,
    )
    assert any("nothing defines help" in note for note in notes)

    shim("make", "exit 1")
    assert attempted(repo, lambda both: both.base)[0].base == taken.base


def does_not_boot(both):
    raise BaseDoesNotWork("The base kernel does not boot.")


def compiled_alone(repo, each, **options):
    """Each finding's kind and patch, the build's own findings, and the notes."""
    plain, notes = attempted(repo, does_not_boot, **options)
    assert (plain.wanted_options, plain.given_up.wanted_options) == ({}, {"EXTRA": "y"})
    *errors, coverage = compile_only(plain.given_up, Coverage(), each, Policy())
    changed = plain.trees.changed
    found = errors + not_compiled_findings(changed, coverage)
    found += not_executed_findings(changed, coverage)
    return [(finding.kind, finding.patch) for finding in found], errors, notes


@pytest.mark.parametrize("sandboxed", [False, True])
def test_where_the_base_does_not_boot_the_objects_are_still_compiled(repo, sandboxed):
    repo.git("tag", "base")
    append(repo, EXTRA, "int more;\n")
    append(repo, EXTRA, "#if __SIZEOF_INT__ == 3\nint never;\n#endif\n")
    found, _, notes = compiled_alone(repo, False, sandboxed=sandboxed)

    assert found == [("not-compiled", 2), ("not-executed", 1)]
    assert any("never runs. The base kernel does not boot" in note for note in notes)


def test_an_error_in_such_an_object_is_charged_to_its_patch(repo):
    repo.git("tag", "base")
    append(repo, EXTRA, "int more;\n")
    append(repo, EXTRA, "int broken = missing;\n")
    append(repo, EXTRA, "int innocent;\n")
    found, errors, _ = compiled_alone(repo, False)
    assert (found[0], errors[0].file) == (("build", 2), EXTRA)
    assert len(errors) == 1

    repo.edit(EXTRA, "= missing", "= 1")
    repo.commit("Mend it")
    assert compiled_alone(repo, False)[1] == []
    assert compiled_alone(repo, True)[0][0] == ("build", 2)


def test_an_error_that_the_base_has_is_not_charged_and_nothing_counts_as_compiled(repo):
    append(repo, EXTRA, "int broken = missing;\n")
    repo.git("tag", "base")
    repo.edit(EXTRA, "int extra(", "int more;\nint extra(")
    repo.commit("Shift it")
    assert compiled_alone(repo, True)[0] == [("not-compiled", 1)]


def touching(*paths, **fields):
    diff = "".join(f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-old\n+new\n" for path in paths)
    return Series("toy", (Patch(1, "Change", "", diff.encode(), "here"),), **fields)


@pytest.mark.parametrize(
    ("series", "options", "expected"),
    [
        (touching("mm/x.c", "tools/arch/s390/x.h", "arch/mips/x.c"), Plan(), "x86_64"),
        (touching("arch/powerpc/x.c", "arch/riscv/x.c"), Plan(), "ppc64le riscv64"),
        (touching("mm/x.c", "arch/s390/x.c"), Plan(), "s390x"),
        (touching("arch/arm64/x.c", "arch/x86/x.c"), Plan(), "x86_64 arm64"),
        (touching("arch/s390/x.c", arch=("arm64",)), Plan(), "arm64"),
        (touching("arch/s390/x.c"), Plan(arch=("x86_64",)), "x86_64"),
    ],
)
def test_the_architecture_follows_from_the_paths(series, options, expected):
    assert [arch.name for arch in options.architectures(series)] == expected.split()


def test_a_manifest_that_sets_the_config_is_left_alone():
    assert Plan().derives(touching())
    assert not Plan(no_derive=True).derives(touching())
    assert not Plan().derives(touching(requires=(touching(config=("CONFIG_A=y",)),)))
