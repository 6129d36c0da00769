"""Boots a guest and saves it. Kernels that differ only in their modules share most of that."""

import io
import json
import shutil
import time
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path

from kpatch_lab.core.errors import GuestFailure, GuestTimeout, LabError
from kpatch_lab.core.scratch import socket_directory
from kpatch_lab.guest.boot_race import MOST_LOST_RACES, lost_boot_race
from kpatch_lab.guest.clock import WrongClock
from kpatch_lab.guest.guest import Guest, Health
from kpatch_lab.guest.image.initramfs import write_modules
from kpatch_lab.guest.snapshot import STATE, BootFailed, BootPlan, Snapshot

_MOST_WRONG_CLOCKS, _MOST_SAVES = 12, 5
_UNTIL_IDLE = 0.5  # seconds


def boot_and_save(plan: BootPlan, saves: bool, bare: Snapshot | None, into: Path) -> None:
    """`bare` is the same image and machine, booted without any module or step of setup."""
    wrong_clocks = lost_races = 0
    while True:
        try:
            return _boot_once(plan, saves, bare, into)
        except WrongClock:
            wrong_clocks, lost_races = wrong_clocks + 1, 0
            if wrong_clocks == _MOST_WRONG_CLOCKS:
                raise
        except BootFailed as error:
            lost_races += 1
            if lost_races == MOST_LOST_RACES or not lost_boot_race(plan.kernel, error.console):
                raise


def _boot_once(plan: BootPlan, saves: bool, bare: Snapshot | None, into: Path) -> None:
    earlier = bare.boot_log if bare else ""
    with ExitStack() as cleanup, socket_directory() as scratch:
        # QEMU would take a % in the cache's path for a template.
        state = bare.directory / STATE if bare else None
        guest = plan.launch(cleanup, log=scratch / "boot.trace", state=state)
        try:
            if bare:
                _finish_boot(plan, guest)
            else:
                plan.boot(guest)
            saves = saves and guest.machine.can_be_saved
            health = _save(guest, plan, into / STATE) if saves else guest.settle()
            console = earlier + guest.console
            if not plan.hardware.layout.can_be_saved:
                # A driver that crashes on its device is a kernel that does not boot.
                guest.machine.execute("cont")
                with guest.as_part_of_a_boot(again=True):
                    guest.hotplug.plug_the_rest()
        except GuestFailure as failure:
            raise BootFailed(failure, earlier + guest.console) from failure
        (into / "console.log").write_text(console, encoding="utf-8")
        (into / "health.json").write_text(json.dumps(asdict(health)))
        for file in scratch.iterdir():
            shutil.copyfile(file, into / file.name)
    for file in bare.directory.glob("boot.*") if bare else ():
        shutil.copyfile(file, into / f"boot.bare{file.suffix}")


def _finish_boot(plan: BootPlan, guest: Guest) -> None:
    """Nothing can load a module before the image has set up modprobe, which is where it is."""
    write_modules(plan.kernel, modules := io.BytesIO())
    guest.default_timeout = plan.timeout
    guest.resume_boot()
    with guest.as_part_of_a_boot():
        if (plan.kernel.guest_files / "lib/modules").is_dir():
            done = guest.run("cd / && cpio -idu", input=modules.getvalue())
            if done.returncode:
                raise guest.lab_error(f"The guest could not unpack its modules: {done.stderr}")
        plan.guest_setup.prepare(guest)


def _save(guest: Guest, plan: BootPlan, state: Path) -> Health:
    """A guest that has lost an interrupt gets no other, and its kernel would get the blame."""
    for _ in range(_MOST_SAVES):
        health = guest.settle()
        if not guest.kernel.arch.qemu.loses_interrupts:
            guest.machine.save(state)
            return health
        time.sleep(_UNTIL_IDLE)
        guest.machine.save(state)
        if _wakes(replace(plan, timeout_scale=1, trace=None), state):
            return health
        guest.machine.execute("cont")
    raise LabError(f"QEMU saved the guest {_MOST_SAVES} times, and it never woke from that.")


def _wakes(plan: BootPlan, state: Path) -> bool:
    with ExitStack() as cleanup, suppress(GuestTimeout):
        guest = plan.launch(cleanup, state=state)
        guest.machine.execute("cont")
        guest.settle()
        time.sleep(_UNTIL_IDLE)  # an agent that is still awake needs no interrupt
        guest.settle()
        return True
    return False
