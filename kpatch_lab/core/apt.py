"""Fetches distribution packages without root, through the mirror that the host already uses."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kpatch_lab.core import process
from kpatch_lab.core.cache import Cache, digest
from kpatch_lab.core.errors import InputError, LabError, suggestion
from kpatch_lab.core.locks import locked

# Where Debian has what the host's own release is too old for.
_NEWER_SUITES = ("trixie", "trixie-backports")
_DEBIAN_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_TO_INSTALL = re.compile(r"^Inst (\S+) \((\S+)", re.M)
_UNKNOWN = re.compile(r"^E: (?:Unable to locate package |Package ')([\w.+-]+)", re.M)


class PackageUnavailable(LabError):
    """apt could not supply the package; the message says why."""


@dataclass(frozen=True)
class Package:
    name: str
    architecture: str | None = None
    version: str | None = None  # upstream's version, without the packaging revision


def unpack_package(cache: Cache, package: Package, into: Path) -> None:
    """Download the package and unpack it in `into`."""
    archive = download_package(cache, package, into)
    process.output(["dpkg-deb", "--extract", archive, into])
    archive.unlink()


def download_package(cache: Cache, package: Package, into: Path) -> Path:
    """The package's file in `into`. apt has checked its signature."""
    _require_apt()
    into.mkdir(parents=True, exist_ok=True)
    try:
        _download(package, [], into)
    except PackageUnavailable:
        _download_privately(cache, package, into)
    (archive,) = into.glob(f"{package.name}_*.deb")
    return archive


def download_with_dependencies(
    cache: Cache, names: Sequence[str], architecture: str, into: Path, release: str | None = None
) -> list[Path]:
    """With an empty list of installed packages, apt picks all that `names` depend on.

    `release` is one of Debian's, to take in the place of the host's own.
    """
    _require_apt()
    state = cache.use("apt", digest(architecture))
    with locked(state / "lock", "the package lists"):
        options = _private_state(state / "host", architecture)
        if release:
            options = _for_release(state / f"debian-{release}", release, architecture)
        apt_get = ["apt-get", *options]
        # One unreachable source need not matter; the later steps say if it did.
        updated, complaint = _apt([*apt_get, "update"], into)
        exactly = ["--no-install-recommends", "-oAPT::Cmd::Pattern-Only=true"]
        worked, said = _apt([*apt_get, "-s", *exactly, "install", *names], into)
        if updated and (unknown := _UNKNOWN.findall(said)):
            _refuse_unknown(apt_get[1:], unknown, architecture)
        if worked:
            chosen = [f"{name}={version}" for name, version in _TO_INSTALL.findall(said)]
            worked, said = _apt([*apt_get, "download", *chosen], into)
    if not worked:
        raise PackageUnavailable(f"apt says:\n{said if updated else complaint + said}".strip())
    return sorted(into.glob("*.deb"))


def _for_release(state: Path, release: str, architecture: str) -> list[str]:
    if not (mirror := _debian_mirror(state.parent)):
        raise PackageUnavailable(f"apt has no source for Debian itself, to take {release} from")
    return _with_suites(state, mirror, [release], architecture)


def _refuse_unknown(options: list[str], unknown: list[str], architecture: str) -> None:
    """Unless apt knows hardly any package: then its sources are at fault, and not the names."""
    known = _apt(["apt-cache", *options, "pkgnames"], Path("/"))[1].split()
    if "base-files" in known:
        alike = {name for name in known if name[0] == unknown[0][0]} - set(unknown)
        raise InputError(
            f"apt's sources have no package {', '.join(unknown)} for {architecture}."
            + suggestion(unknown[0], alike)
        )


def control_fields(archive: Path) -> dict[str, str]:
    done = process.run([process.require("dpkg-deb", "dpkg"), "--field", archive])
    if done.returncode:
        raise InputError(f"{archive} is no Debian package: {done.stderr.strip()}")
    return dict(re.findall(r"^([\w-]+): *(.*)", done.stdout, re.M))


def dependencies(archive: Path) -> list[str]:
    """The names in its Depends field; of alternatives, the first."""
    return re.findall(r"(?:^|,)\s*([\w.+-]+)", control_fields(archive).get("Depends", ""))


