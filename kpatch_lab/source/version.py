"""Kernel version numbers, as users write them and as a Makefile states them."""

import re
from dataclasses import dataclass

from kpatch_lab.core.errors import InputError

_VERSION = re.compile(r"(v?)(\d+)\.(\d+)(?:\.(\d+))?(?:-rc(\d+))?")


@dataclass(frozen=True)
class Version:
    major: int
    minor: int
    point: int | None = None  # None stands for the newest point release at hand
    candidate: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Version | None":
        """`6.12` is any 6.12.y; `v6.12`, `6.12.122` and `6.13-rc1` are exact."""
        match = _VERSION.fullmatch(text)
        if not match:
            return None
        tagged, major, minor, point, candidate = match.groups()
        exact_point = int(point or 0) if tagged or point or candidate else None
        return cls(int(major), int(minor), exact_point, int(candidate) if candidate else None)

    @classmethod
    def of_makefile(cls, text: str, where: object) -> "Version":
        fields = dict(re.findall(r"^(\w+) *= *(\S*)", text[:2000], re.M))
        candidate = re.match(r"-rc(\d+)", fields.get("EXTRAVERSION", ""))
        try:
            return cls(
                int(fields["VERSION"]),
                int(fields["PATCHLEVEL"]),
                int(fields.get("SUBLEVEL") or 0),
                int(candidate[1]) if candidate else None,
            )
        except (KeyError, ValueError):
            raise InputError(f"{where} is no Linux tree: no Makefile states its version.") from None

    @property
    def line(self) -> str:
        return f"{self.major}.{self.minor}"

    def accepts(self, found: "Version") -> bool:
        same_line = (self.line, self.candidate) == (found.line, found.candidate)
        return same_line and self.point in (None, found.point)

    def __str__(self) -> str:
        point = f".{self.point}" if self.point else ""
        return self.line + point + (f"-rc{self.candidate}" if self.candidate else "")
