"""The tree's KUnit tests that call a changed function, and the options that make them modules."""

import re
from collections import Counter
from collections.abc import Collection

from kpatch_lab.build.derive.files import TreeFiles
from kpatch_lab.build.derive.makefiles import Makefiles
from kpatch_lab.build.kunit_suites import defined_suites_after
from kpatch_lab.source.store import GitStore, Source

_MOST_TESTS = 2  # hundreds may call a function such as kfree()
_OF_A_TEST = re.compile(r"KUNIT|TEST")


def kunit_tests(
    store: GitStore,
    base: Source,
    source: Source,
    kernel_arch: str,
    paths: Collection[str],
    functions: Collection[str],
) -> dict[str, list[str]]:
    """By file, the best first. One that is among the changed `paths` is the best."""
    tests = [test for test in defined_suites_after(store, base, source) if _is_near(test, paths)]
    files = TreeFiles(store, source)
    calls = Counter(path for path, _ in files.naming(functions, tests)) if tests else Counter()
    ranked = [
        *(path for path in paths if path in tests),
        *(path for path, _ in calls.most_common()),
    ]
    makefiles, found = Makefiles(files, kernel_arch, has_modules=True), {}
    for path in dict.fromkeys(ranked):
        options = makefiles.near(f"{path.removesuffix('.c')}.o").options()
        if own := sorted({name for name in options if _OF_A_TEST.search(name)} - {"KUNIT"}):
            found[path] = own
        if len(found) == _MOST_TESTS:
            break
    return found


def _is_near(test: str, paths: Collection[str]) -> bool:
    """Another subsystem's test only uses the function, and would bring that subsystem along."""
    home = re.sub(r"(tests?/)?[^/]*$", "", test, count=1)
    return test.startswith("lib/") or any(path.startswith(home) for path in paths)
