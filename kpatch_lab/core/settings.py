"""What a series or a check may ask of its guest."""

import os
import re
import shlex
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, model_validator

from kpatch_lab.core.data import Model
from kpatch_lab.core.errors import InputError, suggestion
from kpatch_lab.core.sizes import parse_size

_SMALLEST_DISK, LARGEST_DISK = 1 << 20, 256 << 30
# For guests that start many programs. QEMU translates a program anew at each address that it gets.
SAME_ADDRESSES = "norandmaps"
_Bus = Literal["virtio", "nvme", "scsi", "usb"]


def _as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def as_list(value: Any) -> Any:
    """One value stands for a list of it, and a path for its text."""
    return tuple(map(_as_text, value if isinstance(value, list | tuple) else [value]))


def folded(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def is_device_file(name: str) -> bool:
    return name.lower().endswith(".toml")


def _as_names(value: Any) -> Any:
    """One text may hold several. A file's name stays as it is."""
    names = []
    for entry in as_list(value):
        is_names = isinstance(entry, str) and not is_device_file(entry)
        names += re.findall(r"[^\s,]+", entry.lower()) if is_names else [entry]
    return tuple(names)


def _as_words(value: Any) -> Any:
    return tuple(shlex.split(value)) if isinstance(value, str) else as_list(value)


def _package_names(names: tuple[str, ...]) -> tuple[str, ...]:
    """apt would take any other text for an option or a pattern."""
    for name in names:
        if not re.fullmatch(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+]", name):
            raise ValueError(f"{name!r} is no name of a Debian package")
    return names


def _disk_size(text: str) -> str:
    try:
        size = parse_size(text, "it")
    except InputError as error:
        raise ValueError(str(error)) from error
    if not _SMALLEST_DISK <= size <= LARGEST_DISK:
        raise ValueError(f"a disk has from 1M to {LARGEST_DISK >> 30}G, and not {text}")
    return text


class DiskSettings(Model):
    """Also written as one text: `nvme,size=2G,format=ext4`."""

    bus: Annotated[_Bus, BeforeValidator(folded)] = "virtio"
    size: Annotated[str, BeforeValidator(str), AfterValidator(_disk_size)] | None = None
    image: Annotated[str, BeforeValidator(_as_text), Field(min_length=1)] | None = None
    format: Annotated[str, BeforeValidator(folded)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        found: dict[str, str] = {}
        # As in QEMU's own options, two commas stand for one.
        for part in re.findall(r"(?:[^,]|,,)+", value):
            key, equals, text = part.replace(",,", ",").partition("=")
            key, text = (folded(key), text.strip()) if equals else ("bus", key)
            if key not in cls.model_fields:
                nearest = suggestion(key, cls.model_fields)
                raise ValueError(f"a disk has no key {key!r}.{nearest}")
            if key == "bus" and folded(text) not in (buses := get_args(_Bus)):
                hint = suggestion(folded(text), buses) or f" For a file, write image={text}."
                raise ValueError(f"{text!r} is no bus; there is {', '.join(buses)}.{hint}")
            if found.setdefault(key, text) != text:
                raise ValueError(f"{value!r} gives {key} twice")
        return found

    @model_validator(mode="after")
    def _one_content(self) -> "DiskSettings":
        if self.image and self.format:
            raise ValueError("a disk has either an image or a format")
        return self


class GuestSettings(Model):
    cpu: str | None = Field(default=None, description="a QEMU CPU model")
    cpus: int = Field(default=2, strict=True, ge=1, le=64, description="the number of CPUs")
    memory: int = Field(default=256, strict=True, ge=64, description="in MiB")
    numa: int = Field(default=1, strict=True, ge=1, le=8, description="the number of NUMA nodes")
    cmdline: str = Field(default="", description="added to the kernel's command line")
    image: str = Field(default="busybox", description="the user space: busybox, debian or host")
    packages: Annotated[
        tuple[str, ...], BeforeValidator(_as_names), AfterValidator(_package_names)
    ] = Field(default=(), max_length=200, description="Debian packages for its user space")
    disks: Annotated[tuple[DiskSettings, ...], BeforeValidator(as_list)] = Field(
        default=(), description="its disks, each as `nvme,size=2G,format=ext4` or `image=FILE`"
    )
    devices: Annotated[tuple[str, ...], BeforeValidator(_as_names)] = Field(
        default=(), description="emulated devices by name, such as e1000e, or files like theirs"
    )
    peer: Annotated[Literal["none", "same", "base"], BeforeValidator(folded)] = Field(
        default="none", description="the kernel of a second, linked guest: `same` or `base`"
    )
    qemu_args: Annotated[tuple[str, ...], BeforeValidator(_as_words)] = Field(
        default=(), description="added to QEMU's command line"
    )
    share: Annotated[tuple[str, ...], BeforeValidator(as_list)] = Field(
        default=(), description="directories of the host to mount, each as `DIR` or `DIR:ro`"
    )
    net: StrictBool = Field(default=False, description="whether it reaches the network")
    timeout: float = Field(
        default=30,
        strict=True,
        gt=0,
        allow_inf_nan=False,
        description="seconds for each command; four times as long under emulation",
    )

    @property
    def device_files(self) -> tuple[str, ...]:
        return tuple(filter(is_device_file, self.devices))

    @property
    def disk_images(self) -> tuple[str, ...]:
        return tuple(disk.image for disk in self.disks if disk.image)

    def overridden_by(self, other: "GuestSettings") -> "GuestSettings":
        """These settings with those that `other` states. Command lines add up, as do all lists
        but the disks, which a check knows by their positions."""
        changes = {name: getattr(other, name) for name in other.model_fields_set}
        changes["cmdline"] = f"{self.cmdline} {other.cmdline}".strip()
        changes["share"] = (*self.share, *other.share)
        repeats = f" {shlex.join(other.qemu_args)} " in f" {shlex.join(self.qemu_args)} "
        sums = {
            "qemu_args": (*self.qemu_args, *(() if repeats else other.qemu_args)),
            "packages": tuple(dict.fromkeys((*self.packages, *other.packages))),
            "devices": (
                *self.devices,
                *(Counter(other.devices) - Counter(self.devices)).elements(),
            ),
        }
        return self.model_copy(update=changes | {name: sums[name] for name in sums if sums[name]})

    def with_files_in(self, directory: Path) -> "GuestSettings":
        """With the disk images and device files that are named relative to it made absolute."""

        def placed(name: str) -> str:
            return os.path.normpath(directory / os.path.expanduser(name))

        changes: dict[str, object] = {}
        if self.disk_images:
            changes["disks"] = tuple(
                disk.model_copy(update={"image": placed(disk.image)}) if disk.image else disk
                for disk in self.disks
            )
        if files := self.device_files:
            changes["devices"] = tuple(
                placed(name) if name in files else name for name in self.devices
            )
        return self.model_copy(update=changes)
