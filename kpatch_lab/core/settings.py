"""What a series or a check may ask of its guest."""

import os
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictBool

from kpatch_lab.core.data import Record


def _as_strings(value: Any) -> Any:
    """A marker may give one folder or several, as strings or as paths."""
    values = value if isinstance(value, list | tuple) else [value]
    return tuple(os.fspath(it) if isinstance(it, os.PathLike) else it for it in values)


class GuestSettings(Record):
    cpu: str | None = None  # a QEMU CPU model
    cpus: Annotated[int, Field(strict=True, ge=1, le=64)] = 2
    memory: Annotated[int, Field(strict=True, ge=64)] = 256  # MiB
    cmdline: str = ""
    image: str = "busybox"
    share: Annotated[tuple[str, ...], BeforeValidator(_as_strings)] = ()  # DIR or DIR:ro
    net: StrictBool = False
    timeout: Annotated[float, Field(strict=True, gt=0, allow_inf_nan=False)] = 30

    def overridden_by(self, other: "GuestSettings") -> "GuestSettings":
        """These settings with those that `other` states. Command lines and shares add up."""
        changes = other.model_dump(exclude_unset=True)
        changes["cmdline"] = f"{self.cmdline} {other.cmdline}".strip()
        changes["share"] = (*self.share, *other.share)
        return self.model_copy(update=changes)
