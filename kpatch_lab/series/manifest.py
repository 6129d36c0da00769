"""The format of series.toml."""

from typing import Annotated, Any

from pydantic import BeforeValidator, StrictInt, field_validator

from kpatch_lab.core.data import Record
from kpatch_lab.core.policy import Policy
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.series.folder import MANIFEST_NAME as MANIFEST_NAME

FORMAT = 1

Strings = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: (value,) if isinstance(value, str) else value)
]


class Manifest(Record):
    format: StrictInt = FORMAT
    title: str | None = None
    base: str | None = None
    arch: Strings = ()
    config: Strings = ()
    requires: Strings = ()
    links: Strings = ()
    kunit: Strings = ()
    kselftest: Strings = ()
    profile: str | None = None
    guest: GuestSettings = GuestSettings()
    policy: Policy = Policy()

    @field_validator("format")
    @classmethod
    def _known_format(cls, value: int) -> int:
        if value != FORMAT:
            raise ValueError(f"this release reads format {FORMAT}, not {value}")
        return value

    @field_validator("base", mode="before")
    @classmethod
    def _quoted_base(cls, value: Any) -> Any:
        if isinstance(value, int | float):
            raise ValueError('write it in quotes, as in base = "6.10": as a number, 6.10 is 6.1')
        return value