def _require_apt() -> None:
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        raise PackageUnavailable("this host has no apt")


def _download_privately(cache: Cache, package: Package, into: Path) -> None:
    """The host's lists may be absent, stale or of another architecture, so keep our own."""
    state = cache.use("apt", digest(package.architecture or ""))
    with locked(state / "lock", "the package lists"):
        options = _private_state(state / "host", package.architecture)
        # One unreachable source need not matter; the download says if it did.
        _apt(["apt-get", *options, "update"], into)
        try:
            _download(package, options, into)
        except PackageUnavailable as error:
            if not (mirror := _debian_mirror(state)):
                raise
            _download_from_newer_suites(state / "newer", mirror, package, into, error)


def _debian_mirror(state: Path) -> str | None:
    """By the lists of the host's own architecture, since its release may lack the guest's."""
    if not _DEBIAN_KEYRING.exists():
        return None
    options = _private_state(state / "native", None)
    _apt(["apt-get", *options, "update"], Path("/"))
    query = ["indextargets", "--format", "$(LABEL) $(REPO_URI)", "Origin: Debian"]
    _, listing = _apt(["apt-get", *options, *query], Path("/"))
    archives = (line.rpartition(" ") for line in listing.splitlines())
    return next((uri for label, _, uri in archives if label == "Debian"), None)


def _download_from_newer_suites(
    state: Path, mirror: str, package: Package, into: Path, so_far: PackageUnavailable
) -> None:
    options = _with_suites(state, mirror, _NEWER_SUITES, package.architecture)
    updated, said = _apt(["apt-get", *options, "update"], into)
    try:
        _download(package, options, into)
    except PackageUnavailable as error:
        why = error if updated else said.strip()
        raise PackageUnavailable(f"{so_far}; with {' and '.join(_NEWER_SUITES)}: {why}") from error


def _with_suites(
    state: Path, mirror: str, suites: Sequence[str], architecture: str | None
) -> list[str]:
    options, sources = _private_state(state, architecture), state / "sources.list"
    sources.write_text(
        "".join(f"deb [signed-by={_DEBIAN_KEYRING}] {mirror} {suite} main\n" for suite in suites)
    )
    return [*options, f"-oDir::Etc::SourceList={sources}", "-oDir::Etc::SourceParts=/dev/null"]


def _private_state(state: Path, architecture: str | None) -> list[str]:
    for directory in ("lists/partial", "cache/archives/partial"):
        (state / directory).mkdir(parents=True, exist_ok=True)
    (state / "status").touch()
    # The host's hooks would act on the host's own state, and need root to do so.
    hooks = ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success")
    (state / "apt.conf").write_text("".join(f"#clear APT::Update::{hook};\n" for hook in hooks))
    settings = {
        "Dir::State::Lists": state / "lists",
        "Dir::State::status": state / "status",
        "Dir::Cache": state / "cache",
        "Acquire::Languages": "none",
        "Acquire::Retries": "2",
    }
    if architecture:
        settings |= {"APT::Architecture": architecture, "APT::Architectures": architecture}
    return ["-c", str(state / "apt.conf"), *(f"-o{key}={value}" for key, value in settings.items())]


def _download(package: Package, options: list[str], into: Path) -> None:
    name = f"{package.name}:{package.architecture}" if package.architecture else package.name
    _, listing = _apt(["apt-cache", *options, "madison", name], into)
    rows = [[cell.strip() for cell in line.split("|")] for line in listing.splitlines()]
    versions = [row[1] for row in rows if len(row) == 3 and row[0] in (name, package.name)]
    if not versions:
        raise PackageUnavailable(f"apt's sources have no package {name}")
    matching = [found for found in versions if package.version in (None, found.split("-")[0])]
    if not matching:
        raise PackageUnavailable(f"apt's sources have {name} only as {', '.join(versions)}")
    succeeded, said = _apt(["apt-get", *options, "download", f"{name}={matching[0]}"], into)
    if not succeeded:
        raise PackageUnavailable(f"apt-get download failed: {said.strip()}")


def _apt(argv: list[str], cwd: Path) -> tuple[bool, str]:
    done = process.run(argv, cwd=cwd, env={**os.environ, "LC_ALL": "C"})
    return (False, done.stderr) if done.returncode else (True, done.stdout)
