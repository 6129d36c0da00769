"""`pytest --kernel`: checks on a kernel that is built already."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pytest

from kpatch_lab.core import events
from kpatch_lab.prepare.pipeline import choose_kernel, open_prebuilt
from kpatch_lab.pytest_plugin.fixtures import CheckTarget
from kpatch_lab.pytest_plugin.sessions import PlainSession, showing_progress
from kpatch_lab.series.model import Series


class PrebuiltSession(PlainSession):
    """Every test is a check. One in a series' directory gets its fixtures and guest settings."""

    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config)
        if config.getoption("--kernel-side") == "base":
            raise pytest.UsageError("--kernel names one kernel, so it takes no --kernel-side.")
        self._plan = replace(self._plan, kernel=tuple(config.getoption("--kernel")))
        self._arch = ""

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        with showing_progress():
            self._arch = open_prebuilt(self._plan).arch.name

    def is_check(self, item: pytest.Item) -> bool:
        return True

    def _arch_of(self, item: pytest.Item) -> str:
        return self._arch

    def _prepare(
        self, directory: Path, measures: bool, checks: Sequence[pytest.Item]
    ) -> CheckTarget:
        bare = Series("no series")
        if series := self._series.get(directory):
            events.note(
                f"The patches and config of {directory.name} are not applied to this kernel."
            )
            parts = (
                replace(bare, guest=part.guest.with_files_in(part.directory or directory))
                for part in series.stack
            )
            bare = replace(bare, requires=tuple(parts))
        built = choose_kernel(bare, self._plan)
        return CheckTarget(
            built.host.launcher, built.kernel, built.kernel.headers, built.host.settings
        )
