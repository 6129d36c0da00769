"""Finds out what went wrong in a guest, while QEMU still has it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.core.errors import GuestCrashed, GuestFailure, GuestTimeout, LabError, StopReason
from kpatch_lab.crash.formats import STALLS
from kpatch_lab.crash.model import Crash, titled
from kpatch_lab.crash.reports import KernelReport, read_reports
from kpatch_lab.crash.text import Description, describe, dump_text
from kpatch_lab.guest.guest import Guest
from kpatch_lab.source.changes import Blame

_MOST_DECODED = 8


@dataclass(frozen=True)
class PostMortem:
    """The first crash has the post-mortem and the dump too. A sound kernel may time out, though."""

    crashes: tuple[Crash, ...] = ()
    post_mortem: str = ""
    dump: Path | None = None

    def told(self, failure: GuestFailure | None) -> Description:
        kept = dump_text(self.dump) if self.dump else ""
        return describe(self.crashes, failure, f"{kept}\n{self.post_mortem}".strip())

    def in_peer(self) -> "PostMortem":
        def said(text: str) -> str:
            return f"This happened in the peer.\n{text}".strip()

        crashes = (
            crash.model_copy(update={"post_mortem": said(crash.post_mortem)})
            for crash in self.crashes
        )
        return PostMortem(tuple(crashes), said(self.post_mortem), self.dump)

    def without(self, titles: Collection[str]) -> "PostMortem":
        """Less the crashes that are another test's. The last one ended the guest, and stays."""
        last = self.crashes[-1:]
        crashes = [*(crash for crash in self.crashes[:-1] if crash.title not in titles), *last]
        if crashes:
            own = {"post_mortem": self.post_mortem, "dump": self.dump}
            crashes[0] = crashes[0].model_copy(update=own)
        return PostMortem(tuple(crashes), self.post_mortem, self.dump)


def examine(
    guest: Guest,
    failure: GuestFailure | None,
    *,
    new_taint: int = 0,
    decode: bool = True,
    dump: Path | None = None,
    added: Blame | None = None,
) -> list[Crash]:
    """Each distinct crash of `guest` since its restore, the first cause first.

    After a timeout, a kernel that is stuck gives a crash, and a program that merely goes on gives
    none. To tell them apart, processes that seem stuck may be killed. A deadlock or a spin comes
    before the hung task or stall that the kernel makes of it; `Crash.is_like` matches the two.

    Without `decode` the titles are the same, but there are no frames and no post-mortem. The file
    `dump` is written only if there is a crash. The post-mortem marks the lines in `added` with
    their patch. LabError means that QEMU itself has failed.
    """
    found = collect_post_mortem(
        guest, failure, new_taint=new_taint, decode=decode, dump=dump, added=added
    )
    if found.dump and not found.crashes:
        from kpatch_lab.probe.dumps import remove_dump

        remove_dump(found.dump)
    return list(found.crashes)


def collect_post_mortem(
    guest: Guest,
    failure: GuestFailure | None,
    *,
    new_taint: int = 0,
    decode: bool = True,
    dump: Path | None = None,
    added: Blame | None = None,
) -> PostMortem:
    failure = _end_of(guest) or failure
    reports = read_reports(guest.console, new_taint)
    if not failure and not reports:
        return PostMortem()
    if failure:
        guest.machine.execute("query-status")  # a guest that is silent with QEMU has not hung
    saved, trouble = _save(guest, dump) if dump else (None, "")
    state = None
    if failure and (decode or not _is_a_panic(failure)):
        from kpatch_lab.postmortem.guest_state import read_guest_state  # drgn is slow to import

        state = read_guest_state(guest, isinstance(failure, GuestTimeout), decode, added or {})
        failure = _end_of(guest) or failure
        reports = read_reports(f"{guest.console}\n{state.unprinted}", new_taint)
    crashes = as_crashes(guest.kernel, reports, decode)
    if state and state.stall:
        crashes = _with_stall(crashes, state.stall)
    if isinstance(failure, GuestCrashed) and not (crashes and _is_a_panic(failure)):
        crashes.append(titled(failure.reason.value, report=failure.console_tail))
    text = "\n".join(filter(None, (trouble, state.text if state else "")))
    if crashes:
        text = "\n".join(filter(None, (crashes[0].post_mortem, text)))
        crashes[0] = crashes[0].model_copy(update={"post_mortem": text, "dump": saved})
    return PostMortem(tuple(crashes), text, saved)


def as_crashes(kernel: Kernel, reports: Sequence[KernelReport], decode: bool = True) -> list[Crash]:
    if kernel.arch.cpu.prints_next_function and reports:
        from kpatch_lab.crash.decode import with_true_callers

        reports = [with_true_callers(kernel, report) for report in reports]
    crashes = [report.as_crash() for report in reports]
    if decode and reports:
        from kpatch_lab.crash.decode import decoded

        crashes[:_MOST_DECODED] = [decoded(kernel, report) for report in reports[:_MOST_DECODED]]
    return crashes


def _end_of(guest: Guest) -> GuestCrashed | None:
    try:
        guest.machine.watch.raise_if_stopped()
    except GuestCrashed as end:
        return end
    return None


def _is_a_panic(failure: GuestFailure) -> bool:
    return isinstance(failure, GuestCrashed) and failure.reason is StopReason.PANIC


def _with_stall(crashes: Sequence[Crash], stall: Crash) -> list[Crash]:
    """It goes before its symptoms, so the first title does not depend on how long one waited."""
    same = next((crash for crash in crashes if crash.title == stall.title), None)
    rest = [crash for crash in crashes if crash is not same]
    at = next((at for at, crash in enumerate(rest) if crash.kind in STALLS), len(rest))
    return [*rest[:at], same or stall, *rest[at:]]


def _save(guest: Guest, path: Path) -> tuple[Path | None, str]:
    from kpatch_lab.probe.dumps import save_dump

    try:
        save_dump(guest, path)
    except (LabError, OSError) as error:
        return None, f"No dump was kept: {error}"
    return path, ""
