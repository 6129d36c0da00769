"""What a series or a check may ask of its guest."""

from typing import Annotated

from pydantic import Field

from kpatch_lab.core.data import Record


class GuestSettings(Record):
    cpu: str | None = None  # a QEMU CPU model
    cpus: Annotated[int, Field(strict=True, ge=1, le=64)] = 2
    memory: Annotated[int, Field(strict=True, ge=64)] = 256  # MiB
    cmdline: str = ""
    image: str = "busybox"
    timeout: Annotated[float, Field(strict=True, gt=0, allow_inf_nan=False)] = 30

    def overridden_by(self, other: "GuestSettings") -> "GuestSettings":
        """These settings with those that `other` states. Command lines add up."""
        changes = other.model_dump(exclude_unset=True)
        changes["cmdline"] = f"{self.cmdline} {other.cmdline}".strip()
        return self.model_copy(update=changes)
