"""What is taken for a reproducer, and what it needs of the compiler and the kernel."""

import shutil
import subprocess
from pathlib import Path

import pytest

from kpatch_lab.build.toolchain import find_toolchain
from kpatch_lab.core.arch import load_arch
from kpatch_lab.core.cache import Cache
from kpatch_lab.core.confined import NO_SANDBOX
from kpatch_lab.core.errors import InputError
from kpatch_lab.crash.bug_report import BugReport
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.repro.bug import Bug
from kpatch_lab.repro.program import prepare_reproducer, prepare_syz_program, refuse_unfit
from tests.support.inputs import write

SYZ = "r0 = socket$inet(0x2, 0x1, 0x0)\nclose(r0)\n"


@pytest.mark.parametrize(
    "text",
    [
        SYZ,
        '#{"threaded":true,"repeat":true}\r\n\r\n' + SYZ.replace("\n", "\r\n"),
        "\ufeff  " + SYZ,
        "mkdir(&(0x7f0000000000)='./file0\\x00', 0x0) (async)\n",
        "sync()\npause()\n",
        "getpid() (fail_nth: 2)\n",
    ],
)
@pytest.mark.parametrize("name", ["repro.syz?x=12ab", "text", "repro.c"])
def test_a_syz_program_is_refused_under_any_name(name, text):
    with pytest.raises(InputError, match="syz-prog2c"):
        refuse_unfit(write(name, text))


@pytest.mark.parametrize(
    "text",
    [
        "go()\n{\n\tcat /proc/stat\n}\ngo\n",
        "go() { cat /proc/stat; }\ngo\n",
        f"cat >program <<E\n{SYZ}E\nsyz-execprog program\n",
    ],
)
def test_a_script_is_not_taken_for_one(text):
    path = write("repro", text)
    refuse_unfit(path)
    assert prepare_reproducer(Cache.open(), None, path).argv[0] == "/bin/sh"


@pytest.mark.parametrize(
    ("heading", "options"),
    [
        ("", "-repeat=1 -procs=1 -threaded=true -sandbox=none"),
        (
            '#{"threaded":true,"repeat":true,"procs":6,"sandbox":"namespace"}\r\n',
            "-repeat=0 -procs=6 -threaded=true -sandbox=namespace",
        ),
        ('#{"procs":1,"sandbox":""}\n', "-repeat=1 -procs=1 -threaded=false -sandbox=none"),
    ],
)
def test_a_syz_program_runs_through_the_users_execprog(static_program, heading, options):
    path, execprog = write("repro.syz", heading + SYZ), shutil.copy(static_program, "syz-execprog")
    with pytest.raises(InputError, match="syz-executor beside it"):
        refuse_unfit(path, Path(execprog))
    shutil.copy(static_program, "syz-executor")
    program = prepare_syz_program(Cache.open(), find_toolchain(load_arch("x86_64")), path, execprog)

    assert options in " ".join(program.argv)
    assert sorted(program.files) == ["/root/repro", "/root/syz-execprog", "/root/syz-executor"]


def test_untidy_c_compiles_where_gcc_has_made_errors_of_warnings(shim, monkeypatch):
    # As gcc 14 does, whichever one this host has.
    strict = 'case "$*" in *-fpermissive*) ;; *repro.c*) echo error >&2; exit 1; esac'
    shim("gcc", f'{strict}; exec "$real" "$@"')
    monkeypatch.setenv(NO_SANDBOX, "1")
    source = write("repro.c", "main() { char *p = 0x20000000; return getpid() < 0; }\n")
    program = prepare_reproducer(Cache.open(), find_toolchain(load_arch("x86_64")), source)
    assert program.files[program.argv[0]].startswith(b"\x7fELF")


def test_a_32_bit_reproducer_gets_its_abi():
    argv = ["gcc", "-m32", "-static", "-nostdlib", "-x", "assembler", "-", "-o", "narrow"]
    subprocess.run(argv, input=b".globl _start\n_start: ret\n", check=True)
    source = write("repro.c", "int main(void) { return 0; }\n")
    report = BugReport(title="BUG", kind="BUG", user_arch="i386")

    for bug in (Bug(Path("narrow"), None), Bug(source, report)):
        assert bug.with_its_abi(Plan()).config == ("CONFIG_IA32_EMULATION=y",)
    for bug in (Bug(Path("/bin/sh"), report), Bug(source, None)):
        assert bug.with_its_abi(Plan()).config == ()
