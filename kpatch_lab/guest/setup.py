"""What a booted guest is given: network, devices, another root, and the host's directories."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from kpatch_lab.build.config.request import Config
from kpatch_lab.build.kernel import Kernel
from kpatch_lab.core import events
from kpatch_lab.core.errors import GuestFailure, InputError
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.guest.agent import FrameKind
from kpatch_lab.guest.guest import Guest
from kpatch_lab.guest.hardware.hotplug import arrival_steps
from kpatch_lab.guest.hardware.layout import ROOT_DISK, MachineLayout
from kpatch_lab.guest.image.debian import NEW_ROOT
from kpatch_lab.guest.image.recipe import Need, recipe_of
from kpatch_lab.guest.qemu.command import NET_MAC
from kpatch_lab.guest.shares import Share, shares_of
from kpatch_lab.guest.steps import STEP_TIMEOUT, SetupStep, script, take

_HOME = "/root"
_ROOT_TAG = "root"
_GO_HOME = SetupStep(f"change to {_HOME}", (_HOME,), FrameKind.CHDIR)


@dataclass(frozen=True)
class GuestSetup:
    """QEMU will not save a guest that has 9p mounted, so some steps wait for each restore."""

    exports: tuple[tuple[str, Share], ...]  # each with its 9p tag
    before_saving: tuple[SetupStep, ...]
    after_restoring: tuple[SetupStep, ...]
    unverified: str  # the options that a kernel of unknown config is hoped to have

    def prepare(self, guest: Guest) -> None:
        """The last part of the boot, so a kernel that stops here does not boot."""
        for step in self.before_saving:
            self._take(step, guest)

    def complete(self, guest: Guest) -> None:
        """No check has begun yet, so whatever goes wrong here must not count as its failure."""
        try:
            for step in self.after_restoring:
                self._take(step, guest)
            if self.exports:
                self._take(_GO_HOME, guest)
                self._enter_current_directory(guest)
        except GuestFailure as failure:
            why = f"The guest stopped while it mounted the host's files: {failure}"
            raise guest.lab_error(why) from failure

    def _enter_current_directory(self, guest: Guest) -> None:
        try:
            if directory := self._in_guest(Path.cwd()):
                timeout = STEP_TIMEOUT * guest.timeout_scale
                guest.agent.request(FrameKind.CHDIR, str(directory), timeout)
        except OSError:
            events.note(f"The guest lacks the current directory, so commands start in {_HOME}.")

    def _take(self, step: SetupStep, guest: Guest) -> None:
        hint = f"\nThis kernel's config is unknown. It needs {self.unverified}."
        take(step, guest, hint if self.unverified else "")

    def _in_guest(self, directory: Path) -> Path | None:
        """`directory` has no links in its path, but a share may have been named through one."""
        for _, share in reversed(self.exports):
            if directory.is_relative_to(real := share.path.resolve()):
                return share.path / directory.relative_to(real)
        return None


def exports_of(settings: GuestSettings) -> tuple[tuple[str, Share], ...]:
    shares = [(f"share{n}", share) for n, share in enumerate(shares_of(settings.share))]
    root = [(_ROOT_TAG, Share(Path("/"), writable=False))] if recipe_of(settings).host_root else []
    return (*root, *shares)


def plan_setup(
    kernel: Kernel, settings: GuestSettings, layout: MachineLayout, scale: int
) -> GuestSetup:
    """Raises if `kernel` cannot give what `settings` ask for.

    A setting that takes effect after the boot adds a step here: to `early`, which is part of the
    snapshot's key, or to `late`.
    """
    recipe, exports = recipe_of(settings), exports_of(settings)
    config, needs = kernel.config, list(layout.needs)  # a prebuilt kernel's may be unknown
    # Built-in code whose init function fails does not stop the boot either.
    early = _optional_module_steps(kernel.stand_ins)
    early += (
        _module_steps(config, needs)
        if config
        else _optional_module_steps(need.module for need in needs if need.module)
    )
    if early or recipe.boots or exports or settings.net or layout.slots:
        early.append(script("tools", "install its tools", shell="/bin/sh"))
    early += (
        SetupStep(f"load the module {name}", ("modprobe", name), tests_kernel=True)
        for name in kernel.external_modules
    )
    if settings.net:
        early.append(script("network", "set up its network", NET_MAC))
    for slot in layout.slots:
        early += arrival_steps(slot, scale) if slot.device.can_be_saved else ()

    late: list[SetupStep] = []
    in_new_root = late if recipe.host_root else early
    if recipe.host_root:
        in_new_root += _change_root(script("host-root", "mount the host's root", _ROOT_TAG))
    elif settings.packages:
        # In a guest, kmod would take minutes to index a distribution's modules.
        loader = "busybox" if kernel.prebuilt else "kmod"
        in_new_root += _change_root(script("disk-root", "mount its root", ROOT_DISK), loader)
    elif recipe.debian:
        in_new_root += _change_root(script("unpacked-root", "mount its root"))
    if settings.net:
        in_new_root.append(script("resolver", "write /etc/resolv.conf"))
    for tag, share in exports:
        if tag != _ROOT_TAG:
            late.append(script("share", f"mount {share.path}", tag, str(share.path), share.mode))
    unverified = "" if config else _options(needs)
    return GuestSetup(exports, tuple(early), tuple(late), unverified)


def _module_steps(config: Config, needs: list[Need]) -> list[SetupStep]:
    if lacking := [need for need in needs if config.get(need.option, "n") == "n"]:
        feature = lacking[0].feature
        options = _options(need for need in lacking if need.feature == feature)
        raise InputError(
            f"{feature} needs {options}, which this kernel is built without. The lab adds such "
            "options to a kernel that it builds, when an option, series.toml or a marker asks."
        )
    modular = {
        need.module: need.option for need in needs if need.module and config[need.option] == "m"
    }
    return [
        SetupStep(f"load {module}, the module of CONFIG_{option}", ("modprobe", module))
        for module, option in modular.items()
    ]


def _optional_module_steps(modules: Iterable[str]) -> list[SetupStep]:
    attempt = ("sh", "-c", 'modprobe "$0" || true')
    return [SetupStep(f"load {module}", (*attempt, module)) for module in dict.fromkeys(modules)]


def _options(needs: Iterable[Need]) -> str:
    return ", ".join(dict.fromkeys(f"CONFIG_{need.option}" for need in needs))


def _change_root(mount: SetupStep, module_loader: str = "busybox") -> Iterable[SetupStep]:
    return (
        mount,
        script("leave", "mount /proc, /sys and /dev in its new root"),
        SetupStep("change its root", (f"/{NEW_ROOT}",), FrameKind.SWITCH_ROOT),
        script("arrive", "set up its new root", module_loader),
        _GO_HOME,
    )
