"""A bug whose files have been fetched."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class SyzbotBug:
    link: str
    report: Path
    config: Path
    reproducer: Path | None
    commit: str
    repository: str  # its URL; empty if only a mail was to be had
    assets: dict[str, str] = field(default_factory=dict)  # URLs of "kernel image" and "vmlinux"
    cause: tuple[str, str] | None = None  # the id and subject that syzbot's own bisection gave
