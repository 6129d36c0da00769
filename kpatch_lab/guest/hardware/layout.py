"""Which devices a guest's settings come to, and QEMU's arguments for them."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from kpatch_lab.core.arch import Arch
from kpatch_lab.core.errors import InputError
from kpatch_lab.core.settings import DiskSettings, GuestSettings
from kpatch_lab.guest.hardware.devices import FOR_BUS, Device, read_device
from kpatch_lab.guest.hardware.disk_images import file_system
from kpatch_lab.guest.image.recipe import Need, host_needs

ROOT_DISK = "root-disk"
_MOST_DEVICES = 12  # a PCIe machine has I/O ports for hardly more
_FIRST_SUBNET = 10
_PLACEHOLDER = re.compile(r"\{(id|drive|serial|netdev|mac|virtio)\}")


@dataclass(frozen=True)
class Slot:
    """One device of one guest."""

    name: str  # as a check knows it: disk0, e1000e, e1000e-2
    feature: str  # as the user asked for it
    number: int
    device: Device
    qemu: tuple[str, ...]  # the device's, filled in
    disk: DiskSettings | None  # the root disk has none
    subnet: str  # of a network interface, without its last byte
    host: int  # that byte

    @property
    def id(self) -> str:
        return f"slot{self.number}"

    @property
    def backend(self) -> str:
        return f"backend{self.number}"

    @property
    def serial(self) -> str:
        return f"kpatch-lab-{self.number:02}"

    @property
    def mac(self) -> str:
        return f"52:54:00:00:{self.number:02x}:{self.host:02x}"

    @property
    def address(self) -> str:
        return f"{self.subnet}.{self.host}"


@dataclass(frozen=True)
class MachineLayout:
    machine: str
    slots: tuple[Slot, ...]
    has_ports: bool  # on PCIe, only a device behind a port can be unplugged
    linked: bool  # whether its interfaces lead to a peer's
    needs: tuple[Need, ...]  # all that the settings ask of the kernel

    @property
    def cmdline(self) -> str:
        return " ".join(dict.fromkeys(filter(None, (slot.device.cmdline for slot in self.slots))))

    @property
    def can_be_saved(self) -> bool:
        return all(slot.device.can_be_saved for slot in self.slots)

    def arguments(self) -> Iterator[str]:
        """Without the backends, which each start of QEMU gets anew."""
        for slot in sorted(self.slots, key=lambda slot: slot.device.on_bus):  # an IOMMU goes first
            if self.has_ports and slot.device.on_bus and slot.qemu:
                port = f"id={slot.id}-port,chassis={slot.number + 1}"
                yield from ("-device", f"pcie-root-port,{port}")
            for value in slot.qemu if slot.device.can_be_saved else slot.qemu[:-1]:
                yield from ("-device", value)


def lay_out(
    arch: Arch, settings: GuestSettings, acpi: bool = False, is_peer: bool = False
) -> MachineLayout:
    wanted = _wanted(arch, settings)
    if len(wanted) > _MOST_DEVICES:
        raise InputError(f"A guest takes at most {_MOST_DEVICES} disks and devices.")
    machines = {device.machine for _, _, device, _ in wanted} - {""}
    if len(machines) > 1:
        raise InputError(f"The devices ask for different machines: {', '.join(sorted(machines))}.")
    usual = (acpi and arch.qemu.acpi_machine) or arch.qemu.machine
    machine = machines.pop() if machines else usual
    has_ports = machine.partition(",")[0] in arch.qemu.pcie_machines
    virtio = "pci" if arch.qemu.pci_hotplug else arch.qemu.virtio_transport

    slots: list[Slot] = []
    times = Counter[str]()
    for number, (name, feature, device, disk) in enumerate(wanted):
        times[name] += 1
        name = f"{name}-{times[name]}" if times[name] > 1 else name
        interfaces = sum(bool(slot.subnet) for slot in slots)
        subnet = f"10.0.{_FIRST_SUBNET + interfaces}" if device.uses("netdev") else ""
        slot = Slot(name, feature, number, device, (), disk, subnet, 2 if is_peer else 1)
        slots.append(replace(slot, qemu=_filled_in(slot, virtio, has_ports)))
    needs = (*host_needs(settings), *_needs(arch, settings, slots))
    return MachineLayout(machine, tuple(slots), has_ports, settings.peer != "none", needs)


def _wanted(
    arch: Arch, settings: GuestSettings
) -> list[tuple[str, str, Device, DiskSettings | None]]:
    """Each device's name, the option that asks for it, and what is on it if it is a disk."""
    wanted: list[tuple[str, str, Device, DiskSettings | None]] = [
        (f"disk{number}", f"--disk {disk.bus}", read_device(FOR_BUS[disk.bus], arch), disk)
        for number, disk in enumerate(settings.disks)
    ]
    for name in settings.devices:
        device, short = read_device(name, arch), Path(name).stem
        disk = DiskSettings() if device.uses("drive") else None
        wanted.append((short, f"--device {short}", device, disk))
    if settings.peer != "none" and not any(device.uses("netdev") for _, _, device, _ in wanted):
        wanted.append(("virtio-net", "--peer", read_device("virtio-net", arch), None))
    if settings.packages:
        wanted.append((ROOT_DISK, "--package", read_device(FOR_BUS["virtio"], arch), None))
    return wanted


def _filled_in(slot: Slot, virtio: str, has_ports: bool) -> tuple[str, ...]:
    values = {"id": slot.id, "serial": slot.serial, "mac": slot.mac, "virtio": virtio}
    values |= dict.fromkeys(("drive", "netdev"), slot.backend)
    filled = [_PLACEHOLDER.sub(lambda found: values[found[1]], text) for text in slot.device.qemu]
    if filled and has_ports and slot.device.on_bus:
        filled[0] += f",bus={slot.id}-port"
    return tuple(filled)


def _needs(arch: Arch, settings: GuestSettings, slots: list[Slot]) -> Iterator[Need]:
    for slot in slots:
        needs = dict(slot.device.needs)
        if not slot.device.can_be_saved and arch.qemu.pci_hotplug:
            needs[arch.qemu.pci_hotplug] = ""
        if slot.device.uses("virtio") and arch.qemu.pci_hotplug:
            needs = {"VIRTIO_PCI": "virtio_pci"} | needs
        yield from (Need(slot.feature, option, module) for option, module in needs.items())
        if slot.disk and (name := slot.disk.format):
            own = file_system(name).needs.items()
            yield from (Need(f"format={name}", option, module) for option, module in own)
    if settings.numa > 1:
        yield Need(f"numa={settings.numa}", "NUMA", "")
