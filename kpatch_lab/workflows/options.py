"""What the user chose on top of a series."""

from dataclasses import dataclass
from pathlib import Path

from kpatch_lab.core.arch import DEFAULT_ARCH, Arch, load_arch
from kpatch_lab.series.model import Series

# Tried in this order for a series that names no base.
KNOWN_BASES = ("6.12", "7.3")


@dataclass(frozen=True)
class Options:
    base: str | None = None
    tree: Path | None = None
    arch: tuple[str, ...] = ()
    config: tuple[str, ...] = ()
    profile: str | None = None
    llvm: bool = False
    image: str | None = None
    timeout: float | None = None
    no_sandbox: bool = False
    gated: bool = False

    def declared_base(self, series: Series) -> str | None:
        stated = (part.base for part in reversed(series.stack) if part.base)
        return self.base or next(stated, series.trailers.base_commit)

    def chosen_profile(self, series: Series) -> str | None:
        stated = (part.profile for part in reversed(series.stack) if part.profile is not None)
        return next(stated, None) if self.profile is None else self.profile

    def architectures(self, series: Series) -> list[Arch]:
        return [
            load_arch(name) for name in dict.fromkeys(self.arch or series.arch or [DEFAULT_ARCH])
        ]
