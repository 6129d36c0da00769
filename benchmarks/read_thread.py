"""What `kpatch-lab show` costs on long threads. It fails if a target is missed.

Run it from the project's root: python benchmarks/read_thread.py
"""

import email.utils
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

PATCHES, REVISIONS = 20, 10
# For each number of mails: seconds and MiB. The longest thread shows whether the cost is linear.
TARGETS = {1: (0.3, 300), 2000: (3, 300), 20_000: (30, 3000)}

ROUTE = "".join(
    f"Received: from relay{hop}.example.org (relay{hop}.example.org [192.0.2.{hop}])\n"
    "\tby list.example.org with ESMTPS id 0123456789AB\n\tfor <list@example.org>\n"
    for hop in range(20)
)
DIFF = "".join(
    f"diff --git a/mm/f{file}.c b/mm/f{file}.c\n--- a/mm/f{file}.c\n+++ b/mm/f{file}.c\n"
    "@@ -1,20 +1,40 @@\n" + " \tcount += widgets(zone, order);\n+\tcheck(zone);\n" * 20
    for file in range(5)
)
REVIEW = "> +\tcheck(zone);\n" * 100 + "\nReviewed-by: Reviewer <reviewer@example.org>\n"


def mail(number: int, subject: str, body: str, parent: int | None) -> str:
    above = "" if parent is None else f"In-Reply-To: <{parent}@example.org>\n"
    return (
        f"From mboxrd@z Thu Jan  1 00:00:00 1970\n{ROUTE}From: Author <author@example.org>\n"
        f"Date: {email.utils.formatdate(1_700_000_000 + number)}\nSubject: {subject}\n"
        f"Message-ID: <{number}@example.org>\n{above}\n{body}\n"
    )


def thread(size: int) -> Iterator[str]:
    """Revisions of one series, each with a long chain of replies."""
    if size == 1:
        yield mail(0, "[PATCH] mm: check", DIFF, None)
        return
    each = size // REVISIONS
    for number in range(size):
        version, place = divmod(number, each)
        subject = f"[PATCH v{version + 1} {min(place, PATCHES)}/{PATCHES}] mm: part {place}"
        if place > PATCHES:
            yield mail(number, f"Re: {subject}", REVIEW, number - 1)
        else:
            yield mail(
                number, subject, DIFF if place else "Cover.", number - place if place else None
            )


def measure(path: Path) -> tuple[float, float, float]:
    """Seconds, CPU seconds and MiB."""
    started = time.monotonic()
    argv = [sys.executable, "-m", "kpatch_lab", "show", "--json", str(path)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        assert child.stdout
        shown = json.load(child.stdout)
        usage = os.wait4(child.pid, 0)[2]
    assert shown["complete"]
    return time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> bool:
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "thread.mbox")
        for size, (most_seconds, most_memory) in TARGETS.items():
            with path.open("w") as file:
                file.writelines(thread(size))
            seconds, cpu, memory = min(measure(path) for _ in range(3))
            met = seconds < most_seconds and memory < most_memory
            missed |= not met
            print(
                f"{size:>6} mails, {path.stat().st_size / 2**20:5.1f} MiB: {seconds:.2f} s, "
                f"{cpu:.2f} s of CPU, {memory:.0f} MiB; the target of {most_seconds} s and "
                f"{most_memory} MiB is {'met' if met else 'missed'}"
            )
    return missed


if __name__ == "__main__":
    sys.exit(main())
