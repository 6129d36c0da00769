"""xfstests: `check` runs one test, and sums it up in its last lines."""

import re
from collections import defaultdict

from kpatch_lab.core.data import read_text
from kpatch_lab.core.errors import InputError
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.guest.hardware.disk_images import file_system
from kpatch_lab.guest.image.recipe import read_recipe
from kpatch_lab.suites.cases import failed_saying, skipped
from kpatch_lab.suites.outside.adapter import Adapter, OutsideTest
from kpatch_lab.verdict.observation import Observation, Status

_USUAL_FILE_SYSTEM = "ext4"
_RUN_MAKE = "Run `make` there first."
# What a test printed and should not have, or the other way round; and the harness' own findings.
_TELLING = re.compile(r" {4}[+-](?![+-]{2} )|_check_\w+: |.*\[(failed, exit status|dumped core)")


class Xfstests(Adapter):
    name = "xfstests"

    def select(self, selector: str) -> list[OutsideTest]:
        kind, _, wanted = selector.rpartition(":")
        kind = kind.lower() or self._kind_of(wanted)
        file_system(kind)
        self.require("check", "tests/generic")
        self.require("tests/generic/group.list", advice=_RUN_MAKE)
        directories = ("generic", "shared", "ext4" if kind.startswith("ext") else kind)
        top, slash, _ = wanted.removeprefix("tests/").partition("/")
        if slash and top not in directories and (self.directory / "tests" / top).is_dir():
            raise InputError(f"--xfstests {selector}: the tests in {top}/ do not run on {kind}.")
        names, groups = [], defaultdict(list)
        for directory in directories:
            listing = self.directory / "tests" / directory / "group.list"
            rows = read_text(listing).splitlines() if listing.exists() else []
            for number, *own in filter(None, (row.partition("#")[0].split() for row in rows)):
                names.append(name := f"{directory}/{number}")
                for group in (directory, *own, *(f"{directory}/{group}" for group in own)):
                    groups[group].append(name)
        chosen = self.matching(wanted.removeprefix("tests/"), names, groups)
        return [OutsideTest(f"{kind}:{name}", (name, kind), kind) for name in chosen]

    def guest_for(self, kind: str, user: GuestSettings) -> GuestSettings:
        own = super().guest_for(kind, user)
        test, scratch = own.disks
        tools = () if read_recipe(user.image).host_root else (file_system(kind).package,)
        disks = (test.model_copy(update={"format": kind}), scratch)
        return own.overridden_by(GuestSettings(disks=disks, packages=tools))

    def judge(self, check_id: str, test: OutsideTest, output: str, code: int) -> Observation:
        name, lines = test.arguments[0], output.splitlines()
        if f"Failures: {name}" in lines:
            return failed_saying(check_id, "it fails", filter(_TELLING.match, lines), lines)
        if f"Not run: {name}" in lines:
            why = re.search(r"\[not run\] *(.*)", output)
            return skipped(check_id, why[1] if why else "not run")
        if not code and f"Ran: {name}" in lines and "Passed all 1 tests" in lines:
            return Observation(id=check_id, status=Status.PASSED)
        return failed_saying(check_id, "it gave no result", lines[-3:], lines)

    def _kind_of(self, wanted: str) -> str:
        """A test in a file system's own directory is for that file system."""
        directory = wanted.removeprefix("tests/").partition("/")[0]
        is_its_own = directory not in ("generic", "shared") and "/" in wanted
        return directory if is_its_own else _USUAL_FILE_SYSTEM
