"""The files in vmimages/devices, and those of the user's that are like them."""

from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, field_validator

from kpatch_lab.core.arch import Arch
from kpatch_lab.core.data import VMIMAGES, Model, read_toml
from kpatch_lab.core.errors import InputError, suggestion
from kpatch_lab.core.settings import as_list, is_device_file

_DEVICES = VMIMAGES / "devices"
FOR_BUS = {"virtio": "virtio-blk", "nvme": "nvme", "scsi": "virtio-scsi", "usb": "usb-storage"}


class Device(Model):
    # Values of -device. The last is what is plugged and unplugged.
    qemu: Annotated[tuple[str, ...], BeforeValidator(as_list)] = ()
    on_bus: bool = True  # whether the first sits on the machine's PCI or virtio bus
    machine: str = ""  # in the place of the architecture's
    cmdline: str = ""
    needs: dict[str, str] = Field(default_factory=dict)  # kernel options, each with its module
    serial_file: str = ""  # of a disk: where the kernel shows its serial, from /sys/block/NAME
    can_be_saved: bool = True  # if not, it is plugged in after each restore

    @field_validator("needs")
    @classmethod
    def _option_names(cls, needs: dict[str, str]) -> dict[str, str]:
        return {name.upper().removeprefix("CONFIG_"): module for name, module in needs.items()}

    def uses(self, placeholder: str) -> bool:
        return any(f"{{{placeholder}}}" in value for value in self.qemu)


class _DeviceFile(Device):
    arch: dict[str, Device] = Field(default_factory=dict)  # keys that differ there


def read_device(name: str, arch: Arch) -> Device:
    """`name` is a shipped device's, or a file's."""
    known = sorted(path.stem for path in _DEVICES.glob("*.toml"))
    if name not in known and not is_device_file(name):
        raise InputError(
            f"Unknown device {name!r}; there is {', '.join(known)}.{suggestion(name, known)}"
        )
    file = read_toml(_DEVICES / f"{name}.toml" if name in known else Path(name), _DeviceFile)
    if not (file.qemu or file.machine or file.arch):
        raise InputError(f"{name} describes no device: it lacks the key `qemu`.")
    own = file.arch.get(arch.name, Device()).model_dump(exclude_unset=True)
    device = Device(**file.model_dump(exclude={"arch"}) | own)
    lacks_bus = device.on_bus and not device.uses("virtio") and not arch.qemu.pci_hotplug
    if lacks_bus or not (device.qemu or device.machine):
        raise InputError(f"A guest of {arch.name} cannot have the device {name}.")
    if device.uses("drive") and not (device.serial_file and device.uses("serial")):
        raise InputError(f"{name}: a disk needs {{serial}} and serial_file, to be found by.")
    return device
