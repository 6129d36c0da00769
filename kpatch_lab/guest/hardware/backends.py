"""What stands behind a guest's devices on the host. It outlasts a power cut, and QEMU does not."""

import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from kpatch_lab.core.cache import Cache
from kpatch_lab.guest.hardware import nbd
from kpatch_lab.guest.hardware.disk_content import DiskContent
from kpatch_lab.guest.hardware.disk_images import DiskImage, disk_image
from kpatch_lab.guest.hardware.layout import ROOT_DISK, MachineLayout
from kpatch_lab.guest.qemu.command import QemuCommand, escaped


@dataclass(frozen=True)
class Hardware:
    layout: MachineLayout
    images: Mapping[str, DiskImage]  # by the disks' names
    root: Path | None
    scratch: Path  # for what the guest writes; /tmp may be held in memory

    @classmethod
    def of(cls, cache: Cache, layout: MachineLayout, root: Path | None) -> "Hardware":
        images = {slot.name: disk_image(cache, slot.disk) for slot in layout.slots if slot.disk}
        return cls(layout, images, root, cache.root)

    @property
    def identity(self) -> list[str]:
        """A booted kernel has read the partition tables, and mounted its root."""
        disks = [f"{image.size} {image.identity}" for image in self.images.values()]
        return disks + [str(self.root)] * bool(self.root) + ["linked"] * self.layout.linked


class Backends:
    def __init__(
        self, hardware: Hardware, cleanup: ExitStack, links: Sequence[socket.socket] = ()
    ) -> None:
        """A peer is given the `far_ends` of the first guest's links."""
        self.layout, self._root = hardware.layout, hardware.root
        self.disks = {
            name: DiskContent(image, hardware.scratch, cleanup)
            for name, image in hardware.images.items()
        }
        self._links, self.far_ends = list(links), list[socket.socket]()
        if self.layout.linked and not links:
            for _ in (slot for slot in self.layout.slots if slot.subnet):
                # In a stream, a power cut could leave half a frame behind.
                near, far = map(cleanup.enter_context, socket.socketpair(type=socket.SOCK_DGRAM))
                self._links.append(near)
                self.far_ends.append(far)

    def connect(
        self, command: QemuCommand, on_fault: Callable[[str], None], cleanup: ExitStack
    ) -> QemuCommand:
        """For one start of QEMU."""
        links = iter(self._links)
        for slot in self.layout.slots:
            if slot.name == ROOT_DISK and self._root:
                file = f"driver=file,filename={escaped(self._root)},read-only=on,locking=off"
                node = ["-blockdev", f"{file},node-name={slot.backend}"]
                command = command.extended(node, readable=[self._root])
            elif slot.disk:
                end = nbd.serve(self.disks[slot.name], on_fault, cleanup)
                server = f"driver=nbd,server.type=fd,server.str={end},discard=unmap"
                node = ["-blockdev", f"{server},node-name={slot.backend}"]
                command = command.extended(node, descriptors=[end])
            elif slot.subnet and self.layout.linked:
                end = next(links).fileno()
                link = ["-netdev", f"socket,id={slot.backend},fd={end}"]
                command = command.extended(link, descriptors=[end])
            elif slot.subnet:
                # QEMU answers in the peer's place, and lets nothing through.
                net = f"restrict=on,ipv6=off,net={slot.subnet}.0/24,host={slot.subnet}.2"
                command = command.extended(["-netdev", f"user,id={slot.backend},{net}"])
        return command

    def cut_power(self) -> None:
        for content in self.disks.values():
            with content.lock:
                content.cut_power()
