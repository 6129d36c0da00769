"""blktests: `check` leaves a file with a status for each variant of a test."""

import re
from collections import defaultdict

from kpatch_lab.core.errors import InputError
from kpatch_lab.suites.cases import failed_saying, skipped
from kpatch_lab.suites.outside.adapter import Adapter, OutsideTest
from kpatch_lab.verdict.observation import Observation, Status

_VARIANT = re.compile(r"^kpatch-lab: (\S+): (pass|fail|not run)$", re.M)
_TELLING = re.compile(r" {4}([+-](?![+-]{2} )|exited with status|something found in)")


class Blktests(Adapter):
    name = "blktests"

    def select(self, selector: str) -> list[OutsideTest]:
        self.require("check", "tests")
        sources = self.directory / "src"
        if any(sources.glob("*.c")) and not any(
            path.with_suffix("").exists() for path in sources.glob("*.c")
        ):
            raise InputError(f"The programs in {sources} are not built. Run `make` there first.")
        groups = defaultdict(list)
        for expected in sorted(self.directory.glob("tests/*/[0-9][0-9][0-9].out")):
            groups[expected.parent.name].append(f"{expected.parent.name}/{expected.stem}")
        names = (name for own in groups.values() for name in own)
        chosen = self.matching(selector.removeprefix("tests/").rstrip("/"), names, groups)
        return [OutsideTest(name, (name,), name.partition("/")[0]) for name in chosen]

    def judge(self, check_id: str, test: OutsideTest, output: str, code: int) -> Observation:
        variants, lines = dict(_VARIANT.findall(output)), output.splitlines()
        if failing := [name for name, status in variants.items() if status == "fail"]:
            heading = f"it fails on {', '.join(failing)}"
            return failed_saying(check_id, heading, filter(_TELLING.match, lines), lines)
        if not code and "pass" in variants.values():
            return Observation(id=check_id, status=Status.PASSED)
        # A group that cannot run leaves no file.
        if not code and (why := re.search(r"\[not run\].*\n(?: +runtime.*\n)? *(.*)", output)):
            return skipped(check_id, why[1] or "not run")
        return failed_saying(check_id, "it gave no result", lines[-3:], lines)
