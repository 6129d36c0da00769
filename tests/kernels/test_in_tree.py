"""The tree's own selftests on real kernels, and its KTAP samples."""

import re
import subprocess
import sys
from collections import Counter

from kpatch_lab.core.cache import Cache
from kpatch_lab.source.base import find_release
from kpatch_lab.source.store import GitStore
from kpatch_lab.suites.ktap import parse_ktap
from tests.support.lab import (
    base_file,
    by_name,
    charges,
    diff,
    gate,
    lab,
    outcomes,
    series_of_edits,
    write_patch,
)

SELFTESTS = "tools/testing/selftests"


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
        added("in_bash.sh", "#!/usr/bin/env bash\n[[ $BASH ]]\n"),
        added("lacks.sh", "#!/bin/sh\nno-such-tool -c pass\nexit 0\n"),
        added("twice.sh", "#!/bin/sh\necho not ok 1 x\necho ok 2 x\n"),
        edited("membarrier/membarrier_test_multi_thread.c", "int main(", "int main(no"),
    )
    targets = ("--kselftest", "lab", "--kselftest", "membarrier")
    status, result = gate(tmp_path, patch, *targets)

    found = outcomes(result)
    assert {name: outcome for name, outcome in found.items() if name.startswith("lab")} == {
        "lab:root": "new",
        "lab:a_panic.sh.before": "new",
        "lab:a_panic.sh": "failing",
        "lab:in_bash.sh": "new",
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
        ours = Counter(str(case.status) for case in root.leaves() if case.status != "absent")
        if ours != theirs:
            differing[sample.stem] = (dict(ours), dict(theirs))
        cut_off = root.missing or any(suite.status == "absent" for suite in root.children)
        assert bool(cut_off) == ("crashed" in totals), sample.name

    # kunit.py does not look behind the "# " with which kselftest nests.
    assert differing == {"test_is_test_passed-kselftest": ({"passed": 4}, {"passed": 2})}
