"""Plugs a guest's devices in and out, and waits until its kernel has followed."""

from kpatch_lab.core.errors import suggestion
from kpatch_lab.guest.guest import Guest
from kpatch_lab.guest.hardware.layout import ROOT_DISK, MachineLayout, Slot
from kpatch_lab.guest.steps import SetupStep, script, take

_SECONDS_TO_APPEAR = 20


def arrival_steps(slot: Slot, scale: int) -> list[SetupStep]:
    """They wait for the kernel's driver, and name the disk or set up the interface."""
    patience = str(_SECONDS_TO_APPEAR * scale)
    if slot.device.uses("drive"):
        words = (slot.name, slot.serial, slot.device.serial_file, patience)
        return [script("disk", f"find {slot.name}", *words, tests_kernel=True)]
    if slot.subnet:
        purpose = f"bring up {slot.name}"
        return [script("interface", purpose, slot.mac, slot.address, patience, tests_kernel=True)]
    return []


class Hotplug:
    """For one start of QEMU."""

    def __init__(self, guest: Guest, layout: MachineLayout) -> None:
        self._guest = guest
        self._slots = {slot.name: slot for slot in layout.slots if slot.name != ROOT_DISK}
        self._absent = {slot.name for slot in layout.slots if not slot.device.can_be_saved}

    @property
    def has_devices(self) -> bool:
        return bool(self._slots)

    def plug_the_rest(self) -> None:
        """Those that a snapshot cannot hold."""
        for name in [name for name in self._slots if name in self._absent]:
            self.plug(name)

    def plug(self, name: str) -> None:
        guest, slot = self._guest, self._pluggable(name)
        if name not in self._absent:
            raise guest.lab_error(f"{name} is plugged in already.")
        if said := guest.machine.monitor(f"device_add {slot.qemu[-1]}").strip():
            raise guest.lab_error(f"QEMU cannot plug in {name}: {said}")
        self._absent.remove(name)
        for step in arrival_steps(slot, guest.timeout_scale):
            take(step, guest)

    def unplug(self, name: str, seconds: float | None) -> None:
        guest, slot = self._guest, self._pluggable(name)
        if name in self._absent:
            raise guest.lab_error(f"{name} is unplugged already.")
        option, config = guest.kernel.arch.qemu.pci_hotplug, guest.kernel.config
        if option and len(slot.qemu) == 1 and config and config.get(option) != "y":
            raise guest.lab_error(f"To unplug {name}, the kernel needs CONFIG_{option}.")
        guest.machine.remove_device(slot.id, seconds, f"the kernel to let go of {name}")
        self._absent.add(name)
        if slot.disk:
            # A PCI device goes only once its driver has let go; others are simply pulled out.
            take(script("no-disk", f"forget {name}", name), guest)

    def interface(self, name: str) -> str:
        slot = self._slot(name)
        if not slot.subnet:
            raise self._guest.lab_error(f"{name} is no network device.")
        found = self._guest.run(f"grep -ls {slot.mac} /sys/class/net/*/address").stdout
        assert found, f"the kernel has no interface for {name}"
        return str(found.split("/")[4])

    def _pluggable(self, name: str) -> Slot:
        slot = self._slot(name)
        if not slot.qemu or f"id={slot.id}" not in slot.qemu[-1].split(","):
            raise self._guest.lab_error(f"{name} cannot be plugged in or out.")
        return slot

    def _slot(self, name: str) -> Slot:
        if name not in self._slots:
            known = ", ".join(self._slots) or "none"
            raise self._guest.lab_error(
                f"The guest has no device {name!r}. Its `disks` and `devices` settings give it "
                f"{known}.{suggestion(name, self._slots)}"
            )
        return self._slots[name]
