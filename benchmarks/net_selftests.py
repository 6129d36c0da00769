"""How many of the net selftests come to a pass or a fail on the base, each on a fresh guest.

Under emulation that takes hours, so each result is added to a journal, and a second run goes on
from there. A program that ran out of time is tried again if the limit is now higher.
"""

import argparse
import json
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kpatch_lab.build.userspace.selftests import Selftests, build_selftests
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.observe.late_watch import late_watch
from kpatch_lab.postmortem.late_boot import idle_boot
from kpatch_lab.prepare.pipeline import prepare_kernels
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.prepare.suite_guests import selftest_guest
from kpatch_lab.series.model import Series
from kpatch_lab.suites.kselftest import PREFIX, run_target
from kpatch_lab.suites.target import SuiteTarget
from kpatch_lab.verdict.observation import Failure


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the directory for the journal and the logs")
    parser.add_argument("--limit", type=float, default=3600, help="seconds for each program")
    parser.add_argument("--jobs", type=int, default=1, help="guests at once")
    parser.add_argument("--profile", default="default")
    return parser.parse_args()


def prepare(given):
    plan = Plan(base="6.12", kselftest=("net",), profile=given.profile)
    kernels = prepare_kernels(Series("none"), plan)
    host, trees, kernel = kernels.host, kernels.trees, kernels.base
    built = build_selftests(kernels.builder, trees.base, kernel, "net", "the base")
    (given.out / "build.log").write_text(built.contents.log)
    limit = GuestSettings(timeout=given.limit / host.launcher.qemu.accelerator.timeout_scale)
    settings = host.settings.overridden_by(selftest_guest(host.settings, trees, "net"))
    settings = settings.overridden_by(limit)
    idle = idle_boot(host.launcher.cache, host.launcher.snapshot(kernel, settings))
    target = SuiteTarget(
        host.launcher, kernel, settings, given.out, late_watch(trees, idle, kernel)
    )
    return target, Selftests(built.contents.model_copy(update={"timeout": None}), built.archive)


def outcome(program, own):
    if program.path is None:
        return "not built"
    return "out of time" if own.failure is Failure.HANG else str(own.status)


def main():
    given = arguments()
    given.out.mkdir(parents=True, exist_ok=True)
    journal = given.out / "journal.jsonl"
    journal.touch()
    rows = {row["name"]: row for row in map(json.loads, journal.read_text().splitlines())}
    target, built = prepare(given)

    def run(program):
        started = time.monotonic()
        seen = run_target(target, "net", built, [program], lambda: None)
        own = next(case for case in seen if case.id == f"{PREFIX}net:{program.name}")
        row = {"name": program.name, "outcome": outcome(program, own), "limit": given.limit}
        row |= {"seconds": round(time.monotonic() - started), "message": own.message[:200]}
        rows[program.name] = row
        with journal.open("a") as file:
            print(json.dumps(row), file=file)

    def is_settled(name):
        row = rows.get(name)
        return row and (row["outcome"] != "out of time" or row["limit"] >= given.limit)

    # In this order, the start of an unfinished run is a fair sample.
    programs = random.Random(0).sample(built.contents.programs, len(built.contents.programs))
    with ThreadPoolExecutor(given.jobs) as pool:
        list(pool.map(run, [program for program in programs if not is_settled(program.name)]))
    counts = Counter(rows[program.name]["outcome"] for program in programs)
    judged = counts["passed"] + counts["failed"]
    print(
        f"{judged} of {len(programs)} ({judged / len(programs):.0%}) pass or fail: {dict(counts)}"
    )


if __name__ == "__main__":
    main()
