"""Who may open the host to a guest, and the kernel options that it takes."""

import shlex
from dataclasses import replace
from pathlib import Path

from kpatch_lab.build.config.request import ConfigRequest, parse_options
from kpatch_lab.core import events
from kpatch_lab.core.errors import InputError
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.guest.image.recipe import host_access, kernel_needs, reaches_host, read_recipe
from kpatch_lab.guest.shares import parse_share, shares_of
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.series.directory import MANIFEST_NAME
from kpatch_lab.series.model import Series


def guest_settings(series: Series, plan: Plan) -> GuestSettings:
    """The manifests' settings with the command line's on top, and each share's path absolute."""
    declared = GuestSettings()
    for part in series.stack:
        declared = declared.overridden_by(_with_absolute_shares(part.guest, part.directory))
    typed = _with_absolute_shares(plan.guest, Path.cwd())
    settings = declared.overridden_by(typed)

    granted = _openings(settings)
    if not plan.trusts_series or any(part.fetched for part in series.stack):
        allowed = _openings(typed)
        if unasked := [option for option in granted if option not in allowed]:
            what = " and ".join(granted[option] for option in unasked)
            raise InputError(
                f"{MANIFEST_NAME} would let the guest {what}. Under `gate`, and with patches that "
                "were fetched, only the command line can do that. If you trust the patches, add "
                + " ".join(unasked)
            )
        if granted:
            events.note(f"The series' kernel can {' and '.join(granted.values())}.")
    return settings


def opens_the_host(series: Series, plan: Plan) -> bool:
    return any(
        settings.share or settings.net or read_recipe(settings.image).host_root
        for settings in (plan.guest, *(part.guest for part in series.stack))
    )


def _with_absolute_shares(settings: GuestSettings, start: Path | None) -> GuestSettings:
    shares = tuple(str(parse_share(text, start)) for text in settings.share)
    return settings.model_copy(update={"share": shares})


def _openings(settings: GuestSettings) -> dict[str, str]:
    """The option for each way out of the guest, and what it allows."""
    openings = {}
    if read_recipe(settings.image).host_root:
        openings[f"--image {settings.image}"] = "read all your files"
    for share in shares_of(settings.share):
        verb = "change" if share.writable else "read"
        openings[f"--share {shlex.quote(str(share))}"] = f"{verb} {share.path}"
    if settings.net:
        openings["--net"] = "reach the network"
    return openings


def request_for_guest(request: ConfigRequest, settings: GuestSettings) -> ConfigRequest:
    """`request` with what the guest needs. The user's own choices stay, such as a module."""
    needs = list(kernel_needs(settings))
    for need in needs:
        if request.required.get(need.option) == "n":
            raise InputError(f"{need.feature} needs CONFIG_{need.option}, which is set to be off.")
    wanted = parse_options(host_access().config, "access.toml") if reaches_host(settings) else {}
    wanted |= {need.option: "y" for need in needs}
    added = {name: value for name, value in wanted.items() if name not in request.required}
    # As part of the profile they come without the many options that default to y beneath them.
    return replace(
        request, profile={**request.profile, **added}, required={**added, **request.required}
    )
