"""How far a build is. The total is an estimate; make alone decides what is compiled."""

import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache, cached_property

from kpatch_lab.build.config.request import Config
from kpatch_lab.build.derive.files import TreeFiles
from kpatch_lab.build.derive.makefiles import Makefiles
from kpatch_lab.build.objects.records import COMPILING, CommandRecord
from kpatch_lab.build.workspace import Workspace
from kpatch_lab.core import events
from kpatch_lab.core.text import counted
from kpatch_lab.source.store import Source

_FIRST_OBJECT = "init/main.o"
_MOST_SURPRISES = 10  # a few objects have flags of their own, or are built at every link


class Estimate:
    """Of the objects that a full make compiles."""

    def __init__(self, workspace: Workspace, source: Source, config: Config) -> None:
        self._workspace, self._source, self._config = workspace, source, config
        self._started = time.time_ns()

    def __call__(self, compiled: Collection[str]) -> int | None:
        """None until make has written the generated headers, which may outdate every object."""
        if not (started := self._planned.intersection(compiled)):
            return None
        # No file's time shows that the compiler's flags have changed.
        surprises = started - self._outdated
        # Those of one driver change with it, as when it becomes a module.
        is_everywhere = _FIRST_OBJECT in surprises or _FIRST_OBJECT not in self._planned
        has_new_flags = is_everywhere and len(surprises) > _MOST_SURPRISES
        return len((self._planned if has_new_flags else self._outdated).union(compiled))

    @cached_property
    def _planned(self) -> set[str]:
        workspace, config = self._workspace, self._config
        files, arch = TreeFiles(workspace.store, self._source), workspace.toolchain.arch.kernel_arch
        with suppress(RecursionError):  # only a tree that was made for it nests so deeply
            return {
                name
                for name in Makefiles(files, arch, config.get("MODULES") == "y").listed(config)
                if any(os.path.exists(workspace.source / f"{name[:-1]}{end}") for end in "cS")
            }
        return set()

    @cached_property
    def _outdated(self) -> set[str]:
        """By the times of the files that kbuild recorded for each object, as make has it."""
        workspace = self._workspace

        @cache
        def time_of(word: bytes) -> int:
            name = os.fsdecode(word).removesuffix(")")  # of $(wildcard include/config/NAME)
            directory = workspace.source if name.startswith("../") else workspace.objects
            with suppress(OSError, ValueError):
                return (directory / name.removeprefix("../")).stat().st_mtime_ns
            return 0

        def is_outdated(name: str) -> bool:
            record, built = CommandRecord.of(workspace, name), time_of(os.fsencode(name))
            if not 0 < built < self._started or not record.text:
                return True  # also if make, which does not wait, has rebuilt it by now
            return any(time_of(word) > built for word in record.prerequisites(name))

        return set(filter(is_outdated, self._planned))


class ObjectCounter:
    def __init__(
        self, stage: events.Stage, estimate: Callable[[Collection[str]], int | None]
    ) -> None:
        """`estimate` gives the total, from the objects that were compiled so far."""
        self._stage, self._estimate = stage, estimate
        self._compiled: set[str] = set()
        self._has_arrived = False
        self._total = 0
        stage.outcome = "0 objects"

    def count(self, line: str) -> None:
        if compiling := COMPILING.match(line):
            self._compiled.add(compiling[1])
            done = len(self._compiled)
            self._stage.outcome = counted(done, "object")
            if total := self._estimate(self._compiled):
                # Once the estimate is used up, it is not raised in step with the count.
                if total > done or not self._has_arrived:
                    self._total = total
                self._has_arrived = total <= done
                self._stage.progress(done, self._total, "objects")
