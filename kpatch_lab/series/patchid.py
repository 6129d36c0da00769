"""The id by which git knows a patch, whatever its line numbers and commit message."""

import os
import subprocess
from pathlib import Path

from kpatch_lab.core import process
from kpatch_lab.core.errors import LabError


def patch_id(diff: bytes) -> str:
    """What `git patch-id --stable` gives; nothing for a diff without a "diff" line."""
    argv = [process.require("git", "git"), "patch-id", "--stable"]
    # Outside any repository, whose hash function and settings would count.
    env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1"}
    pipe = subprocess.PIPE
    with process.started(argv, cwd=Path("/"), env=env, stdin=pipe, stderr=pipe) as git:
        out, err = git.communicate(diff)
    if git.returncode:
        raise LabError(f"git patch-id failed: {err.decode(errors='replace').strip()}")
    return out.decode().partition(" ")[0]
