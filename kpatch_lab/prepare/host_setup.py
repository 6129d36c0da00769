"""What this host brings for one architecture: a compiler, QEMU and a guest image."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from kpatch_lab.build.config.profiles import load_profile
from kpatch_lab.build.config.request import ConfigRequest, config_request
from kpatch_lab.build.external_modules import ModuleSource
from kpatch_lab.build.guest_sizing import room_for_config
from kpatch_lab.build.toolchain import Toolchain, find_toolchain
from kpatch_lab.core import capacity, events
from kpatch_lab.core.arch import Arch
from kpatch_lab.core.cache import Cache
from kpatch_lab.core.errors import InputError
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.guest.image.recipe import recipe_for
from kpatch_lab.guest.launcher import Launcher
from kpatch_lab.guest.qemu.command import find_qemu
from kpatch_lab.postmortem.terminal import require_terminal
from kpatch_lab.prepare.config.defconfig import request_for_guests
from kpatch_lab.prepare.host_access import guest_settings
from kpatch_lab.prepare.plan import Plan, RunPlan
from kpatch_lab.series.model import Series

_QEMU_OWN_MIB = 300
_LONGEST_TIMEOUT = 10_000_000


@dataclass(frozen=True)
class HostSetup:
    arch: Arch
    toolchain: Toolchain  # the kernel's
    launcher: Launcher
    request: ConfigRequest
    settings: GuestSettings
    sandboxed: bool
    defconfig: str | None = None  # the one that was asked for
    modules: tuple[ModuleSource, ...] = ()
    takes_shortcuts: bool = True

    def for_guests(self, stated: Iterable[GuestSettings]) -> "HostSetup":
        """With the options that guests need whose settings are these on top of its own."""
        guests = list(dict.fromkeys(map(self.settings.overridden_by, stated)))
        guests = [settings for settings in guests if settings != self.settings]
        request = request_for_guests(self.request, self.arch, guests, self.defconfig)
        for settings in guests:
            self.launcher.try_machine(settings, _has_acpi(request))
        return replace(self, request=request)

    @property
    def uses_kvm(self) -> bool:
        return self.launcher.qemu.accelerator.name == "kvm"

    @property
    def guests_at_once(self) -> int:
        threads = self.settings.cpus if self.uses_kvm else 1  # one emulates all of a guest's CPUs
        memory = self.settings.memory  # the detectors and QEMU take more
        guests = 1 if self.settings.peer == "none" else 2
        taken = (memory + max(memory, _QEMU_OWN_MIB)) << 20
        return capacity.jobs_that_fit(guests * threads, guests * taken)


def prepare_host(arch: Arch, series: Series, plan: Plan, sandboxed: bool) -> HostSetup:
    """Whatever is missing or misspelt comes out here, before minutes of building."""
    if plan.on_failure:
        require_terminal()
    if (plan.timeout or 0) > _LONGEST_TIMEOUT:
        raise InputError(f"A timeout may be at most {_LONGEST_TIMEOUT:,} seconds.")
    profile = load_profile(plan.chosen_profile(series))
    fragments = [fragment for part in series.stack for fragment in part.config]
    options = [*profile.options, *fragments, *plan.config]
    request = config_request(arch, options, plan.base_config, profile.detectors)
    request = request if plan.allows_werror else request.without_werror()
    settings = profile.fitted(guest_settings(series, plan))
    if request.whole:
        settings = room_for_config(settings, request.whole.options, plan.timeout is not None)
    recipe_for(arch, settings)
    if plan.defconfig and plan.base_config:
        raise InputError("--defconfig and --base-config both name the config to start from.")
    defconfig = None if plan.base_config else plan.chosen_defconfig(series)
    request = request_for_guests(request, arch, [settings], defconfig)
    modules = tuple(map(ModuleSource.read, plan.module))

    qemu = find_qemu(arch)
    events.note(str(qemu.accelerator))
    if plan.timeout:
        # Whoever types a timeout means it for this machine, so the scaling is undone.
        unscaled = plan.timeout / qemu.accelerator.timeout_scale
        settings = settings.overridden_by(GuestSettings(timeout=unscaled))
    launcher = Launcher(Cache.open(), find_toolchain(arch), qemu)
    if plan.races and not isinstance(plan, RunPlan):  # exercises are emulated anyway
        launcher = launcher.emulating()
    launcher.try_machine(settings, bool(plan.kernel) or _has_acpi(request))
    toolchain = find_toolchain(arch, llvm=True) if plan.llvm else launcher.toolchain
    return HostSetup(
        arch,
        toolchain,
        launcher,
        request,
        settings,
        sandboxed,
        defconfig,
        modules,
        not plan.no_shortcuts,
    )


def _has_acpi(request: ConfigRequest) -> bool:
    return {**(request.start or request.profile), **request.required}.get("ACPI") == "y"
