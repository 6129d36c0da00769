"""Finds the tree that a series is applied to."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from kpatch_lab.core import events
from kpatch_lab.core.apt import Package, unpack_package
from kpatch_lab.core.cache import write_atomically
from kpatch_lab.core.errors import InputError, LabError
from kpatch_lab.core.git import GitError, call_git, user_git
from kpatch_lab.core.locks import locked
from kpatch_lab.series.userrepo import UserRepository
from kpatch_lab.source.store import GitStore, Source
from kpatch_lab.source.tarball import import_tarball
from kpatch_lab.source.version import Version

INSTALLED_SOURCES = Path("/usr/src")
OLDEST = Version(6, 1)  # the first whose kbuild lists a kernel's objects in vmlinux.a


class BaseTooOld(InputError):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is too old: the oldest base that the lab builds is {OLDEST}.")


@dataclass(frozen=True)
class Base:
    source: Source
    version: Version
    origin: str
    user_commit: str | None = None
    published: bool = False  # whether a release tag or the remote `origin` has `user_commit`

    @property
    def is_trusted(self) -> bool:
        """Any other commit of the user's may be a patch that was taken from a list."""
        return self.user_commit is None or self.published


def find_release(store: GitStore, name: str) -> Base:
    """Linux `name`: from the cache, the distribution's package or kernel.org, in that order."""
    wanted = Version.parse(name)
    if wanted is None:
        raise InputError(
            f"The base {name!r} is no kernel version such as 6.12. "
            "To use a git ref, name its repository with --tree."
        )
    if _is_too_old(wanted):
        raise BaseTooOld(f"Linux {wanted}")
    if cached := _cached_release(store, wanted):
        return cached
    with locked(store.cache.root / "locks" / f"base-{wanted.line}", f"Linux {wanted.line}"):
        return _cached_release(store, wanted) or _fetch_release(store, wanted)


def import_user_tree(store: GitStore, tree: Path, ref: str) -> Base:
    """Copy the tree at `ref` out of the user's repository, which is only ever read."""
    repository = user_git(tree)
    commit = resolve_commit(tree, ref) or resolve_commit(tree, f"v{ref}")
    if commit is None:
        raise InputError(f"{tree} has no commit {ref!r}. Name one of its refs with --base.")
    makefile = UserRepository(tree).ask("cat-file", "blob", f"{commit}:Makefile") or ""
    version = Version.of_makefile(makefile, f"{tree} at {ref}")
    if _is_too_old(version):
        raise BaseTooOld(f"{tree} at {ref} (Linux {version})")
    root = call_git(repository, ["rev-parse", f"{commit}^{{tree}}"])
    source = store.find(f"refs/trees/{root}")
    if source is None:
        with events.stage("source", f"copy {ref} from {tree}"):
            objects = call_git(repository, ["rev-list", "--objects", "--no-object-names", root])
            store.copy_objects(repository, objects.split())
            source = store.remember(
                f"refs/trees/{root}", store.git("commit-tree", "-m", "Linux", root)
            )
    return Base(source, version, str(tree.resolve()), commit, _is_published(store, tree, commit))


def _is_too_old(version: Version) -> bool:
    return (version.major, version.minor) < (OLDEST.major, OLDEST.minor)


def _is_published(store: GitStore, tree: Path, commit: str) -> bool:
    """A yes is remembered, since for an old commit git walks much of the history."""
    stamp = store.path / "published" / commit
    upstream = ("--tags=v[0-9]*", "--tags=next-[0-9]*", "--remotes=origin")
    if stamp.exists():
        return True
    if call_git(user_git(tree), ["rev-list", "--max-count=1", commit, "--not", *upstream, "--"]):
        return False
    write_atomically(stamp, "")
    return True


def resolve_commit(tree: Path, ref: str) -> str | None:
    """The commit that `ref` names in the user's repository, if any."""
    try:
        call_git(user_git(tree), ["rev-parse", "--git-dir"])
    except GitError as error:
        raise InputError(f"--tree {tree}: {error.stderr.removeprefix('fatal: ')}") from error
    return UserRepository(tree).ask(
        "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}"
    )


def release_ref(version: Version, origin: str) -> str:
    return f"refs/bases/{version}/{origin}"


def cached_versions(store: GitStore) -> list[Version]:
    """The releases at hand, the newest first."""
    versions = {base.version for base in _cached_releases(store) if not _is_too_old(base.version)}
    return sorted(
        versions, key=lambda found: (found.major, found.minor, found.point or 0), reverse=True
    )


def _cached_releases(store: GitStore) -> Iterator[Base]:
    listing = "--format=%(refname:lstrip=2) %(objectname) %(tree)"
    for line in store.git("for-each-ref", listing, "refs/bases").splitlines():
        name, commit, tree = line.split()
        number, origin = name.split("/")
        if version := Version.parse(f"v{number}"):
            yield Base(Source(commit, tree), version, origin)


def _cached_release(store: GitStore, wanted: Version) -> Base | None:
    found = (base for base in _cached_releases(store) if wanted.accepts(base.version))
    return max(found, key=lambda base: base.version.point or 0, default=None)


def _fetch_release(store: GitStore, wanted: Version) -> Base:
    def installed(_: events.Stage) -> Path:
        return _tarball_in(INSTALLED_SOURCES, wanted)

    def from_apt(_: events.Stage) -> Path:
        exact = None if wanted.point is None else str(wanted)
        unpack_package(store.cache, Package(f"linux-source-{wanted.line}", version=exact), scratch)
        return _tarball_in(scratch / "usr" / "src", wanted)

    def from_kernel_org(stage: events.Stage) -> Path:
        from kpatch_lab.source.kernel_org import download_release  # httpx is slow to import

        return download_release(wanted, scratch, stage)

    providers: list[tuple[str, str, Callable[[events.Stage], Path]]] = [
        ("distribution", "the installed linux-source package", installed),
        ("distribution", "the linux-source package from apt", from_apt),
        ("kernel.org", "kernel.org", from_kernel_org),
    ]
    tried = ["the cache: not there"]
    scratch = store.cache.use("downloads", wanted.line)
    for origin, place, provide in providers:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        try:
            with events.stage("source", f"look for Linux {wanted}: {place}") as stage:
                stage.outcome = "not there"
                tarball = provide(stage)
                stage.outcome = "found"
            with events.stage("source", f"import {tarball.name}") as stage:
                commit = import_tarball(store, tarball, stage)
            version = Version.of_makefile(store.git("show", f"{commit}:Makefile"), tarball)
            source = store.remember(release_ref(version, origin), commit)
            if wanted.accepts(version):
                return Base(source, version, origin)
            tried.append(f"{place}: it holds {version}")
        except LabError as error:
            tried.append(f"{place}: {error}")
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    raise LabError(
        f"Linux {wanted} is unavailable. Tried:\n"
        + "".join(f"  - {line}\n" for line in tried)
        + "If you have a git tree with it, use --tree PATH --base REF."
    )


def _tarball_in(directory: Path, wanted: Version) -> Path:
    tarball = directory / f"linux-source-{wanted.line}.tar.xz"
    if not tarball.is_file():
        raise LabError(f"there is no {tarball.name}")
    return tarball
