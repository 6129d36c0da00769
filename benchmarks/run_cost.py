"""Usage: run_cost.py COMMAND...  What a command that does one `kpatch-lab run` costs.

Prints the time of each stage, the slowest restore of a guest, and the peak memory of the lab's
own processes, sampled ten times a second. QEMU and the compilers are not the lab's own.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path


def own_memory(pid, inside_lab=False):
    """Resident KiB below `pid`, apart for the lab's Python and for git. Shared pages count once."""
    used = Counter()
    with suppress(OSError):
        process = Path(f"/proc/{pid}")
        name = (process / "comm").read_text().strip()
        if inside_lab and not name.startswith(("python", "git", "bwrap", "kpatch-lab")):
            return used
        inside_lab |= name == "kpatch-lab"
        sizes = (process / "smaps_rollup").read_text() if inside_lab else ""
        if found := re.search(r"Pss:\s+(\d+)", sizes):
            used["git" if name.startswith("git") else "Python"] += int(found[1])
        for listing in process.glob("task/*/children"):
            for child in listing.read_text().split():
                used += own_memory(child, inside_lab)
    return used


def main(command):
    peak = Counter()
    started = time.monotonic()
    with tempfile.TemporaryFile("w+") as output, subprocess.Popen(command, stdout=output) as child:
        while child.poll() is None:
            used = own_memory(child.pid)
            peak |= Counter({**used, "together": used.total()})
            time.sleep(0.1)
        output.seek(0)
        said = output.read()
    print(said)
    print(f"whole command: {time.monotonic() - started:.0f} s, status {child.returncode}")
    print("peak memory:", ", ".join(f"{name} {kib >> 10} MiB" for name, kib in peak.items()))

    folder = re.search(r"result\.json: (.*)", said)[1]
    result = json.loads(Path(folder, "result.json").read_text())
    for timing in result["timings"]:
        print(f"{timing['seconds']:7.1f} s  {timing['title']}  {timing['outcome']}")
    sides = [check[side] for check in result["checks"] for side in ("base", "patched")]
    if sides:
        print(f"slowest restore: {max(side['restore_seconds'] or 0 for side in sides):.2f} s")
    return child.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
