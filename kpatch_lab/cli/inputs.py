"""The options that say which series to take, and what to build and boot it with."""

from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeVar

import click

from kpatch_lab.cli.common import kernel_options, together
from kpatch_lab.cli.completion import series_names
from kpatch_lab.cli.selection import selection_options
from kpatch_lab.core.errors import InputError

if TYPE_CHECKING:
    from kpatch_lab.prepare.plan import Plan

P = TypeVar("P", bound="Plan")

_SHORT_FORMS = (
    "image",
    "share",
    "net",
    "timeout",
    "disks",
    "devices",
    "packages",
    "peer",
)  # of --guest
_requires = click.option(
    "--requires",
    metavar="SERIES",
    multiple=True,
    shell_complete=series_names,
    help="Apply this prerequisite first, on both kernels. May be repeated.",
)
input_options = together(selection_options, _requires, kernel_options)


def make_plan(kind: type[P], given: Mapping[str, Any]) -> P:
    """From the command's arguments of the same names."""
    from kpatch_lab.core.data import validated
    from kpatch_lab.core.settings import GuestSettings

    stated = {name: given[name] for name in _SHORT_FORMS if given.get(name)}
    stated |= {"qemu_args": " ".join(given["qemu_args"])} if given.get("qemu_args") else {}
    guest = validated(GuestSettings, stated, "The guest's options")
    for name, equals, value in (setting.partition("=") for setting in given.get("guest", ())):
        if not equals:
            raise InputError(f"--guest takes NAME=VALUE, as in cpus=4, and not {name!r}.")
        guest = guest.overridden_by(
            validated(GuestSettings, {name: value}, "--guest", strict=False)
        )
    given = {**given, "names": tuple(given.get("series", ())), "guest": guest}
    return kind(**{own.name: given[own.name] for own in fields(kind) if own.name in given})
