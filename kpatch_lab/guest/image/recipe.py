"""The files in vmimages/images, and what a guest's settings need of its kernel."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from pydantic import Field

from kpatch_lab.core.arch import Arch
from kpatch_lab.core.data import VMIMAGES, Model, read_toml
from kpatch_lab.core.errors import InputError, suggestion
from kpatch_lab.core.settings import GuestSettings

IMAGES = VMIMAGES / "images"
STEPS = IMAGES / "steps"
_RELEASE = "[a-z]+"

Modules = dict[str, str]  # a kernel option, and the module that it makes, if it can be modular


class StaticProgram(Model):
    package: str
    override: str  # the environment variable that names a binary of the user's own


class DebianRoot(Model):
    packages: tuple[str, ...]
    release: str | None = Field(default=None, pattern=f"^{_RELEASE}$")  # or else the host's
    leave_out: tuple[str, ...] = ()  # globs
    links: dict[str, str] = Field(default_factory=dict)


class ImageRecipe(Model):
    """Either an initramfs, or a root to change to from the initramfs that `boots` names."""

    setup: tuple[str, ...] = ()
    directories: tuple[str, ...] = ()
    files: dict[str, str] = Field(default_factory=dict)
    programs: dict[str, StaticProgram] = Field(default_factory=dict)
    boots: str | None = None
    host_root: bool = False
    debian: DebianRoot | None = None
    needs: Modules = Field(default_factory=dict)


class HostAccess(Model):
    config: str
    share: Modules
    net: Modules
    packages: Modules


@dataclass(frozen=True)
class Need:
    feature: str  # as the user would ask for it
    option: str
    module: str


def read_recipe(image: str) -> ImageRecipe:
    """`image` is NAME, or NAME:RELEASE for a Debian root."""
    name, colon, release = image.partition(":")
    known = sorted(path.stem for path in IMAGES.glob("*.toml"))
    if name not in known:
        raise InputError(
            f"Unknown image {name!r}; there is {', '.join(known)}.{suggestion(name, known)}"
        )
    recipe = read_toml(IMAGES / f"{name}.toml", ImageRecipe)
    if not colon:
        return recipe
    if not (recipe.debian and re.fullmatch(_RELEASE, release)):
        raise InputError(f"{image!r} names no release of a Debian root, as debian:trixie does.")
    root = recipe.debian.model_copy(update={"release": release})
    return recipe.model_copy(update={"debian": root})


def recipe_of(settings: GuestSettings) -> ImageRecipe:
    """Packages are added to a Debian root, which then takes the place of busybox."""
    if not settings.packages:
        return read_recipe(settings.image)
    recipe = read_recipe("debian" if settings.image == "busybox" else settings.image)
    if not recipe.debian:
        raise InputError(f"The image {settings.image} is not made of packages, so it takes none.")
    packages = sorted({*recipe.debian.packages, *settings.packages, "kmod"})
    root = recipe.debian.model_copy(update={"packages": tuple(packages)})
    return recipe.model_copy(update={"debian": root})


def recipe_for(arch: Arch, settings: GuestSettings) -> ImageRecipe:
    recipe, name = recipe_of(settings), settings.image
    if recipe.host_root and not arch.is_native:
        raise InputError(
            f"The image {name} has this machine's programs, and a guest of {arch.name} cannot run "
            "them. --image debian works on every architecture."
        )
    return recipe


@cache
def host_access() -> HostAccess:
    return read_toml(STEPS / "access.toml", HostAccess)


def reaches_host(settings: GuestSettings) -> bool:
    return bool(settings.net or settings.share or recipe_of(settings).host_root)


def host_needs(settings: GuestSettings) -> Iterator[Need]:
    """What it takes to get the host's files and network."""
    recipe, access = recipe_of(settings), host_access()
    features = {
        f"--image {settings.image}": (access.share if recipe.host_root else {}) | recipe.needs,
        "--share": access.share if settings.share else {},
        "--net": access.net if settings.net else {},
        "--package": access.packages if settings.packages else {},
    }
    for feature, modules in features.items():
        yield from (Need(feature, option, module) for option, module in modules.items())
