"""One step of setting up a guest, and how it is taken."""

from dataclasses import dataclass

from kpatch_lab.core.data import read_text
from kpatch_lab.core.errors import GuestCrashed, StopReason
from kpatch_lab.guest.agent import FrameKind
from kpatch_lab.guest.guest import Guest
from kpatch_lab.guest.image.recipe import STEPS

TOOLS = "/run/kpatch-lab/tools"
STEP_TIMEOUT = 30


@dataclass(frozen=True)
class SetupStep:
    purpose: str  # completes "The guest could not ..."
    words: tuple[str, ...]
    kind: FrameKind = FrameKind.RUN
    tests_kernel: bool = False  # if it fails, the kernel is at fault, and not the lab


def script(
    name: str, purpose: str, *arguments: str, shell: str = f"{TOOLS}/sh", tests_kernel: bool = False
) -> SetupStep:
    """Runs vmimages/images/steps/NAME.rc."""
    text = f"PATH={TOOLS}:$PATH\n" + read_text(STEPS / f"{name}.rc")
    return SetupStep(purpose, (shell, "-ec", text, name, *arguments), tests_kernel=tests_kernel)


def take(step: SetupStep, guest: Guest, hint: str = "") -> None:
    timeout = max(STEP_TIMEOUT, guest.default_timeout or 0)
    if step.kind is FrameKind.RUN:
        done = guest.run(step.words, timeout=timeout)
        if not done.returncode:
            return
        why = done.stderr.strip() or f"status {done.returncode}"
    else:
        try:
            guest.agent.request(step.kind, step.words[0], timeout * guest.timeout_scale)
            return
        except OSError as error:
            why = str(error)
    cause, tail = f"could not {step.purpose}: {why}{hint}", guest.machine.watch.tail
    if step.tests_kernel:
        raise guest.machine.watch.own(GuestCrashed(f"it {cause}", tail, StopReason.SETUP))
    raise guest.lab_error(f"The guest {cause}\nIts console ends with:\n{tail}")
