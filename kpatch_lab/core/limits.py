"""What one step of a build may use. The user sets each limit in the environment."""

from dataclasses import dataclass

from kpatch_lab.core.capacity import make_jobs, setting, total_memory
from kpatch_lab.core.errors import LabError
from kpatch_lab.core.sizes import parse_size

TIME = "KPATCH_LAB_BUILD_TIME"
MEMORY = "KPATCH_LAB_BUILD_MEMORY"
DISK = "KPATCH_LAB_BUILD_DISK"
PROCESSES = "KPATCH_LAB_BUILD_PROCESSES"
OUTPUT = "KPATCH_LAB_BUILD_OUTPUT"

_HOUR = 3600
_SECONDS = {"h": _HOUR, "m": 60, "s": 1}


class OverLimit(LabError):
    """The limit may be too low for this host or config, so nobody is blamed."""

    def __init__(self, what: str, limit: str, variable: str) -> None:
        super().__init__(
            f"The build was stopped at its {what} limit of {limit}. {variable} sets that."
        )


@dataclass(frozen=True)
class Limits:
    seconds: int
    memory: int
    disk: int
    processes: int
    output: int

    @classmethod
    def read(cls, options_set: int = 0) -> "Limits":
        """`options_set` is the size of the kernel's config."""
        processes = setting(PROCESSES, r"[1-9][0-9]{0,6}", "a number, as in 4096")
        return cls(
            seconds=_duration(TIME) or (2 + options_set // 1000) * _HOUR,
            memory=_size(MEMORY) or total_memory() * 3 // 4,
            disk=_size(DISK) or 64 << 30,
            # Each of make's jobs hangs below a chain of shells and makes.
            processes=int(processes or 1024 + 32 * make_jobs()),
            output=_size(OUTPUT) or 256 << 20,
        )

    @property
    def time_text(self) -> str:
        unit = next(unit for unit, seconds in _SECONDS.items() if self.seconds % seconds == 0)
        return f"{self.seconds // _SECONDS[unit]}{unit}"


def _duration(variable: str) -> int | None:
    text = setting(variable, r"[1-9][0-9]{0,5} ?[hms]", "a time with its unit, as in 90m or 12h")
    return int(text[:-1]) * _SECONDS[text[-1]] if text else None


def _size(variable: str) -> int | None:
    text = setting(variable, r".*[1-9].*", "a size with its unit, as in 20G")
    return parse_size(text, variable) if text else None
