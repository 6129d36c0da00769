"""A guest's disk, as a check uses it."""

from kpatch_lab.guest.hardware.disk_content import DiskContent
from kpatch_lab.guest.hardware.disk_images import SECTOR


class Disk:
    def __init__(self, name: str, content: DiskContent) -> None:
        self.name = name
        self.path = f"/dev/{name}"  # a link to the kernel's own name for it
        self.size = content.size
        self.content = content

    def __str__(self) -> str:
        return self.path

    def fail_reads(self, sectors: range | None = None) -> None:
        """From now on, each read that touches these 512-byte sectors, or any, is an I/O error."""
        with self.content.lock:
            self.content.failing_reads.append(self._in_bytes(sectors))

    def fail_writes(self, sectors: range | None = None) -> None:
        """Likewise for writes and discards."""
        with self.content.lock:
            self.content.failing_writes.append(self._in_bytes(sectors))

    def repair(self) -> None:
        """End all errors."""
        with self.content.lock:
            self.content.failing_reads.clear()
            self.content.failing_writes.clear()

    def _in_bytes(self, sectors: range | None) -> range:
        whole = range(self.size // SECTOR)
        sectors = whole if sectors is None else sectors
        if not isinstance(sectors, range):
            raise TypeError("the sectors are a range, as in range(8, 16)")
        if not sectors or sectors.step != 1 or sectors[0] not in whole or sectors[-1] not in whole:
            raise TypeError(f"{sectors} is no run of sectors within {whole}")
        return range(sectors.start * SECTOR, sectors.stop * SECTOR)
