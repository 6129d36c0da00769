"""The files in vmimages/exercises, and the user's own."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, field_validator

from kpatch_lab.build.config.request import Config, parse_options
from kpatch_lab.core.cache import digest, file_sha256
from kpatch_lab.core.data import VMIMAGES, Model, read_text, read_toml
from kpatch_lab.core.errors import InputError, suggestion
from kpatch_lab.core.settings import GuestSettings, as_list

PREFIX = "exercise::"
OWN_DIRECTORY = "KPATCH_LAB_EXERCISES"
SHIPPED = VMIMAGES / "exercises"
_REACH_THE_HOST = {"share", "net", "qemu_args", "image"}

_Texts = Annotated[tuple[str, ...], BeforeValidator(as_list)]


class Variant(Model):
    paths: _Texts = ()  # globs for the code that it is likely to run
    maybe: _Texts = ()  # those for code that other exercises fit better
    programs: _Texts = ()  # C files
    needs: _Texts = ()  # options without which it is not tried
    config: _Texts = ()  # options that take it further
    guest: GuestSettings = GuestSettings()
    env: dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], str] = Field(default_factory=dict)

    @field_validator("guest")
    @classmethod
    def _closed(cls, guest: GuestSettings) -> GuestSettings:
        """It runs unasked, on kernels that may be untrusted."""
        if guest.model_fields_set & _REACH_THE_HOST or guest.disk_images or guest.device_files:
            raise ValueError("an exercise takes no image, share, network or file of the host")
        return guest

    @field_validator("needs", "config")
    @classmethod
    def _options(cls, options: tuple[str, ...]) -> tuple[str, ...]:
        options = tuple(option.strip().upper().removeprefix("CONFIG_") for option in options)
        for option in options:
            if not re.fullmatch(r"\w+(=[YM])?", option, re.A):
                raise ValueError(f"{option!r} is no kernel option, as VETH or VETH=m is")
        return options


class Each(Model):
    """A variant for each name that `pattern` finds in a changed file."""

    paths: _Texts
    pattern: re.Pattern[str]


class Family(Variant):
    """One file."""

    command: str
    each: Each | None = None
    variants: dict[str, Variant] = Field(default_factory=dict)


@dataclass(frozen=True)
class Exercise:
    name: str  # FAMILY or FAMILY:VARIANT
    script: str = field(repr=False)
    guest: GuestSettings
    needs: tuple[str, ...]
    config: Config = field(compare=False)  # with the needs
    programs: tuple[Path, ...] = ()
    chosen_for: frozenset[str] = field(default=frozenset(), compare=False)  # changed files

    @property
    def id(self) -> str:
        return PREFIX + self.name

    @property
    def sources(self) -> list[Path]:
        """Its programs, and the headers that they may include."""
        places = (place for own in self.programs for place in (SHIPPED, own.parent))
        headers = {header.name: header for place in places for header in sorted(place.glob("*.h"))}
        return [*self.programs, *headers.values()]

    @property
    def key(self) -> str:
        """Of all that decides what it does."""
        return digest(self.script, self.guest.model_dump_json(), *map(file_sha256, self.sources))


def exercise_files() -> list[Path]:
    """The user's come last, and take the place of those of the same name."""
    directories = [SHIPPED]
    if own := os.environ.get(OWN_DIRECTORY):
        if not Path(own).is_dir():
            raise InputError(f"{OWN_DIRECTORY} names {own}, which is no directory.")
        directories.append(Path(own))
    files = (path for directory in directories for path in sorted(directory.iterdir()))
    return [path for path in files if path.name[0] != "." and path.is_file()]


def read_catalogue() -> dict[str, Family]:
    files = (path for path in exercise_files() if path.suffix.lower() == ".toml")
    return {path.stem.lower(): read_toml(path, Family) for path in files}


def listed_names(catalogue: Mapping[str, Family]) -> list[str]:
    """Without the variants that only a diff can give."""
    return [
        f"{name}:{variant}".removesuffix(":")
        for name, family in catalogue.items()
        for variant in family.variants or [""] * (not family.each)
    ]


def make_exercise(
    catalogue: Mapping[str, Family],
    name: str,
    env: Mapping[str, str] | None = None,
    more_needs: Sequence[str] = (),
) -> Exercise:
    family_name, _, variant_name = name.strip().partition(":")
    family = catalogue.get(family_name := family_name.lower())
    is_known = family and (variant_name in family.variants if family.variants else not variant_name)
    if not family or not (is_known or (family.each and variant_name)):
        known = listed_names(catalogue)
        alike = [other for other in known if other.partition(":")[0] == family_name]
        hint = f" There is {', '.join(alike)}." if alike else suggestion(name, [*known, *catalogue])
        raise InputError(f"There is no exercise {name!r}.{hint}")
    own = family.variants.get(variant_name, Variant())
    values = {"NAME": variant_name, **family.env, **own.env, **(env or {})}
    settings = "".join(f"{key}={shlex.quote(value)}\n" for key, value in values.items())
    needs = (*family.needs, *own.needs, *more_needs)
    options = (option.partition("=") for option in (*needs, *family.config, *own.config))
    config = "".join(f"CONFIG_{option}={value.lower() or 'y'}\n" for option, _, value in options)
    return Exercise(
        name=f"{family_name}:{variant_name}".removesuffix(":"),
        script=read_text(SHIPPED / "lib.sh") + settings + family.command,
        guest=family.guest.overridden_by(own.guest),
        needs=tuple(option.partition("=")[0] for option in needs),
        config=parse_options(config, name),
        programs=tuple(_program(file, name) for file in (*family.programs, *own.programs)),
    )


def _program(file: str, exercise: str) -> Path:
    sources = {path.name: path for path in exercise_files() if path.suffix == ".c"}
    if file not in sources:
        hint = suggestion(file, sources)
        raise InputError(f"The exercise {exercise} names {file!r}, which is not beside it.{hint}")
    return sources[file]
