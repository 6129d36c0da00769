"""From a syzbot link, id or mail to the files and the commit that a plan needs."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from kpatch_lab.build.config.base import architectures_of_config, read_config
from kpatch_lab.core import events
from kpatch_lab.core.arch import arch_names
from kpatch_lab.core.cache import Cache
from kpatch_lab.core.data import read_bytes
from kpatch_lab.core.errors import InputError
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.crash.bug_report import read_bug_report
from kpatch_lab.prepare.plan import BugPlan
from kpatch_lab.series.remote.syzbot.address import (
    VARIABLE,
    BugAddress,
    bug_address,
    default_dashboard,
)
from kpatch_lab.series.remote.syzbot.bug import SyzbotBug
from kpatch_lab.series.remote.syzbot.fetching import fetch_bug
from kpatch_lab.source.base import resolve_commit
from kpatch_lab.source.fetched import clone_with, fetch_commit, fetch_history

P = TypeVar("P", bound=BugPlan)

_MEMORY = 1024  # MiB; a reproducer unpacks the images that it mounts into memory


@dataclass(frozen=True)
class BugFiles:
    reproducer: Path | None
    report: Path | None
    syzbot: SyzbotBug | None = None


def bug_files(
    reproducer: Path | BugAddress | None, report: Path | BugAddress | None, refresh: bool
) -> BugFiles:
    """A mail is looked up only in the place of the reproducer."""
    if isinstance(reproducer, BugAddress):
        bug = fetch_bug(reproducer, refresh)
    elif reproducer and _is_syzbots_mail(reproducer):
        bug = _bug_of_mail(reproducer, refresh)
    elif isinstance(report, BugAddress):
        bug = fetch_bug(report, refresh)
        return BugFiles(reproducer, bug.report, bug)
    else:
        return BugFiles(reproducer, report)
    if isinstance(report, BugAddress):
        raise InputError("Both name a bug. Give --report only a file, or leave it out.")
    if bug.reproducer is None:
        raise InputError(
            f"syzbot has no reproducer for {bug.link}. If it has found one since, add --refresh. "
            "To try one of your own, name that, and the bug with --report."
        )
    return BugFiles(bug.reproducer, report or bug.report, bug)


def _is_syzbots_mail(path: Path) -> bool:
    """A reproducer's comments may hold the link too, but no kernel report."""
    if path.suffix.lower() in (".c", ".sh", ".syz") or read_bytes(path).startswith(
        (b"#!", b"\x7f")
    ):
        return False
    try:
        return "dashboard link" in read_bug_report(path).links
    except InputError:
        return False


def _bug_of_mail(path: Path, refresh: bool) -> SyzbotBug:
    report = read_bug_report(path)
    link = report.links["dashboard link"]
    address = bug_address(link)
    if address is None or address.dashboard != default_dashboard():
        raise InputError(
            f"{path} links to {link}, which is no bug on {default_dashboard()}. "
            f"If you trust that host, give the link itself, or set {VARIABLE}."
        )
    return fetch_bug(address, refresh, path, report.commit or "", report.links)


def with_its_machine(plan: P) -> P:
    """With the architecture and the memory of the bug, unless the user names others."""
    if not plan.syzbot or plan.kernel:
        return plan
    theirs = tuple(architectures_of_config(read_config(plan.syzbot.config))[:1])
    if theirs and plan.arch and theirs != plan.arch:
        events.note(f"syzbot saw this on {theirs[0]}, so it may not show on {plan.arch[0]}.")
    if not (arches := plan.arch or theirs):
        raise InputError(
            f"The config of {plan.syzbot.link} is for no architecture of the lab's: "
            f"{', '.join(arch_names())}. Only s390x is big-endian."
        )
    guest = GuestSettings.model_validate(
        {"memory": _MEMORY} | plan.guest.model_dump(exclude_unset=True)
    )
    return replace(plan, arch=arches, guest=guest)


def reported_commit(bug: SyzbotBug, tree: Path | None) -> str:
    """Its id. Afterwards it is in `tree`, or else in the lab's own clone."""
    cache = Cache.open()
    for repository in filter(None, [tree, clone_with(cache, bug.commit)]):
        if commit := resolve_commit(repository, bug.commit):
            return commit
    fetch_commit(cache, _repository_of(bug), bug.commit)
    return bug.commit


def reported_history(bug: SyzbotBug, tree: Path | None, start: str) -> tuple[Path, str]:
    """A repository with the commits from `start` to the reported one, and their range."""
    if tree and resolve_commit(tree, bug.commit):
        return tree, f"{start}..{bug.commit}"
    start = (tree and resolve_commit(tree, start)) or start
    clone, start = fetch_history(Cache.open(), _repository_of(bug), bug.commit, start)
    return clone, f"{start}..{bug.commit}"


def _repository_of(bug: SyzbotBug) -> str:
    if not bug.repository:
        raise InputError(
            f"{bug.link} does not say where commit {bug.commit} is. "
            "Name a repository that has it with --tree, or another base with --base."
        )
    return bug.repository
