"""The tree's own KUnit suites and selftests, on real kernels."""

import re
import subprocess
import sys
from collections import Counter

from lab import (
    appended,
    base_file,
    by_name,
    charges,
    diff,
    gate,
    lab,
    outcomes,
    run,
    series_of_edits,
    write_patch,
)

from kpatch_lab.checks.ktap import parse_ktap
from kpatch_lab.core.cache import Cache
from kpatch_lab.source.base import find_release
from kpatch_lab.source.store import GitStore

POWER, POWER_TEST = "lib/math/int_pow.c", "lib/math/tests/int_pow_kunit.c"
SELFTESTS = "tools/testing/selftests"
TROUBLE = """
static void warns(struct kunit *test) { WARN_ON(test); }
static void panics(struct kunit *test) { panic("on purpose"); }
static void comes_after(struct kunit *test) { KUNIT_EXPECT_EQ(test, 1, int_pow(1, 1)); }
static void skips(struct kunit *test) { kunit_skip(test, "not here"); }

static struct kunit_case trouble_cases[] = {
	KUNIT_CASE(warns), KUNIT_CASE(panics), KUNIT_CASE(comes_after), {}
};
static struct kunit_case idle_cases[] = { KUNIT_CASE(skips), {} };
static struct kunit_suite trouble = { .name = "lab-trouble", .test_cases = trouble_cases };
static struct kunit_suite idle = { .name = "idle", .test_cases = idle_cases };
kunit_test_suites(&trouble, &idle);
"""


def messages(result, kind):
    return [it["message"] for it in result["findings"] if it["kind"] == kind]


def test_a_kunit_case_regresses_and_its_patch_is_blamed(tmp_path):
    series = series_of_edits(
        tmp_path,
        [(POWER_TEST, '\t{ 2, 2, 4, "Two', '\t{ 3, 2, 9, "Three squared"},\n\t{ 2, 2, 4, "Two')],
        [(POWER, "u64 result = 1;", "u64 result = exp != 3;")],
        [(POWER, None, "/* A remark. */\n")],
    )
    status, result = gate(tmp_path, series, "--kunit", "math-int_pow")

    case = "math-int_pow.int_pow_test."
    changed = {name: it for name, it in outcomes(result).items() if it != "held"}
    assert changed == {f"{case}Two cubed": "regressed", f"{case}Three squared": "new"}
    assert (status, charges(result, "regression")) == (1, [("regression", 2, None)])
    assert "EXPECTATION FAILED" in result["cause"]
    assert not charges(result, "not-executed", "not-compiled", "empty")
    assert not any("no checks" in note for note in result["notes"])
    assert "not ok" in (tmp_path / "out/x86_64/patched/kunit-math-int_pow.log").read_text()


def test_kunit_cases_that_warn_crash_skip_or_do_not_exist(tmp_path):
    patch = write_patch(tmp_path / "1.patch", "add suites", appended(POWER_TEST, TROUBLE))
    globs = ("--kunit", "lab-*", "--kunit", "idle", "--kunit", "math-int_pov")
    status, result = run(tmp_path, patch, "--base", "6.12", *globs)

    sides = {name: check["patched"] for name, check in by_name(result).items()}
    assert {name: it["failure"] or it["status"] for name, it in sides.items() if "." in name} == {
        "lab-trouble.warns": "warning",
        "lab-trouble.panics": "crash",
        "lab-trouble.comes_after": "passed",
        "idle.skips": "skipped",
    }
    assert status == 1
    idle, misspelt = messages(result, "empty")
    assert idle.startswith("No test of --kunit idle passes")
    assert "matches no test on either kernel. Did you mean math-int_pow?" in misspelt


