"""Which of the lab's two configs a series gets, and the options that its guests add."""

from collections.abc import Sequence
from dataclasses import replace

from kpatch_lab.build.config.request import STANDARD, ConfigRequest, parse_options
from kpatch_lab.core.arch import Arch
from kpatch_lab.core.errors import InputError
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.guest.hardware.layout import lay_out
from kpatch_lab.guest.image.recipe import Need, host_access, reaches_host

# Each changes a structure that nearly every file of the small config includes.
SUBSYSTEMS = (
    *("NET", "BLOCK", "NAMESPACES", "CGROUPS", "NUMA"),
    *("BPF_SYSCALL", "IO_URING", "FAULT_INJECTION"),
)


def request_for_guests(
    request: ConfigRequest, arch: Arch, guests: Sequence[GuestSettings], defconfig: str | None
) -> ConfigRequest:
    """`request` with what the guests need. The user's own choices stay, such as a module."""
    needs = [need for settings in guests for need in lay_out(arch, settings).needs]
    for need in needs:
        if request.required.get(need.option) == "n":
            raise InputError(f"{need.feature} needs CONFIG_{need.option}, which is set to be off.")
    if defconfig == STANDARD or (needs and not defconfig and may_be_standard(request, arch)):
        request = request.as_standard(arch)
    opens = any(reaches_host(settings) or settings.packages for settings in guests)
    return _with_needs(request, needs, opens and not request.standard)


def may_be_standard(request: ConfigRequest, arch: Arch) -> bool:
    """Not if the user has turned off one of its options, which others there may select."""
    own = request.as_standard(arch).profile.keys() - request.profile.keys()
    return not request.whole and all(request.required.get(name) != "n" for name in own)


def _with_needs(request: ConfigRequest, needs: Sequence[Need], opens: bool) -> ConfigRequest:
    wanted = parse_options(host_access().config, "access.toml") if opens else {}
    wanted |= {need.option: "y" for need in needs}
    present = {*request.required, *(request.profile if request.standard else ())}
    added = {name: value for name, value in wanted.items() if name not in present}
    # As part of the profile they come without the many options that default to y beneath them.
    return replace(
        request, profile={**request.profile, **added}, required={**added, **request.required}
    )
