"""Measures a command in a guest: in instructions under emulation, and else in seconds."""

import time
from dataclasses import dataclass
from typing import Literal

from kpatch_lab.guest.guest import Guest
from kpatch_lab.guest.process import Command


@dataclass(frozen=True)
class Meter:
    guest: Guest
    unit: Literal["instructions", "seconds"]

    def cost_of(self, command: Command) -> float:
        """All that the guest does meanwhile, in its kernel and in user space."""
        self.guest.settle()
        start = self._now()
        self.guest.run(command, check=True)
        return self._now() - start

    def _now(self) -> float:
        if self.unit == "seconds":
            return time.perf_counter()
        # Unlike the guest's clock, this count stands still while the guest sleeps.
        return float(self.guest.machine.execute("query-replay")["icount"])
