"""virtme-ng, in an environment and on a tree of its own."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import pexpect

from kpatch_lab.build.checkout import OBJECTS
from kpatch_lab.core.arch import load_arch
from kpatch_lab.guest.qemu.accelerator import choose_accelerator
from kpatch_lab.source.store import GitStore, Source

RELEASE = "virtme-ng==1.42"
_OBJECTS = f"O={OBJECTS}"  # it builds beside the sources, as the lab does


class NoAnswer(SystemExit):
    """Under emulation, its guest now and then ends without running the command."""


def install(folder: Path) -> Path:
    """The folder of virtme-ng's programs."""
    programs = folder / "venv" / "bin"
    if not (programs / "vng").exists():
        subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
        subprocess.run([programs / "python", "-m", "pip", "install", "-q", RELEASE], check=True)
    return programs


@dataclass(frozen=True)
class Peer:
    programs: Path
    tree: Path
    config: Path

    def show(self, files: Mapping[str, str], original: Callable[[str], str]) -> None:
        """Make `files` all that differs from the base. The others keep their times."""
        record = self.tree.with_suffix(".edited")
        earlier = record.read_text().split() if record.exists() else []
        record.write_text("\n".join({*earlier, *files}))
        for name in {*earlier, *files}:
            if (self.tree / name).read_text() != (text := files.get(name) or original(name)):
                (self.tree / name).write_text(text)
        record.write_text("\n".join(files))

    def symbols_of(self, source: str) -> tuple[set[str], set[str]] | None:
        """Those that it defines, and those that it needs. None if it does not compile alone."""
        with suppress(subprocess.CalledProcessError):
            self.make(name := f"{source[:-2]}.o")
            listed = subprocess.check_output(["nm", "-gP", self.tree / OBJECTS / name], text=True)
            kinds = dict(row.split()[:2] for row in listed.splitlines())
            needed = {symbol for symbol, kind in kinds.items() if kind == "U"}
            return kinds.keys() - needed, needed
        return None

    @cached_property
    def exported(self) -> set[str]:
        rows = (self.tree / OBJECTS / "Module.symvers").read_text().splitlines()
        return {row.split()[1] for row in rows if row.split()[2] == "vmlinux"}

    def compiler_for(self, source: str) -> Callable[[], object]:
        record = self.tree / OBJECTS / Path(source).with_name(f".{Path(source).stem}.o.cmd")
        command = record.read_text().partition("\n")[0].partition(" := ")[2]
        return self._apart(shlex.split(command.partition(";")[0]))

    def module_linker(self, directory: Path) -> Callable[[], object]:
        objects = sorted((self.tree / OBJECTS / directory).glob("*.o"))
        return self._apart(["ld", "-r", "-o", "", *map(str, objects)])

    def kernel_linker(self) -> Callable[[], object]:
        (self.tree / OBJECTS / "vmlinux").unlink(missing_ok=True)
        (command,) = re.findall(r"^\+ (ld .* -o vmlinux .*)", self.make("V=1"), re.M)
        return self._apart(shlex.split(command))

    def _apart(self, argv: list[str]) -> Callable[[], object]:
        """Its output goes where make does not see it."""
        argv[argv.index("-o") + 1] = "floor.out"
        return partial(subprocess.check_output, argv, cwd=self.tree / OBJECTS)

    def build(self) -> None:
        child = self._spawn("--build", _OBJECTS)
        said = child.read()
        if child.wait():
            raise SystemExit(f"vng --build failed:\n{said[-3000:]}")

    def run(self, command: str, expected: str) -> None:
        native = choose_accelerator(load_arch("x86_64")).name == "kvm"
        emulated = [] if native else ["--disable-kvm", "--force-9p"]
        child = self._spawn(*emulated, "--append", "root=/dev/root", _OBJECTS, "--exec", command)
        if child.expect_exact([expected, pexpect.EOF, pexpect.TIMEOUT], timeout=600):
            child.close(force=True)
            raise NoAnswer(f"vng did not show {expected}:\n{child.before[-3000:]}")
        os.killpg(child.pid, signal.SIGTERM)  # it is spared the wait for its power-off
        child.read()
        child.wait()

    def make(self, *targets: str) -> str:
        jobs = f"-j{len(os.sched_getaffinity(0))}"
        argv = ["make", jobs, "LOCALVERSION=-virtme", _OBJECTS, *targets]
        return subprocess.check_output(argv, cwd=self.tree, text=True, stderr=subprocess.STDOUT)

    def cold_build(self, store: GitStore, source: Source) -> float:
        """Seconds for `vng --build` on a fresh tree. The tree and its figure are kept."""
        record = self.tree.with_suffix(".json")
        wanted = {"tree": source.tree, "config": self.config.read_text()}
        if record.exists() and (kept := json.loads(record.read_text()))["of"] == wanted:
            return kept["seconds"]
        record.unlink(missing_ok=True)
        shutil.rmtree(self.tree, ignore_errors=True)
        self.tree.mkdir(parents=True)
        index = {"GIT_INDEX_FILE": f"{self.tree}.index", "GIT_WORK_TREE": str(self.tree)}
        Path(index["GIT_INDEX_FILE"]).unlink(missing_ok=True)
        store.git("-C", str(self.tree), "read-tree", "--reset", "-u", source.tree, env=index)
        (self.tree / OBJECTS).mkdir()
        shutil.copyfile(self.config, self.tree / OBJECTS / ".config")
        start, before = time.monotonic(), sum(os.times()[2:4])
        self.build()
        seconds, spent = time.monotonic() - start, sum(os.times()[2:4]) - before
        if _options(self.config) != _options(self.tree / OBJECTS / ".config"):
            raise SystemExit("vng changed the config that it was given")
        record.write_text(json.dumps({"of": wanted, "seconds": seconds, "cpu_seconds": spent}))
        return seconds

    def _spawn(self, *args: str) -> pexpect.spawn:
        """It boots a guest only on a terminal."""
        env = {**os.environ, "PATH": f"{self.programs}{os.pathsep}{os.environ['PATH']}"}
        return pexpect.spawn(
            str(self.programs / "vng"),
            list(args),
            cwd=self.tree,
            env=env,
            timeout=None,
            encoding="utf-8",
            codec_errors="replace",
        )


def _options(config: Path) -> set[str]:
    """kconfig also records what it finds out about rustc, which the lab's sandbox hides."""
    return set(re.findall(r"^CONFIG_(?!RUSTC_|RUST_IS_)\w+=[ym]$", config.read_text(), re.M))
