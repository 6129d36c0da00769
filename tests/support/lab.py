"""Drives the real command on real kernels, and makes patches against their source."""

import difflib
import json
import os
import socket
import subprocess
import sys
import textwrap
from functools import cache
from pathlib import Path

from kpatch_lab.core import apt
from kpatch_lab.core.cache import Cache
from kpatch_lab.source.base import find_release
from kpatch_lab.source.store import GitStore

COMMAND = [sys.executable, "-m", "kpatch_lab"]
ROOT = Path(__file__).resolve().parents[2]
HARMLESS = [("kernel/exec_domain.c", None, "/* A remark. */\n")]  # for series_of_edits

# No test may reach the real lore. This port is held and refuses connections.
_NO_ARCHIVE = socket.socket()
_NO_ARCHIVE.bind(("127.0.0.1", 0))
os.environ["KPATCH_LAB_LORE"] = f"http://127.0.0.1:{_NO_ARCHIVE.getsockname()[1]}/all"
os.environ["no_proxy"] = f"127.0.0.1,{os.environ.get('no_proxy', os.environ.get('NO_PROXY', ''))}"


def lab(*args, **kwargs):
    kwargs.setdefault("text", True)
    if "input" not in kwargs:
        kwargs["stdin"] = subprocess.DEVNULL
    done = subprocess.run([*COMMAND, *map(str, args)], capture_output=True, **kwargs)
    assert "Traceback" not in str(done.stderr) or args[0] == "inspect"
    return done


def run(directory, *args, checks=None, command="run"):
    """The exit status and result of `run`, with `checks` as the text of a check file."""
    if checks:
        (directory / "test_x.py").write_text("import pytest\n" + textwrap.dedent(checks))
        args = (*args, "--checks", directory / "test_x.py")
    done = lab(command, *args, "--json", "--out", directory / "out")
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def gate(directory, *args, checks=None):
    return run(directory, *args, "--base", "6.12", checks=checks, command="gate")


def charges(result, *kinds):
    return [
        (finding["kind"], finding["patch"], finding["file"])
        for finding in result["findings"]
        if finding["kind"] in kinds
    ]


def messages(result, kind):
    return [finding["message"] for finding in result["findings"] if finding["kind"] == kind]


def series_of_edits(directory, *patches):
    """A patch file for each list of (file, old text, new text). No old text means to append."""
    files = {}
    for number, edits in enumerate(patches, 1):
        before = {name: files.get(name) or base_file(name) for name, _, _ in edits}
        files |= before
        for name, old, new in edits:
            assert old is None or files[name].count(old) == 1
            files[name] = files[name] + new if old is None else files[name].replace(old, new)
        diffs = [diff(name, text, files[name]) for name, text in before.items()]
        write_patch(directory / "series" / f"{number}.patch", f"step {number}", *diffs)
    return directory / "series"


def by_name(result):
    return {check["id"].partition("::")[2]: check for check in result["checks"]}


def outcomes(result):
    return {name: check["outcome"] for name, check in by_name(result).items()}


@cache
def base_file(name, base="6.12"):
    store = GitStore(Cache.open())
    return store.git("show", f"{find_release(store, base).source.tree}:{name}") + "\n"


def debians_kernel(newest, architecture="amd64"):
    """The package that the metapackage `newest` stands for."""
    cache = Cache.open()

    def fetch(into):
        pointer = apt.download_package(cache, apt.Package(newest, architecture), into)
        apt.download_package(cache, apt.Package(apt.dependencies(pointer)[0], architecture), into)
        pointer.unlink()

    (package,) = cache.entry("packages", newest, fetch).glob("*.deb")
    return package


def diff(name, old, new):
    header = f"diff --git a/{name} b/{name}\n" + ("" if old else "new file mode 100644\n")
    lines = (text.splitlines(keepends=True) for text in (old, new))
    return header + "".join(
        difflib.unified_diff(*lines, f"a/{name}" if old else "/dev/null", f"b/{name}")
    )


def appended(name, text, base="6.12"):
    return diff(name, base_file(name, base), base_file(name, base) + text)


def write_patch(path, subject, *diffs, message="For a test."):
    path.parent.mkdir(exist_ok=True)
    path.write_text(
        f"From: Author <author@example.org>\nSubject: [PATCH] {subject}\n\n{message}\n---\n"
        + "".join(diffs)
    )
    return path


def built_in(code, base="6.12"):
    """A diff that adds C code to a small file of every kernel."""
    includes = "#include <linux/debugfs.h>\n#include <linux/delay.h>\n#include <linux/slab.h>\n"
    return appended("kernel/ksysfs.c", includes + textwrap.dedent(code), base)


def on_reading_fscaps(statement):
    """A diff after which reading /sys/kernel/fscaps does `statement` first."""
    name, anchor = "kernel/ksysfs.c", '\treturn sprintf(buf, "%d\\n", file_caps_enabled);'
    old = base_file(name)
    if anchor not in old:
        anchor = anchor.replace("sprintf", "sysfs_emit")
    assert anchor in old
    return diff(name, old, old.replace(anchor, f"\t{statement}\n{anchor}"))
