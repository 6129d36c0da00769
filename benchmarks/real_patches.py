"""How far `gate` gets with real changes that bring no test, and with a bug planted in each.

That takes hours, so each result is added to a journal, and a second run goes on from there.
"""

import argparse
import json
import random
import subprocess
import sys
import time
from collections import Counter
from itertools import islice
from pathlib import Path

from drawn_changes import BUGS, between_releases, in_range, places, planted, share, write_series

NOT_ALONE = "does not build alone"
FOUND_BY_RUNNING = ("regression", "boot", "kernel-warning")


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the directory for the journal and the results")
    parser.add_argument("range", help="OLD..NEW: two releases, or with --tree a git range")
    parser.add_argument("--tree")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--budget", default="300", help="0 shows what a boot alone executes")
    parser.add_argument("--plant", choices=("anywhere", "executed", "nowhere"), default="anywhere")
    parser.add_argument("--only", nargs="+", help="of the drawn changes, by their names")
    parser.add_argument("--config", type=Path, help="reach.py's, so that little is compiled")
    return parser.parse_args()


def gate(given, change, directory, *versions):
    """Of a series with a patch for each of `versions` of the changed files."""
    series, undo = write_series(change, directory, *versions)
    options = [*change.options, "--budget", given.budget, "--out", directory / "out"]
    # In the sandbox, each series would build this base again. It has only released code.
    options += ["--requires", undo, "--no-sandbox"] if undo else []
    options += ["--defconfig", "standard", "--config", given.config] if given.config else []
    with (directory / "log").open("w") as log:
        command = [sys.executable, "-m", "kpatch_lab", "gate", series, "--json", *options]
        said = subprocess.run(command, stdout=subprocess.PIPE, stderr=log, check=False).stdout
    return json.loads(said or sys.exit(f"There is no result; see {log.name}"))


def marks(result):
    """For each changed line that holds a statement, whether it ran."""
    return {
        (file["new_path"], line["new"]): line["executed"]
        for file in result["diff"]
        for line in file["lines"]
        if line["old"] is None and line["executed"] is not None
    }


def judge(given, change, directory):
    started = time.monotonic()
    result = gate(given, change, directory / "real", change.new)
    coverage = result["coverage"] or {"changed": 0, "executed": 0}
    is_broken = change.base_has_it and "The base does not build" in result["cause"]
    # An exercise that enters no changed function, and does no harm, is not in the result.
    exercised = any(
        own["id"].startswith("exercise::") and own["outcome"] == "held" for own in result["checks"]
    )
    row = {
        "verdict": NOT_ALONE if is_broken else result["verdict"],
        "cause": result["cause"],
        "entered": exercised or coverage["executed"] > 0,
        "changed": coverage["changed"],
        "executed": coverage["executed"],
        "seconds": round(time.monotonic() - started),
    }
    if given.plant != "nowhere" and result["verdict"] != "fail":
        lines = {at: ran for at, ran in marks(result).items() if ran or given.plant == "anywhere"}
        row["bug"] = plant(given, change, directory / "planted", lines)
    return row


def plant(given, change, directory, ran):
    dice = random.Random(f"{given.seed} {change.name}")
    if not (choices := places(change, ran)):
        return None
    (path, statement), kind = dice.choice(choices), dice.choice(sorted(BUGS))
    faulty = {**change.new, path: planted(change.new[path], [(statement, BUGS[kind])])}
    # So that neither the first nor the last patch is always the right answer.
    remarked = {**faulty, path: f"{faulty[path]}\n/* The end */\n"}
    guilty, versions = dice.choice([(1, (faulty, remarked)), (2, (change.new, faulty))])
    result = gate(given, change, directory, *versions)
    failed = (own for own in result["findings"] if own["severity"] == "fail")
    blamed = {own["patch"] for own in failed if own["kind"] in FOUND_BY_RUNNING} - {None}
    return {
        "kind": kind,
        "place": f"{path}:{statement.lines.start}",
        "ran": ran[path, statement.lines.start],
        "verdict": result["verdict"],
        "caught": blamed == {guilty},
    }


def summary(rows):
    bugs = [row["bug"] for row in rows if row.get("bug")]
    reached = [bug for bug in bugs if bug["ran"]]
    executed, changed = (sum(row[key] for row in rows) for key in ("executed", "changed"))
    yield f"verdicts: {dict(Counter(row['verdict'] for row in rows))}"
    yield f"changes that were entered: {share(sum(row['entered'] for row in rows), len(rows))}"
    yield f"changed statements that ran: {share(executed, changed)}"
    caught = share(sum(bug["caught"] for bug in reached), len(reached))
    yield f"bugs in statements that ran, blamed on the right patch: {caught}"
    yield f"bugs that pass: {share(sum(bug['verdict'] == 'pass' for bug in bugs), len(bugs))}"


def main():
    given = arguments()
    out = given.out / f"seed-{given.seed}-budget-{given.budget}-{given.plant}"
    out.mkdir(parents=True, exist_ok=True)
    (journal := out / "journal.jsonl").touch()
    known = {row["name"]: row for row in map(json.loads, journal.read_text().splitlines())}
    if given.tree:
        changes = in_range(given.tree, given.range, given.seed)
    else:
        changes = between_releases(*given.range.split(".."), given.seed)
    if given.only:
        changes = (change for change in changes if change.name in given.only)
        changes = islice(changes, len(given.only))
    rows, left_out = [], 0
    while len(rows) < given.count and (change := next(changes, None)):
        if not (row := known.get(change.name)):
            row = {"name": change.name} | judge(given, change, out / change.name.replace("/", "-"))
            with journal.open("a") as file:
                print(json.dumps(row), file=file)
        print(json.dumps(row), flush=True)
        rows += [row] * (row["verdict"] != NOT_ALONE)
        left_out += row["verdict"] == NOT_ALONE
    print(*summary(rows), f"left out, since the base does not build: {left_out}", sep="\n")


if __name__ == "__main__":
    main()
