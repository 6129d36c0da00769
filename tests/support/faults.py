"""Runs a command on a small disk of its own, stops it at a stage, and sees what it leaves."""

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

FAULTS = ("SIGKILL", "Ctrl-C", "full disk")
# The lower directory shows through, and whatever is written to it lands on the small disk.
_MOUNT = """mount -t tmpfs -o size=4g small "$1" && cd "$1" && mkdir tmp upper work &&
{ [ -z "$2" ] || mount -t overlay \
-o "userxattr,lowerdir=$2,upperdir=upper,workdir=work" small "$2"; } &&
echo mounted && exec cat"""


def wait_for(condition, what, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


def processes_with(variable):
    """The command lines, by process id, of all whose environment has a line that starts so."""
    found = {}
    for directory in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.fsencode(f"\0{variable}") in b"\0" + (directory / "environ").read_bytes():
                found[int(directory.name)] = (directory / "cmdline").read_bytes().decode()
    return found


class Pause:
    """A place at which the command waits, while `armed` exists."""

    def __init__(self, directory):
        self.armed, self.reached = directory / "armed", directory / "reached"
        armed, reached = (shlex.quote(str(path)) for path in (self.armed, self.reached))
        self.shell = f"if [ -e {armed} ]; then : >{reached}; fi; "
        self.shell += f"while [ -e {armed} ]; do sleep 0.02; done"

    def here(self):
        subprocess.run(["sh", "-c", self.shell], check=True)


class Host:
    def __init__(self, disk, holder):
        self.disk = disk
        self._enter = ["nsenter", "-U", "-m", "--preserve-credentials", "-t", str(holder.pid)]
        self._root = Path(f"/proc/{holder.pid}/root")

    def seen(self, path):
        """How a test gets at what the command sees at `path`."""
        return self._root / path.relative_to("/")

    def start(self, *argv, **env):
        return subprocess.Popen(
            [*self._enter, f"--wd={os.getcwd()}", *map(str, argv)],
            env={**os.environ, "TMPDIR": str(self.disk / "tmp"), **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def finish(self, command):
        out, err = command.communicate(timeout=900)
        assert "Traceback" not in err and "internal error" not in err, err
        return subprocess.CompletedProcess(command.args, command.returncode, out, err)

    def run(self, *argv, **env):
        return self.finish(self.start(*argv, **env))

    def run_into(self, fault, pause, *argv, **env):
        """Then the fault is over, and no process or socket of the command is left."""
        pause.armed.touch()
        command = self.start(*argv, **env)
        try:
            wait_for(lambda: pause.reached.exists() or command.poll() is not None, "the stage")
            assert pause.reached.exists(), command.communicate()
            if fault == "full disk":
                wait_for(lambda: self._resize(self._used()), "the disk to shrink")
            elif fault == "QEMU killed":
                programs = {
                    pid: command.partition("\0")[0] for pid, command in self.processes().items()
                }
                # The base's checks may be running beside the patched kernel's boot.
                qemus = [pid for pid, program in programs.items() if "qemu-sys" in program]
                assert qemus
                for qemu in qemus:
                    with suppress(ProcessLookupError):
                        os.kill(qemu, signal.SIGKILL)
            else:
                os.killpg(command.pid, signal.SIGKILL if fault == "SIGKILL" else signal.SIGINT)
                command.wait(60)
        finally:
            pause.armed.unlink()
            pause.reached.unlink(missing_ok=True)
        done = self.finish(command)
        assert self._resize("4g")
        wait_for(lambda: not self.processes(), "its processes to end", 60)
        assert not [path for path in self.seen(self.disk / "tmp").rglob("*") if path.is_socket()]
        expected = {"SIGKILL": -signal.SIGKILL, "Ctrl-C": 130}.get(fault)
        assert expected in (None, done.returncode), done.stderr
        return done

    def processes(self):
        return processes_with(f"TMPDIR={self.disk / 'tmp'}")

    def leftovers(self, cache):
        patterns = ("*/*.partial", "downloads/*", "git/objects/*/tmp_*", "leases/*")
        in_cache = [path for pattern in patterns for path in self.seen(cache).glob(pattern)]
        return [*self.seen(self.disk / "tmp").iterdir(), *in_cache]

    def _used(self):
        return max(shutil.disk_usage(self.seen(self.disk)).used, 4096)

    def _resize(self, size):
        argv = [*self._enter, "mount", "--options-mode=ignore", f"-oremount,size={size}", self.disk]
        return subprocess.run(argv, capture_output=True).returncode == 0


@contextmanager
def small_host(overlaid=""):
    with tempfile.TemporaryDirectory(dir="/tmp") as disk:
        argv = ["unshare", "-r", "-m", "sh", "-c", _MOUNT, "sh", disk, str(overlaid)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(argv, text=True, **pipes) as holder:
            if holder.stdout.readline() != "mounted\n":
                pytest.skip(f"NOT TESTED: faults. No disk can be mounted: {holder.stderr.read()}")
            yield Host(Path(disk), holder)


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