def test_selftests_are_built_from_each_side_s_own_tree(tmp_path):
    def added(name, text):
        return diff(f"{SELFTESTS}/lab/{name}", "", text)

    def edited(name, old, new):
        text = base_file(f"{SELFTESTS}/{name}")
        assert old in text
        return diff(f"{SELFTESTS}/{name}", text, text.replace(old, new))

    makefile = (
        "TEST_GEN_PROGS := root\nTEST_PROGS := a_panic.sh in_bash.sh lacks.sh twice.sh\n"
        "LDLIBS += -lm\ninclude ../lib.mk\n"
    )
    root = "#include <math.h>\nint main(int n, char **v) { return cbrt(n * 8) != 2; }\n"
    patch = write_patch(
        tmp_path / "1.patch",
        "change selftests",
        added("Makefile", makefile),
        added("root.c", root),
        added("a_panic.sh", "#!/bin/sh\necho ok 1 before\nsleep 1\necho c >/proc/sysrq-trigger\n"),
        added("in_bash.sh", "#!/usr/bin/env bash\nexit 0\n"),
        added("lacks.sh", "#!/bin/sh\npython3 -c pass\nexit 0\n"),
        added("twice.sh", "#!/bin/sh\necho not ok 1 x\necho ok 2 x\n"),
        edited("membarrier/membarrier_test_multi_thread.c", "int main(", "int main(no"),
    )
    targets = ("--kselftest", "lab", "--kselftest", "membarrier")
    status, result = gate(tmp_path, patch, *targets)

    found = outcomes(result)
    assert {name: it for name, it in found.items() if name.startswith("lab")} == {
        "lab:root": "new",
        "lab:a_panic.sh.before": "new",
        "lab:a_panic.sh": "failing",
        "lab:in_bash.sh": "skipped",
        "lab:lacks.sh": "skipped",
        "lab:twice.sh.x": "failing",
        "lab:twice.sh.x #2": "new",
    }
    assert by_name(result)["lab:a_panic.sh"]["patched"]["failure"] == "crash"
    assert found["membarrier:membarrier_test_single_thread.sys_membarrier available"] == "held"
    assert found["membarrier:membarrier_test_multi_thread"] == "regressed"
    assert (status, charges(result, "regression")) == (1, [("regression", 1, None)])
    assert "it does not build" in result["cause"]


def test_a_series_toml_names_selftests_and_a_misspelt_target_is_refused(tmp_path):
    series = series_of_edits(tmp_path, [(f"{SELFTESTS}/size/get_size.c", None, "/* More. */\n")])
    (series / "series.toml").write_text('base = "6.12"\nkselftest = "size"\n')

    done = lab("run", series, "--repeat", "2", "--out", tmp_path / "out")
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"kselftest::size:get_size.* passed 2/2 +passed 2/2 +held", done.stdout)
    assert "built-in checks ran" not in done.stdout

    done = lab("run", series, "--kselftest", "membarier")
    assert (done.returncode, "Did you mean membarrier?" in done.stderr) == (2, True)


def test_counts_agree_with_kunit_py_on_the_tree_s_samples(tmp_path):
    store = GitStore(Cache.open())
    source, tool = find_release(store, "6.12").source, "tools/testing/kunit"
    listing = store.git("ls-tree", "-r", "--name-only", source.tree, tool)
    store.extract(source, listing.splitlines(), tmp_path)
    samples = sorted((tmp_path / tool / "test_data").glob("*.log"))
    assert len(samples) > 20

    differing = {}
    for sample in samples:
        argv = [sys.executable, tmp_path / tool / "kunit.py", "parse", sample]
        said = subprocess.run(argv, capture_output=True, text=True).stdout
        totals = re.search(r"Testing complete.*", said)[0]
        theirs = Counter(
            {kind: int(n) for kind, n in re.findall(r"(passed|failed|skipped): (\d+)", totals)}
        )
        root = parse_ktap(sample.read_text())
        ours = Counter(str(it.status) for it in root.leaves() if it.status != "absent")
        if ours != theirs:
            differing[sample.stem] = (dict(ours), dict(theirs))
        cut_off = root.missing or any(it.status == "absent" for it in root.children)
        assert bool(cut_off) == ("crashed" in totals), sample.name

    # kunit.py does not look behind the "# " with which kselftest nests.
    assert differing == {"test_is_test_passed-kselftest": ({"passed": 4}, {"passed": 2})}
