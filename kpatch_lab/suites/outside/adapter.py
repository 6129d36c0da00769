"""What all outside suites have in common. vmimages/suites has a file and a script for each."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from pydantic import Field

from kpatch_lab.build.config.request import Config, parse_options
from kpatch_lab.build.userspace.libraries import find_libraries, read_elf
from kpatch_lab.build.userspace.selftests import pack_files
from kpatch_lab.core.arch import Arch
from kpatch_lab.core.data import VMIMAGES, Model, read_text, read_toml
from kpatch_lab.core.errors import InputError, LabError, suggestion
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.guest.image.recipe import read_recipe
from kpatch_lab.suites.cases import lab_fault
from kpatch_lab.suites.programs import observe_program, prepare, unpack
from kpatch_lab.suites.target import SuiteTarget
from kpatch_lab.verdict.observation import Observation

SUITES = VMIMAGES / "suites"
IN_GUEST = Path("/suite")


class _Needs(Model):
    guest: GuestSettings = GuestSettings()
    config: str = ""  # enabled where the tree allows


class _SuiteFile(_Needs):
    programs: tuple[str, ...] = ()  # the directories of those that any test may run
    kinds: dict[str, _Needs] = Field(default_factory=dict)


@dataclass(frozen=True)
class OutsideTest:
    name: str
    arguments: tuple[str, ...]  # for the suite's script
    kind: str = ""  # its file system or group
    programs: tuple[Path, ...] = ()  # its own


class Adapter(ABC):
    """One checkout. A subclass knows how its suite lists tests and gives results."""

    name: ClassVar[str]

    def __init__(self, directory: Path, selectors: Sequence[str]) -> None:
        self.directory = directory.resolve()
        self._file = read_toml(SUITES / f"{self.name}.toml", _SuiteFile)
        self.selected = {selector: self.select(selector.strip()) for selector in selectors}
        self._libraries: dict[tuple[Path, ...], bytes] = {}

    @abstractmethod
    def select(self, selector: str) -> list[OutsideTest]:
        """Raises if it selects nothing, or the checkout is not fit to be run."""

    @abstractmethod
    def judge(self, check_id: str, test: OutsideTest, output: str, code: int) -> Observation: ...

    @property
    def tests(self) -> list[OutsideTest]:
        return list(dict.fromkeys(test for own in self.selected.values() for test in own))

    @property
    def wished_options(self) -> Config:
        kinds = sorted({test.kind for test in self.tests} & self._file.kinds.keys())
        texts = (self._file.config, *(self._file.kinds[kind].config for kind in kinds))
        return parse_options("\n".join(texts), f"{self.name}.toml")

    def check_id(self, test: OutsideTest) -> str:
        return f"{self.name}::{test.name}"

    def guest_for(self, kind: str, user: GuestSettings) -> GuestSettings:
        """To go on top of `user`, whose first disk gives its bus and size to the suite's."""
        own = self._file.guest.overridden_by(self._file.kinds.get(kind, _Needs()).guest)
        shape = (
            user.disks[0].model_dump(include={"bus", "size"}, exclude_unset=True)
            if user.disks
            else {}
        )
        changes = {
            "disks": tuple(disk.model_copy(update=shape) for disk in own.disks),
            "packages": () if read_recipe(user.image).host_root else own.packages,
            "memory": max(own.memory, user.memory),
            "timeout": user.timeout if "timeout" in user.model_fields_set else own.timeout,
            "share": (f"{self.directory}:ro",),
        }
        return own.model_copy(update=changes)

    def run(self, target: SuiteTarget, test: OutsideTest) -> Observation:
        check_id, settings = self.check_id(test), target.settings

        def judge(output: str, code: int | None, stop: Observation | None) -> list[Observation]:
            return [stop or self.judge(check_id, test, output, code or 0)]

        script = f"cd {IN_GUEST}\n" + read_text(SUITES / f"{self.name}.sh")
        try:
            with target.snapshot.restore(settings.timeout) as guest:
                prepare(
                    guest, ["sh", "-c", read_text(SUITES / "mount.sh"), "sh", str(self.directory)]
                )
                prepare(
                    guest, ["tee", "/run/kernel.config"], target.kernel.config_file.read_bytes()
                )
                unpack(guest, self._libraries_for(target, test), settings)
                command = ["bash", "-c", script, self.name, *test.arguments]
                return observe_program(target, guest, check_id, command, settings.timeout, judge)
        except LabError as error:
            return lab_fault(check_id, error)

    def refuse_other_architecture(self, arch: Arch) -> None:
        """Its tests would fail on both kernels alike, and show nothing."""
        own = (program for test in self.tests for program in test.programs)
        machines = set()
        for elf in filter(None, map(read_elf, (*own, *self._common_programs))):
            if not arch.prebuilt or elf.machine[0] == arch.prebuilt.elf_machine:
                return
            machines.add(elf.machine[0])
        if machines:
            raise InputError(
                f"The programs in {self.directory} are built for "
                f"{min(machines).removeprefix('EM_').lower()}, but the guest is {arch.name}."
            )

    def require(self, *names: str, advice: str = "") -> None:
        for name in names:
            if not (self.directory / name).exists():
                what = advice or f"It is no checkout of {self.name}."
                raise InputError(f"{self.directory} has no {name}. {what}")

    def matching(
        self, selector: str, names: Iterable[str], groups: Mapping[str, list[str]]
    ) -> list[str]:
        """The tests of a group, or those whose names match."""
        names = list(names)
        found = groups.get(selector) or [name for name in names if fnmatchcase(name, selector)]
        if not found:
            padded = re.sub(r"(?<=/)\d+$", lambda number: number[0].zfill(3), selector)
            raise InputError(
                f"--{self.name} {selector} is no group or test in {self.directory}."
                + suggestion(padded, [*groups, *names])
            )
        return found

    @cached_property
    def _common_programs(self) -> tuple[Path, ...]:
        files = (path for top in self._file.programs for path in (self.directory / top).rglob("*"))
        return tuple(filter(is_program, files))

    def _libraries_for(self, target: SuiteTarget, test: OutsideTest) -> bytes:
        """They were linked on the host, against libraries that the guest's root may lack."""
        if test.programs not in self._libraries:
            programs = (*self._common_programs, *test.programs)
            found = find_libraries(target.launcher.toolchain, programs)
            self._libraries = {test.programs: pack_files(found.files)}
        return self._libraries[test.programs]


def is_program(path: Path) -> bool:
    return path.is_file() and bool(path.stat().st_mode & 0o100)
