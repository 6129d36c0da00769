"""The base's own checkpatch.pl, on each patch."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from kpatch_lab.build.toolchain import tool_environment
from kpatch_lab.core import process
from kpatch_lab.core.errors import LabError
from kpatch_lab.core.finding_kind import FindingKind
from kpatch_lab.core.git import call_git_for_bytes
from kpatch_lab.core.sandbox import Sandbox
from kpatch_lab.core.scratch import scratch_directory
from kpatch_lab.review.submission import PatchStep, Submission, finding
from kpatch_lab.verdict.result import Finding

KIND = FindingKind.CHECKPATCH
MOST_PER_PATCH = 30
TIMEOUT = 300

_SCRIPT = "scripts/checkpatch.pl"
_ITS_FILES = ("scripts/spelling.txt", "scripts/const_structs.checkpatch", ".checkpatch.conf")
_IGNORED = (
    "UNKNOWN_COMMIT_ID",  # needs history
    "CAMELCASE",  # needs every header, to know the names that exist
    "FILE_PATH_CHANGES",  # asks about MAINTAINERS without reading it
    "BAD_FIXES_TAG",  # the `fixes` review says more
)
# With a tree, checkpatch hands the patch's file names to a shell.
_OPTIONS = (
    *("--no-tree", "--show-types", "--color=never", "--summary", f"--ignore={','.join(_IGNORED)}"),
    *("--no-terse", "--no-showfile", "--no-emacs", "--no-verbose", "--no-mailback"),
)
_REPORT = re.compile(r"^(ERROR|WARNING|CHECK):(\w+): (.*)\n((?:.+\n)*)", re.M)
_PLACE = re.compile(r"^#\d+: FILE: (.+):(\d+):\n", re.M)
_TOTAL = re.compile(r"^(?:\S+ )?total: \d+ errors, \d+ warnings", re.M)


def review(series: Submission) -> list[Finding]:
    with scratch_directory() as directory:
        series.store.extract(series.base, [_SCRIPT, *_ITS_FILES], directory)
        if not (directory / _SCRIPT).exists():
            raise LabError(f"The base has no {_SCRIPT}.")
        findings = []
        for step in series.steps:
            found = list(_findings(step, _run(series, step, directory)))
            findings += found[:MOST_PER_PATCH]
            if rest := len(found[MOST_PER_PATCH:]):
                findings.append(finding(KIND, step.patch.number, f"checkpatch has {rest} more."))
    return findings


def _run(series: Submission, step: PatchStep, directory: Path) -> str:
    (directory / "patch").write_bytes(_as_mail(series, step))
    argv: process.Argv = [process.require("perl", "perl"), _SCRIPT, *_OPTIONS]
    argv = [*argv, *([] if step.patch.author_email else ["--no-signoff"]), "patch"]
    if series.sandboxed:
        argv = Sandbox(programs=["perl"], writable=[directory]).wrap(argv, directory)
    # The user's own ~/.checkpatch.conf would make the result differ between hosts.
    env = tool_environment() | {"HOME": str(directory)}
    try:
        with process.started(argv, cwd=directory, env=env, stderr=subprocess.PIPE) as perl:
            out, err = (raw.decode(errors="replace") for raw in perl.communicate(timeout=TIMEOUT))
    except subprocess.TimeoutExpired:
        raise LabError(f"checkpatch took over {TIMEOUT} s on {step.patch.label}.") from None
    understood = _REPORT.search(out) if perl.returncode else True
    if perl.returncode not in (0, 1) or not understood or (out and not _TOTAL.search(out)):
        said = (err or out).strip()[-500:]
        raise LabError(
            f"checkpatch ended with status {perl.returncode} on {step.patch.label}: {said}"
        )
    return out


def _as_mail(series: Submission, step: PatchStep) -> bytes:
    """The diff is the one between the trees, whose line numbers hold wherever the hunks landed."""
    arguments = ["diff-tree", "-r", "-p", "-M", step.before.tree, step.after.tree]
    diff = call_git_for_bytes(series.store.command(), arguments)
    patch = step.patch
    if not patch.author_email and not patch.message:
        return diff
    sender = f"From: {patch.author_name} <{patch.author_email}>\n" if patch.author_email else ""
    text = f"{sender}Subject: [PATCH] {patch.subject}\n\n{patch.message}\n---\n"
    return text.encode(errors="replace") + diff


def _findings(step: PatchStep, output: str) -> Iterator[Finding]:
    for level, name, message, rest in _REPORT.findall(output):
        place = _PLACE.search(rest)
        excerpt = rest[place.end() :] if place else re.sub(r"\A#\d+: *\n", "", rest)
        if place and excerpt and not re.search(r"^[-+]", excerpt, re.M):
            continue  # about the context, which the base already had
        if name == "GIT_COMMIT_ID" and not re.search(r"(?i)\bcommit\s+[0-9a-f]{5}", excerpt):
            continue  # only history tells a commit from any other hex number
        file, line = (place[1], int(place[2]) or None) if place else (None, None)
        text = f"{level} {name}: {message}\n{excerpt[:1000]}".rstrip()
        yield finding(KIND, step.patch.number, text, file, line)
