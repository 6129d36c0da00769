"""Times the lab and virtme-ng in turn, on one tree and one config, and prints the ratios.

virtme-ng's tree and its cold build time are kept in --folder, since they take many minutes.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from statistics import median

from drawn_changes import mail
from peer import NoAnswer, Peer, install
from platformdirs import user_cache_path
from workloads import BUILT_IN, IN_A_MODULE, Edit, real_changes, unseen, with_declaration

from kpatch_lab.core import events
from kpatch_lab.core.cache import Cache
from kpatch_lab.prepare.pipeline import choose_kernel
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.series.model import Series
from kpatch_lab.series.reader import read_series
from kpatch_lab.source.base import find_release
from kpatch_lab.source.store import GitStore

BASE, OPTION = "6.12", "CONFIG_EXT4_FS=y"
PLAN = Plan(base=BASE, defconfig="standard", config=(OPTION,), no_derive=True)
SAME_CONFIG = ("--base", BASE, "--defconfig", "standard", "--config", OPTION, "--no-derive")
ONLY_BUILDS = ("sparse", "checkpatch", "fixes", "stale-caller", "uapi", "not-executed")
ROWS = ("module", "built_in", "patches", "series", "floor", "snapshot", "header", "cold")
_CHECK = "import pytest\n{}def test_it(guest):\n    assert {!r} in guest.run({!r}).stdout\n"
_VERSION = "cat /proc/version", "Linux version"


@dataclass(frozen=True)
class Row:
    work: str
    ours: float
    theirs: float
    profile: Counter = field(default_factory=Counter)  # the lab's seconds, by stage


def lab(*args: object, **env: str) -> subprocess.CompletedProcess[str]:
    argv = [sys.executable, "-m", "kpatch_lab", *map(str, args)]
    done = subprocess.run(argv, capture_output=True, text=True, input="", env={**os.environ, **env})
    expect(done.returncode != 2, f"kpatch-lab {args[0]} failed:\n{done.stderr}")
    return done


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise SystemExit(otherwise)


def timed(work: Callable[[], object]) -> float:
    os.sync()  # neither tool pays for writing out the other's files
    start = time.monotonic()
    work()
    return time.monotonic() - start


class Bench:
    def __init__(self, given: argparse.Namespace, scratch: Path) -> None:
        self.given, self.scratch, self.store = given, scratch, GitStore(Cache.open())
        self.release = find_release(self.store, BASE)
        self.kernel = choose_kernel(Series("base"), PLAN).kernel
        self.peer = Peer(install(given.folder), given.folder / "standard", self.kernel.config_file)
        self.peer_cold = self.peer.cold_build(self.store, self.release.source)
        self.stages: Counter = Counter()

    def original(self, name: str) -> str:
        return self.store.read(self.release.source, name).decode()

    def patch(self, file: Path, name: str, text: str) -> Path:
        file.write_text(mail(f"change {name}", {name: self.original(name)}, {name: text}))
        return file

    def verdict(self, *args: object) -> dict:
        done = lab(*args, "--json")
        expect(done.stdout, done.stderr)
        result = json.loads(done.stdout)
        for timing in result["timings"]:
            self.stages[re.sub(r" \(.*| \d+/\d+", "", timing["title"])] += timing["seconds"]
        return result

    def checked(self, patch: Path, command: str, shown: str, outcome: str, *args: object) -> None:
        marker = "@pytest.mark.proves\n" * (outcome == "fixed")
        (checks := self.scratch / "test_it.py").write_text(_CHECK.format(marker, shown, command))
        result = self.verdict("run", patch, "--checks", checks, "--budget", 0, *args)
        own = [check["outcome"] for check in result["checks"] if "test_it" in check["id"]]
        expect(own == [outcome], f"{patch}: the check is {own}: {result['cause']}")

    def in_turn(self, work: str, ours: Callable[[], object], theirs: Callable[[], object]) -> Row:
        """After a first round, in which each tool leaves whatever it built last."""
        rounds, spoiled = [], 0
        while len(rounds) <= self.given.repeat:
            try:
                rounds.append((timed(ours), timed(theirs), self.take_stages()))
            except NoAnswer as error:
                expect((spoiled := spoiled + 1) <= self.given.repeat, str(error))
                print(f"A round is left out, since {error}", file=sys.stderr)
                self.take_stages()
        middle = sorted(rounds[1:], key=lambda own: own[0])[self.given.repeat // 2]
        return Row(work, middle[0], median(own[1] for own in rounds[1:]), middle[2])

    def take_stages(self) -> Counter:
        taken, self.stages = self.stages, Counter()
        return taken

    def edit(self, edit: Edit, *options: object) -> Row:
        def ours() -> None:
            word, text = edit.applied(self.original(edit.path))
            patch = self.patch(self.scratch / "edit.patch", edit.path, text)
            self.checked(patch, edit.command, word, "fixed", *options)

        def theirs() -> None:
            word, text = edit.applied(self.original(edit.path))
            self.peer.show({edit.path: text}, self.original)
            self.peer.build()
            self.peer.run(edit.command, word)

        return self.in_turn(edit.work, ours, theirs)

    def module(self) -> Iterator[Row]:
        """The lab finds the option by itself."""
        yield self.edit(IN_A_MODULE, "--base", BASE)

    def built_in(self) -> Iterator[Row]:
        yield self.edit(BUILT_IN, *SAME_CONFIG)

    @cached_property
    def changes(self) -> dict[str, str]:
        def builds(path: str, text: str) -> bool:
            self.peer.show({}, self.original)
            newer = self.peer.symbols_of(path)
            self.peer.show({path: text}, self.original)
            if not (newer and (older := self.peer.symbols_of(path))):
                return False
            return older[0] == newer[0] and older[1] <= newer[1] | self.peer.exported

        return real_changes(str(self.release.version), self.kernel, builds, self.given.seed)

    def from_the_base(self) -> None:
        self.peer.show({}, self.original)
        self.peer.make()

    def patches(self) -> Iterator[Row]:
        def theirs(path: str, text: str) -> None:
            self.peer.show({path: unseen(text)}, self.original)
            self.peer.build()
            self.peer.run(*_VERSION)

        changes, spent = self.changes, [0.0, 0.0]
        self.from_the_base()
        for number, (path, text) in enumerate(changes.items()):
            patch = self.patch(self.scratch / f"{number}.patch", path, unseen(text))
            spent[0] += timed(partial(self.checked, patch, *_VERSION, "held", *SAME_CONFIG))
            spent[1] += timed(partial(theirs, path, text))
        yield Row(f"{len(changes)} real patches in turn", *spent, self.take_stages())

    def series(self) -> Iterator[Row]:
        changes, policy = self.changes, self.scratch / "policy.toml"
        (series := self.scratch / "series").mkdir()
        for number, (path, text) in enumerate(changes.items(), 1):
            self.patch(series / f"{number:02}.patch", path, unseen(text))
        policy.write_text("[policy]\n" + "".join(f'{kind} = "off"\n' for kind in ONLY_BUILDS))

        def gate() -> None:
            result = self.verdict(
                "gate", series, *SAME_CONFIG, "--policy", policy, "--budget", 0, "--no-32-bit"
            )
            built = [own for own in result["timings"] if own["title"].startswith("build patch")]
            expect(len(built) == len(changes) and result["checks"], result["cause"])

        def plain_make() -> None:
            applied = {}
            for path, text in changes.items():
                applied[path] = unseen(text)
                self.peer.show(applied, self.original)
                expect("  CC " in self.peer.make(), f"make did not compile {path}")

        self.from_the_base()
        work = f"`gate` on {len(changes)} patches, beside `make` at each"
        yield Row(work, timed(gate), timed(plain_make), self.take_stages())

    def header(self) -> Iterator[Row]:
        """make compiles the same objects wherever the declaration stands, so it is timed once."""
        self.from_the_base()
        self.peer.show(dict([with_declaration(self.original, at_the_end=False)]), self.original)
        theirs = timed(self.peer.make)
        for at_the_end, where in ((False, "amid"), (True, "at the end of")):
            path, text = with_declaration(self.original, at_the_end)
            series = read_series([str(self.patch(self.scratch / f"{where}.patch", path, text))])
            with events.subscribed(self.count):
                ours = timed(partial(choose_kernel, series, PLAN))
            work = f"a new declaration {where} `{path}`, beside `make`"
            yield Row(work, ours, theirs, self.take_stages())

    def count(self, event: events.Event) -> None:
        if isinstance(event, events.Finished):
            self.stages[f"{event.stage.title}: {event.stage.outcome}"] += event.seconds

    def floor(self) -> Iterator[Row]:
        """Each is the one program that does the work, run as kbuild or the lab runs it."""
        for edit in (IN_A_MODULE, BUILT_IN):
            yield self.alone(f"compile `{edit.path}`", self.peer.compiler_for(edit.path))
        yield self.alone("link a module", self.peer.module_linker(Path(IN_A_MODULE.path).parent))
        yield self.alone("link `vmlinux`", self.peer.kernel_linker())
        built = choose_kernel(Series("base"), PLAN)
        snapshot = built.host.launcher.snapshot(built.kernel, built.host.settings)

        def restore() -> None:
            with snapshot.restore(60) as guest:
                guest.run(["true"], check=True)

        yield self.alone("restore a guest, and run `true`", restore)

    def alone(self, work: str, program: Callable[[], object]) -> Row:
        return Row(f"floor: {work}", median(timed(program) for _ in range(self.given.repeat)), 0)

    def snapshot(self) -> Iterator[Row]:
        def ours() -> None:
            expect(_VERSION[1] in lab("exec", *SAME_CONFIG, "--", _VERSION[0]).stdout, "no output")

        yield self.in_turn("a command from a snapshot", ours, partial(self.peer.run, *_VERSION))

    def cold(self) -> Iterator[Row]:
        with tempfile.TemporaryDirectory(dir=self.given.folder) as empty:
            start = time.monotonic()
            said = lab("exec", *SAME_CONFIG, "--", "true", KPATCH_LAB_CACHE=empty).stderr
            whole = time.monotonic() - start
            (log,) = Path(empty).glob("kernels/*/build.log")
            expect(log.read_text().count("  CC  ") > 500, "the lab compiled too little")
        stages = re.findall(r"^(.*?)(?: \(\w+\))?: .*\((?:(\d+) min )?([\d.]+) s\)$", said, re.M)
        profile = Counter({title: 60 * int(m or 0) + float(s) for title, m, s in stages})
        theirs = self.peer_cold + timed(partial(self.peer.run, *_VERSION))
        yield Row("an empty cache to a booted kernel", whole, theirs, profile)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--row", action="append", choices=ROWS, help="default: all")
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0, help="for the real patches")
    parser.add_argument("--folder", type=Path, default=user_cache_path("kpatch-lab-bench"))
    given = parser.parse_args()
    given.folder = given.folder.resolve()
    given.folder.mkdir(parents=True, exist_ok=True)
    print("| Work | Lab | Beside it | Ratio | The lab's stages |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir=given.folder) as scratch:
        bench = Bench(given, Path(scratch))
        for row in (row for name in given.row or ROWS for row in getattr(bench, name)()):
            stages = "; ".join(f"{name} {own:.1f}" for name, own in row.profile.most_common(12))
            beside = f"{row.theirs:.1f} s | {row.ours / row.theirs:.2f}" if row.theirs else "|"
            print(f"| {row.work} | {row.ours:.1f} s | {beside} | {stages} |", flush=True)


if __name__ == "__main__":
    main()
