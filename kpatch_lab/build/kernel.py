"""A built kernel, as it lies in the store."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kpatch_lab.build.config.request import Config, parse_options
from kpatch_lab.build.objects.records import inside
from kpatch_lab.core.arch import Arch
from kpatch_lab.core.cache import file_sha256
from kpatch_lab.core.data import Model

GIVEN_IMAGE = "image"  # a prebuilt kernel's, or another than the architecture's usual one
EXTERNAL_MODULES = "external-modules"
MODULE_SOURCES = "module-sources.json"
STAND_INS = "stand-ins"
IMAGE_DIGEST = "image-sha256"
_PREBUILT = "prebuilt.json"


class Prebuilt(Model):
    """What was found out about a kernel that was built elsewhere."""

    arch: str
    size_in_memory: int
    why_no_drgn: str  # empty if nothing is known to be missing
    notes: tuple[str, ...]

    @classmethod
    def read(cls, directory: Path) -> "Prebuilt | None":
        path = directory / _PREBUILT
        return cls.model_validate_json(path.read_bytes()) if path.exists() else None

    def write(self, directory: Path) -> None:
        (directory / _PREBUILT).write_text(self.model_dump_json(), encoding="utf-8")


@dataclass(frozen=True)
class Kernel:
    directory: Path
    arch: Arch

    @property
    def key(self) -> str:
        return self.directory.name

    @cached_property
    def prebuilt(self) -> Prebuilt | None:
        return Prebuilt.read(self.directory)

    @property
    def vmlinux(self) -> Path:
        """A prebuilt kernel may lack it."""
        return self.directory / "vmlinux"

    @property
    def image(self) -> Path:
        given = self.directory / GIVEN_IMAGE
        return given if given.exists() else self.directory / Path(self.arch.image).name

    @property
    def config_file(self) -> Path:
        return self.directory / "config"

    @property
    def build_log(self) -> Path:
        return self.directory / "build.log"

    @property
    def headers(self) -> Path:
        """The tree's installed UAPI headers. Where it is empty, the compiler's own are used."""
        return self.directory / "include"

    @property
    def guest_files(self) -> Path:
        """What this kernel adds to the guest's root: its modules, without debug info."""
        return self.directory / "root"

    @cached_property
    def debug_modules(self) -> dict[str, Path]:
        """Modules with their debug info, by the name that the kernel gives them."""
        found = (self.directory / "modules").rglob("*.ko")
        return {path.stem.replace("-", "_"): path for path in found}

    @cached_property
    def external_modules(self) -> tuple[str, ...]:
        """Those of --module, which a guest loads as it boots."""
        return tuple(self._optional(EXTERNAL_MODULES).split())

    @cached_property
    def module_sources(self) -> dict[str, str]:
        """The C of --module, by the paths in its debug info."""
        return dict(json.loads(self._optional(MODULE_SOURCES) or "{}"))

    @cached_property
    def stand_ins(self) -> tuple[str, ...]:
        """Modules in the place of built-in code. A guest loads them first, and keeps them."""
        return tuple(self._optional(STAND_INS).split())

    @cached_property
    def shared_image(self) -> str:
        """The digest of its image, if another kernel has the same."""
        return self._optional(IMAGE_DIGEST)

    @property
    def image_digest(self) -> str:
        return self.shared_image or file_sha256(self.image)

    @cached_property
    def release(self) -> str:
        return inside((self.directory / "release").read_text().strip())

    @cached_property
    def config(self) -> Config:
        """Empty for a prebuilt kernel whose config is unknown."""
        return parse_options(self.config_file.read_text(encoding="utf-8"), str(self.config_file))

    @cached_property
    def compiled_files(self) -> frozenset[str]:
        return frozenset((self.directory / "compiled").read_text().splitlines())

    def _optional(self, name: str) -> str:
        path = self.directory / name
        return path.read_text() if path.exists() else ""
