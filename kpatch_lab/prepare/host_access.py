"""Who may open the host to a guest."""

import shlex
from collections.abc import Iterable
from pathlib import Path

from kpatch_lab.core import events
from kpatch_lab.core.errors import InputError
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.guest.image.recipe import read_recipe
from kpatch_lab.guest.shares import parse_share, shares_of
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.series.directory import MANIFEST_NAME
from kpatch_lab.series.model import Series


def guest_settings(series: Series, plan: Plan) -> GuestSettings:
    """The manifests' settings with the command line's on top, and each path absolute."""
    declared = GuestSettings()
    for part in series.stack:
        declared = declared.overridden_by(_with_absolute_paths(part.guest, part.directory))
    typed = _with_absolute_paths(plan.guest, Path.cwd())
    settings = declared.overridden_by(typed)
    if _is_untrusted(series, plan):
        own = [part.directory for part in series.stack if part.directory]
        granted = _openings(settings, own)
        _refuse(MANIFEST_NAME, granted, _openings(typed, own))
        _refuse(MANIFEST_NAME, _openings_of_qemu(declared), _openings_of_qemu(typed))
        if granted:
            events.note(f"The series' kernel can {' and '.join(granted.values())}.")
    return settings


def vet_markers(series: Series, plan: Plan, markers: Iterable[GuestSettings]) -> None:
    typed = _openings_of_qemu(plan.guest.with_files_in(Path.cwd()))
    for stated in markers if _is_untrusted(series, plan) else ():
        _refuse("A guest marker", _openings_of_qemu(stated), typed)


def opens_the_host(series: Series, plan: Plan) -> bool:
    """Then the verdict depends on more than the series and the lab."""
    return any(
        settings.share
        or settings.net
        or read_recipe(settings.image).host_root
        or settings.disk_images
        or _openings_of_qemu(settings)
        for settings in (plan.guest, *(part.guest for part in series.stack))
    )


def _is_untrusted(series: Series, plan: Plan) -> bool:
    return not plan.trusts_series or any(part.fetched for part in series.stack)


def _refuse(asker: str, asked: dict[str, str], allowed: dict[str, str]) -> None:
    if unasked := [option for option in asked if option not in allowed]:
        what = " and ".join(asked[option] for option in unasked)
        raise InputError(
            f"{asker} would let the guest {what}. Under `gate`, and with patches that "
            "were fetched, only the command line can do that. If you trust the patches, add "
            + " ".join(unasked)
        )


def _with_absolute_paths(settings: GuestSettings, start: Path | None) -> GuestSettings:
    shares = tuple(str(parse_share(text, start)) for text in settings.share)
    settings = settings.with_files_in(start) if start else settings
    return settings.model_copy(update={"share": shares})


def _openings(settings: GuestSettings, own: Iterable[Path]) -> dict[str, str]:
    """The option for each way out of the guest, and what it allows. `own` is open anyway."""
    openings = {}
    if read_recipe(settings.image).host_root:
        openings[f"--image {settings.image}"] = "read all your files"
    for share in shares_of(settings.share):
        verb = "change" if share.writable else "read"
        openings[f"--share {shlex.quote(str(share))}"] = f"{verb} {share.path}"
    for image in settings.disk_images:
        if not any(Path(image).resolve().is_relative_to(top.resolve()) for top in own):
            openings[f"--disk {shlex.quote(f'image={image}')}"] = f"read {image}"
    if settings.net:
        openings["--net"] = "reach the network"
    return openings


def _openings_of_qemu(settings: GuestSettings) -> dict[str, str]:
    words = shlex.quote(shlex.join(settings.qemu_args))
    openings = {f"--qemu-args={words}": "use QEMU arguments"} if settings.qemu_args else {}
    for file in settings.device_files:
        openings[f"--device {shlex.quote(file)}"] = f"have the device in {file}"
    return openings
