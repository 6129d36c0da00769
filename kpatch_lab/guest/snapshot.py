"""Boots a kernel once, and starts every later guest from the saved state."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.build.toolchain import Toolchain
from kpatch_lab.core.cache import Cache, digest
from kpatch_lab.core.errors import GuestFailure, KpatchLabError
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.guest.agent import Agent
from kpatch_lab.guest.guest import Guest, Health
from kpatch_lab.guest.image import Image, make_image
from kpatch_lab.guest.machine import Machine
from kpatch_lab.guest.qemu_command import Qemu

_BOOT_TIMEOUT = 30


class BootFailed(KpatchLabError):
    """The kernel did not get as far as the agent."""

    def __init__(self, failure: GuestFailure, console: str) -> None:
        super().__init__(str(failure))
        self.failure = failure
        self.console = console


@dataclass(frozen=True)
class Snapshot:
    kernel: Kernel
    argv: tuple[str, ...]
    folder: Path
    timeout_scale: int

    @property
    def boot_log(self) -> str:
        return (self.folder / "console.log").read_text(encoding="utf-8")

    @property
    def health(self) -> Health:
        return Health(**json.loads((self.folder / "health.json").read_text()))

    @contextmanager
    def restore(self, timeout: float | None) -> Iterator[Guest]:
        with ExitStack() as cleanup:
            guest = _launch(
                self.kernel, [*self.argv, "-incoming", "defer"], self.timeout_scale, cleanup
            )
            guest.default_timeout = timeout
            guest.machine.restore(self.folder / "state")
            guest.machine.execute("cont")
            yield guest


class Launcher:
    """Makes the guests of one architecture."""

    def __init__(self, cache: Cache, toolchain: Toolchain, qemu: Qemu) -> None:
        self.cache = cache
        self.toolchain = toolchain
        self.qemu = qemu
        self._images: dict[str, Image] = {}

    def image(self, name: str) -> Image:
        if name not in self._images:
            self._images[name] = make_image(self.cache, self.toolchain, name)
        return self._images[name]

    def snapshot(self, kernel: Kernel, settings: GuestSettings) -> Snapshot:
        """The booted `kernel`, from the cache or by booting it now."""
        image = self.image(settings.image)
        initramfs = image.initramfs_for(self.cache, kernel)
        argv = (self.qemu.program, *self.qemu.machine_arguments(settings, kernel.image, initramfs))
        scale = self.qemu.accelerator.timeout_scale

        def boot(into: Path) -> None:
            with ExitStack() as cleanup:
                guest = _launch(kernel, list(argv), scale, cleanup)
                guest.default_timeout = max(_BOOT_TIMEOUT, settings.timeout)
                try:
                    guest.boot(image.setup)
                    health = guest.settle()
                except GuestFailure as failure:
                    raise BootFailed(failure, guest.console) from failure
                (into / "console.log").write_text(guest.console, encoding="utf-8")
                (into / "health.json").write_text(json.dumps(asdict(health)))
                guest.machine.save(into / "state")

        key = digest(*argv, *image.setup, self.qemu.version, self._host_identity())
        return Snapshot(kernel, argv, self.cache.entry("snapshots", key, boot), scale)

    def _host_identity(self) -> str:
        """Under KVM the guest has seen the host's CPU, and a cache may move to another host."""
        if self.qemu.accelerator.name != "kvm":
            return ""
        return Path("/proc/sys/kernel/random/boot_id").read_text()


def _launch(kernel: Kernel, argv: list[str], scale: int, cleanup: ExitStack) -> Guest:
    machine = Machine(argv, cleanup)
    agent = Agent(machine.sockets["agent"], machine.watch)
    cleanup.callback(agent.close)
    return Guest(kernel, machine, agent, scale)
