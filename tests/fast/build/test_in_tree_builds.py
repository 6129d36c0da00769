"""Choosing in-tree tests, and building them from the toy tree."""

import io
import shutil
import subprocess
import tarfile

import pytest

from kpatch_lab.build.config.profiles import load_profile
from kpatch_lab.build.kunit_suites import defined_suites_after
from kpatch_lab.build.toolchain import find_toolchain
from kpatch_lab.build.userspace.libraries import find_libraries
from kpatch_lab.build.userspace.selftests import SELFTESTS, build_selftests
from kpatch_lab.core.arch import load_arch
from kpatch_lab.core.errors import InputError
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.prepare.config.in_tree_config import InTreeChoice, choose_in_tree, wished_options
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.series.model import Series
from kpatch_lab.series.reader import read_series
from tests.support.inputs import FORMATS, mail, write
from tests.support.toy_builds import ARCH, kernels

MATH = "#include <math.h>\nint main(int n, char **v) { return cbrt(n) > 9; }\n"
TARGET = {
    "Makefile": "all:\n\t$(MAKE) -C $(TARGETS)\n",
    "toy/Makefile": (
        "TEST_INCLUDES := ../common.sh ../../../../usr/include/toy.h /etc/passwd\n"
        "all: good bad\n%: %.c\n\tgcc -I../../../../usr/include $< -o $@ -lm\n"
        "emit_tests:\n\tprintf '$(COLLECTION):%s\\n' good bad run.sh ../common.sh\n"
    ),
    "toy/good.c": "#include <toy.h>\n" + MATH,
    "toy/bad.c": "no C\n",
    "toy/run.sh": "#! /usr/bin/env bash\n",
    "toy/settings": "timeout=300\n",
    "toy/config": 'CONFIG_A=y\nCONFIG_B=m\nCONFIG_C=n\nCONFIG_INITRAMFS_SOURCE="/home"\n',
    "common.sh": "true\n",
}


def test_the_manifest_s_keys_and_the_options_that_replace_them():
    write("s/series.toml", (FORMATS / "series-1-in-tree.toml").read_text())
    write("s/0001-x.patch", mail("Fix"))
    series = read_series(["s"])

    globs = ("list*", "example.example_simple_test")
    assert choose_in_tree(series, Plan()) == InTreeChoice(globs, ("membarrier",))
    assert choose_in_tree(series, Plan(kselftest=(f"{SELFTESTS}/mm/", "mm"))) == InTreeChoice(
        globs, ("mm",)
    )
    assert Plan().chosen_profile(series) == "debug"
    assert Plan(profile="default").chosen_profile(series) == "default"


@pytest.mark.parametrize(
    ("kunit", "kselftest"),
    [([""], []), (["a b"], []), (["a."], []), ([], [""]), ([], ["../mm"]), ([], ["mm net"])],
)
def test_what_is_no_glob_or_target_is_refused(kunit, kselftest):
    with pytest.raises(InputError, match="is no"):
        choose_in_tree(Series("s"), Plan(kunit=kunit, kselftest=kselftest))


def test_profiles():
    roomy = load_profile("debug").fitted(GuestSettings(memory=300))
    assert (roomy.memory, roomy.timeout) == (1200, 120)
    assert load_profile("default").fitted(GuestSettings()) == GuestSettings()
    with pytest.raises(InputError, match="Did you mean debug"):
        load_profile("debgu")


def test_suites_are_found_in_the_patched_tree_too(repo):
    def suite(name):
        return f'static struct kunit_suite it = {{\n\t.init = f,\n\t.name = "{name}",\n}};\n'

    other = 'void f(struct kunit_suite *s);\nstruct driver d = { .name = "driver" };\n'
    repo.commit("Base", {"a.c": suite("kept") + other, "b.c": suite("old")})
    repo.git("tag", "parent")
    repo.commit("Change", {"b.c": other, "c.c": suite("new") + suite("newer")})
    trees = kernels(repo, base="parent").trees

    found = defined_suites_after(trees.store, trees.base, trees.patched)
    assert found == {"a.c": ["kept"], "c.c": ["new", "newer"]}


@pytest.mark.parametrize("sandboxed", [False, True])
def test_a_target_that_builds_beside_its_sources(repo, sandboxed):
    repo.commit("Add tests", {f"{SELFTESTS}/{name}": text for name, text in TARGET.items()})
    toy = kernels(repo, sandboxed=sandboxed)
    trees = toy.trees
    built = build_selftests(toy.builder, trees.patched, toy.patched, "toy", "it")

    contents = built.contents
    assert [(test.name, test.path, test.interpreter) for test in contents.programs] == [
        ("good", "/kselftest/toy/good", ()),
        ("bad", None, ()),
        ("run.sh", "/kselftest/toy/run.sh", ("/usr/bin/env", "bash")),
        ("../common.sh", None, ()),
    ]
    assert (contents.complete, contents.timeout, "bad.c:1" in contents.log) == (False, 300, True)
    with tarfile.open(fileobj=io.BytesIO(built.archive)) as archive:
        names = archive.getnames()
    assert {"kselftest/common.sh", "lib/libm.so.6", "lib/libc.so.6"} <= set(names)
    assert not [name for name in names if name.endswith(("passwd", ".h", ".c"))]
    assert not list(trees.store.cache.root.glob("workspaces/**/good"))
    assert wished_options(trees.store, trees.patched, "toy", ARCH) == {"A": "y", "B": "m"}


def compiled(toolchain, name, *flags):
    path = write(f"{name}.c", MATH).with_suffix("")
    subprocess.run([*toolchain.compiler, f"{path}.c", "-o", path, *flags, "-lm"], check=True)
    return path


def test_a_program_of_another_architecture_gets_that_one_s_libraries():
    if not shutil.which("s390x-linux-gnu-gcc"):
        pytest.skip("no compiler for s390x")
    toolchain = find_toolchain(load_arch("s390x"))
    found = find_libraries(toolchain, [compiled(toolchain, "p")])

    assert {"/lib/ld64.so.1", "/lib/libm.so.6", "/lib/libc.so.6"} <= found.files.keys()
    assert all("s390x" in str(path) for path in found.files.values())
    assert not found.lacking


def test_names_in_a_program_reach_only_the_compiler_s_libraries(tmp_path):
    toolchain = find_toolchain(ARCH)
    private = compiled(toolchain, "libprivate.so", "-shared", "-fPIC")
    by_path = compiled(toolchain, "by-path", "-Wl,--no-as-needed", str(private))
    by_loader = compiled(toolchain, "by-loader", f"-Wl,--dynamic-linker={private}")
    found = find_libraries(toolchain, [by_path, by_loader, write("cut", "\x7fELF\x02\x01")])

    assert found.lacking == {by_path: str(private), by_loader: str(private)}
    assert not any(path.is_relative_to(tmp_path) for path in found.files.values())
