"""The format of series.toml."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StrictInt, field_validator

from kpatch_lab.core.data import Model
from kpatch_lab.core.policy import Policy
from kpatch_lab.core.settings import GuestSettings, folded

FORMAT = 1

Strings = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: (value,) if isinstance(value, str) else value)
]


class Manifest(Model):
    format: StrictInt = Field(default=FORMAT, description="the version of this format")
    title: str | None = Field(default=None, description="the series' name in reports")
    base: str | None = Field(
        default=None, description="a kernel version, or with `--tree` a git ref"
    )
    arch: Strings = Field(default=(), description="the guest architectures")
    config: Strings = Field(
        default=(), description="`CONFIG_X=y` lines, and fragments beside this file"
    )
    requires: Strings = Field(
        default=(), description="prerequisite series, which are applied to both kernels"
    )
    links: Strings = Field(default=(), description="addresses of its threads")
    kunit: Strings = Field(default=(), description="globs of the KUnit tests to run")
    kselftest: Strings = Field(
        default=(), description="directories of `tools/testing/selftests` to run, or `DIR:PROGRAM`"
    )
    xfstests: Strings = Field(default=(), description="groups or tests of xfstests to run")
    blktests: Strings = Field(default=(), description="groups or tests of blktests to run")
    ltp: Strings = Field(default=(), description="groups or tests of LTP to run")
    defconfig: Annotated[Literal["small", "standard"], BeforeValidator(folded)] | None = Field(
        default=None, description="the config to start from; by default the smallest that serves"
    )
    profile: str | None = Field(
        default=None, description="the kernel's detectors: `default`, `plain` or `debug`"
    )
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
