"""LTP: a file in runtest/ names command lines, and each one's exit status is its result."""

import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from kpatch_lab.core.errors import InputError
from kpatch_lab.suites.cases import failed_saying, skipped
from kpatch_lab.suites.outside.adapter import IN_GUEST, Adapter, OutsideTest, is_program
from kpatch_lab.verdict.observation import Observation, Status

_NOT_FOR_THIS_CONFIGURATION, _NO_SUCH_COMMAND = 32, 127
_TELLING = re.compile(r".*\bT(FAIL|BROK|WARN)\b")


class Ltp(Adapter):
    """Its directory is a built checkout, or where `make install` put it."""

    name = "ltp"

    def select(self, selector: str) -> list[OutsideTest]:
        self.require("runtest", "testcases")
        groups = defaultdict(list)
        for name in self._commands:
            group, _, tag = name.partition("/")
            groups[group].append(name)
            # A test that several files list runs once.
            groups.setdefault(tag, [name])
        is_pattern = (
            "/" not in selector and selector not in groups and re.search(r"[*?[]", selector)
        )
        chosen = self.matching(f"*/{selector}" if is_pattern else selector, self._commands, groups)
        tests = [self._test(name) for name in chosen]
        if not any(test.programs for test in tests):
            raise InputError(f"No test of --ltp {selector} is built in {self.directory}.")
        return tests

    def judge(self, check_id: str, test: OutsideTest, output: str, code: int) -> Observation:
        lines = output.splitlines()
        telling = list(filter(_TELLING.match, lines))
        if code == _NO_SUCH_COMMAND and not test.programs:
            return skipped(check_id, "it is not built")
        if code == _NOT_FOR_THIS_CONFIGURATION and not telling:
            why = re.search(r"TCONF *:? *(.*)", output)
            return skipped(check_id, why[1] if why else "TCONF")
        if code or telling:
            return failed_saying(check_id, f"exit status {code}", telling, lines)
        return Observation(id=check_id, status=Status.PASSED)

    def _test(self, name: str) -> OutsideTest:
        command = self._commands[name]
        words = re.findall(r"[\w.+-]+", command)
        own = tuple(self._programs[word] for word in words if word in self._programs)
        shared = (self.directory / "testcases" / top for top in ("bin", "lib"))
        directories = dict.fromkeys([*(path.parent for path in own), *filter(Path.is_dir, shared)])
        path = ":".join(str(IN_GUEST / top.relative_to(self.directory)) for top in directories)
        return OutsideTest(name, (command, path), programs=own)

    @cached_property
    def _commands(self) -> dict[str, str]:
        """By GROUP/TAG."""
        files = sorted(path for path in (self.directory / "runtest").iterdir() if path.is_file())
        return {
            f"{file.name}/{tag}": command
            for file in files
            if file.name != "Makefile"
            for tag, command in re.findall(
                r"^[ \t]*([^#\s]\S*)[ \t]+(.*\S)", file.read_text("utf-8-sig", "replace"), re.M
            )
        }

    @cached_property
    def _programs(self) -> dict[str, Path]:
        found = sorted(filter(is_program, (self.directory / "testcases").rglob("*")), reverse=True)
        return {path.name: path for path in found}
