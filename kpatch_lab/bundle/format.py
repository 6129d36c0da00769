"""A bundle: a gzipped tar archive of bundle.json, result.json and the files that these name."""

import gzip
import hashlib
import io
import json
import os
import tarfile
import zlib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from kpatch_lab.core.cache import write_atomically
from kpatch_lab.core.data import Model, read_text, validated
from kpatch_lab.core.errors import InputError
from kpatch_lab.core.policy import Policy
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.verdict.races import Order

FORMAT = 1
INDEX = "bundle.json"
SUMS = "SHA256SUMS"
FILE_OPTIONS = ("base_config", "reproducer", "report")
_MOST_BYTES = 256 << 20
_MOST_FILES = 20_000


def _inside(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in name:
        raise ValueError(f"{name!r} leads out of the bundle")
    return name


_MemberPath = Annotated[str, AfterValidator(_inside)]
# Any other text would be taken for the name of a file on this host.
ConfigLine = Annotated[str, Field(pattern=r"^(# )?CONFIG_\w+[= ]")]


class StoredPatch(Model):
    subject: str
    message: str = ""
    diff: _MemberPath
    commit: str | None = None
    author_name: str = ""
    author_email: str = ""
    date: str = ""
    message_id: str | None = None


class StoredSeries(Model):
    title: str
    subject: str = ""
    patches: tuple[StoredPatch, ...] = ()
    folder: _MemberPath | None = None
    checks: tuple[_MemberPath, ...] = ()
    config: tuple[ConfigLine, ...] = ()
    links: tuple[str, ...] = ()
    kunit: tuple[str, ...] = ()
    kselftest: tuple[str, ...] = ()
    xfstests: tuple[str, ...] = ()
    blktests: tuple[str, ...] = ()
    ltp: tuple[str, ...] = ()
    defconfig: Literal["small", "standard"] | None = None
    profile: str | None = None
    guest: GuestSettings = GuestSettings()
    policy: Policy = Policy()
    revision: int = 1
    message_id: str | None = None
    fetched: bool = False


class StoredOptions(Model):
    arch: tuple[str, ...] = ()
    config: tuple[ConfigLine, ...] = ()
    base_config: _MemberPath | None = None
    defconfig: Literal["small", "standard"] | None = None
    profile: str | None = None
    llvm: bool = False
    no_derive: bool = False
    no_shortcuts: bool = False
    guest: GuestSettings = GuestSettings()  # without what opens the host
    image: str | None = None  # these two are now in `guest`
    timeout: Annotated[float, Field(gt=0, le=1e7)] | None = None
    checks: tuple[_MemberPath, ...] = ()
    reproducer: _MemberPath | None = None
    report: _MemberPath | None = None
    kunit: tuple[str, ...] = ()
    kselftest: tuple[str, ...] = ()
    xfstests: tuple[str, ...] = ()
    blktests: tuple[str, ...] = ()
    ltp: tuple[str, ...] = ()
    keyword: str | None = None
    repeat: Annotated[int, Field(ge=1)] = 1
    mutants: bool = False
    mutant_budget: Annotated[float, Field(ge=0, le=1e7)] = 0
    seed: int = 0
    budget: Annotated[float, Field(ge=0, le=1e7)] = 0
    exercise: tuple[str, ...] = ()
    races: bool = False
    order: Order | None = None
    coverage: bool = False  # no longer used
    boot_each: bool = False
    no_32_bit: bool = False
    fixed: bool = False
    bench: bool = False  # no longer used
    script: str | None = None


class Index(Model):
    format: Literal[1]
    command: Literal["run", "gate", "bench", "repro", "bisect"]
    series: Annotated[tuple[StoredSeries, ...], Field(min_length=1)]  # from the bottom up
    second: tuple[StoredSeries, ...] = ()  # the fix, or the revision to compare with
    options: StoredOptions
    host_options: tuple[str, ...] = ()  # those that were given, and that a bundle cannot carry
    versions: dict[str, str]
    left_out: tuple[str, ...] = ()  # files that the checks read, and that it does not hold
    checksums: Literal["SHA256SUMS"] | None = None  # the first release wrote none

    def members(self) -> list[str]:
        """The files that it names."""
        options = self.options
        diffs = (patch.diff for part in (*self.series, *self.second) for patch in part.patches)
        return list(filter(None, (*diffs, options.base_config, options.reproducer, options.report)))


def write_archive(path: Path, index: Index, files: Mapping[str, bytes]) -> None:
    listed = index.model_dump_json(indent=2, by_alias=True, exclude_unset=True)
    stream = io.BytesIO()
    members = {INDEX: listed.encode(), **files}
    members[SUMS] = b"".join(_sum_line(name, content) for name, content in members.items())
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    write_atomically(path, gzip.compress(stream.getvalue(), mtime=0))


def unpack_archive(path: Path, into: Path) -> Index:
    """Only plain files are made, so no link can lead a later one out of the directory."""
    sums = {}
    try:
        with tarfile.open(path) as archive:
            room = _MOST_BYTES
            for count, member in enumerate(archive):
                room -= member.size
                if room < 0 or count > _MOST_FILES:
                    raise ValueError(f"it holds over {_MOST_BYTES >> 20} MiB or too many files")
                if member.isdir():
                    continue
                content = archive.extractfile(member) if member.isreg() else None
                if content is None:
                    raise ValueError(f"{member.name!r} is no plain file")
                target = into / _inside(member.name)
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(data := content.read())
                name = str(target.relative_to(into))
                sums[name] = _sum_line(name, data)
        if not (into / INDEX).is_file():
            raise ValueError(f"it has no {INDEX}")
        if has_sums := sums.pop(SUMS, None) is not None:
            _verify(sums, (into / SUMS).read_bytes())
        values = json.loads(read_text(into / INDEX))
    except tarfile.ReadError as error:
        raise InputError(f"{path} is no bundle: it is no tar archive, or cut short.") from error
    except (ValueError, EOFError, zlib.error, gzip.BadGzipFile, tarfile.TarError) as error:
        raise InputError(f"{path} is no sound bundle: {error}.") from error
    except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        raise InputError(f"{path} is no sound bundle: it has a name twice.") from error
    found = values.get("format") if isinstance(values, dict) else None
    if found != FORMAT:
        raise InputError(f"{path} has format {found!r}, and this release reads {FORMAT}.")
    index = validated(Index, values, f"{path}: {INDEX}")
    lost = [name for name in index.members() if not (into / name).exists()]
    if lost := [SUMS] if index.checksums and not has_sums else lost:
        raise InputError(f"{path} is no sound bundle: it lacks {lost[0]}.")
    return index


def _sum_line(name: str, content: bytes) -> bytes:
    """As sha256sum writes it."""
    escaped = name.replace("\\", r"\\").replace("\n", r"\n").replace("\r", r"\r")
    mark = "\\" if escaped != name else ""
    return os.fsencode(f"{mark}{hashlib.sha256(content).hexdigest()}  {escaped}\n")


def _verify(found: Mapping[str, bytes], listed: bytes) -> None:
    lines = set(listed.splitlines(keepends=True))
    for name, line in found.items():
        if line not in lines:
            raise ValueError(f"{name!r} does not match the checksums in {SUMS}")
    if missing := lines.difference(found.values()):
        name = min(missing).partition(b"  ")[2].decode(errors="replace").strip()
        raise ValueError(f"it lacks {name!r}, which {SUMS} lists")
