"""What is done when one kernel of a run goes wrong: examine, mark, keep, and perhaps stop."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.core.data import Model
from kpatch_lab.core.errors import GuestFailure
from kpatch_lab.crash.marks import mark_patches
from kpatch_lab.crash.model import Crash
from kpatch_lab.crash.reports import KernelReport
from kpatch_lab.guest.guest import Guest, on_failed_boot
from kpatch_lab.guest.snapshot import BootFailed
from kpatch_lab.postmortem.collect import PostMortem, as_crashes, collect_post_mortem
from kpatch_lab.postmortem.terminal import Terminal
from kpatch_lab.source.changes import Blame


class ExaminedBoot(BootFailed):
    def __init__(self, error: BootFailed, found: PostMortem) -> None:
        super().__init__(error.failure, error.console)
        self.post_mortem = found


class FailurePolicy(Model):
    added: Blame = {}  # noqa: RUF012 (pydantic copies it)
    cuts: Blame = {}  # noqa: RUF012
    dumps: Path | None = None  # the directory for them, if they are wanted
    on_failure: str | None = None
    terminal: Terminal | None = None  # where the process's own streams lead elsewhere

    def examine(
        self, guest: Guest, failure: GuestFailure | None, name: str, new_taint: int = 0
    ) -> PostMortem:
        in_peer = bool(failure and failure.in_peer)
        own = self._examine(guest, None if in_peer else failure, name, new_taint)
        if (peer := guest.linked) is None:
            return own
        # The series' line numbers mean nothing in a peer that runs the base.
        policy = self if peer.kernel == guest.kernel else FailurePolicy(dumps=self.dumps)
        other = policy._examine(peer, failure if in_peer else None, f"{name}-peer", 0).in_peer()
        first, second = (other, own) if in_peer or not (failure or own.crashes) else (own, other)
        return replace(first, crashes=(*first.crashes, *second.crashes))

    def _examine(
        self, guest: Guest, failure: GuestFailure | None, name: str, new_taint: int
    ) -> PostMortem:
        dump, added = self._free_dump(name), self.added
        found = collect_post_mortem(guest, failure, new_taint=new_taint, dump=dump, added=added)
        return replace(found, crashes=tuple(self.marked(found.crashes)))

    def decode(self, kernel: Kernel, reports: Sequence[KernelReport]) -> tuple[Crash, ...]:
        """For reports whose guest has gone."""
        return tuple(self.marked(as_crashes(kernel, reports)))

    def marked(self, crashes: Sequence[Crash]) -> list[Crash]:
        return mark_patches(crashes, self.added, self.cuts)

    def stop(self, guest: Guest, why: str) -> None:
        if self.on_failure:
            from kpatch_lab.postmortem.prompt import stop_at_failure  # drgn is slow to import

            stop_at_failure(guest, self.on_failure, why, self.terminal)

    @contextmanager
    def booting(self, name: str = "boot") -> Iterator[None]:
        """A boot that fails within it raises ExaminedBoot."""
        found: list[PostMortem] = []

        def examine(guest: Guest, failure: GuestFailure) -> None:
            found.append(self.examine(guest, failure, name))
            self.stop(guest, "The kernel does not boot: {}\n{}".format(*found[-1].told(failure)))

        token = on_failed_boot.set(examine)
        try:
            yield
        except BootFailed as error:
            if not found:
                raise
            raise ExaminedBoot(error, found[-1]) from error
        finally:
            on_failed_boot.reset(token)

    def _free_dump(self, name: str) -> Path | None:
        """Dumps are large, so of many repeats only the first few get one."""
        if self.dumps is None:
            return None
        file = re.sub(r"[^\w.-]+", "_", name, flags=re.A)[-200:]
        paths = (self.dumps / f"{file}{suffix}.vmcore" for suffix in ("", ".2", ".3"))
        return next((path for path in paths if not path.exists()), None)
