"""A reproducer as the guest gets it: a C file, a script, a binary or a syz program."""

import codecs
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from kpatch_lab.build.toolchain import Toolchain
from kpatch_lab.build.userspace.libraries import find_libraries, read_elf
from kpatch_lab.build.userspace.programs import compile_program
from kpatch_lab.core.cache import Cache
from kpatch_lab.core.data import read_bytes, read_text
from kpatch_lab.core.errors import InputError, LabError
from kpatch_lab.guest.image.initramfs import compiled_agent

SHELL = "/bin/sh"

_PROGRAM = "/root/repro"
_EXECPROG, _EXECUTOR = "syz-execprog", "syz-executor"
_HEAD = 4096
# As in `r0 = open$dir(&(0x7f0000000000)='./file0\x00', 0x0, 0x0)`, which is neither sh nor C.
_SYZ_CALL = re.compile(rb"(r\d+ = )?\w+(\$\w+)?\((0x|&|r\d|AUTO|nil|\)\s*(\([\w :,]+\)\s*)?$)")
_BODY = (b"{", b"(")  # after `name()`, of a shell function


@dataclass(frozen=True)
class Reproducer:
    argv: tuple[str, ...]
    files: dict[str, bytes]  # by their path in the guest


def refuse_unfit(path: Path, execprog: Path | None = None) -> None:
    """What can be told before any kernel is built."""
    head = read_bytes(path)[:_HEAD]
    if not head.strip():
        raise InputError(f"{path} is empty.")
    if head.startswith(b"\x1f\x8b"):
        raise InputError(f"{path} is compressed. Unpack it with gunzip.")
    if not head.startswith(b"\x7fELF"):
        read_text(path)
    if is_syz(path):
        _syzkallers_programs(path, execprog)
    if head.lstrip().lower().startswith((b"<!doctype", b"<html")):
        raise InputError(f"{path} is a web page. Save the reproducer itself.")


def is_syz(path: Path) -> bool:
    head = read_bytes(path)[:_HEAD]
    return path.suffix == ".syz" or b"syzkaller_reproducers" in head or _starts_as_syz(head)


def is_c(path: Path) -> bool:
    return path.suffix == ".c" and not is_syz(path) and not read_bytes(path).startswith(b"\x7fELF")


def _syzkallers_programs(path: Path, execprog: Path | None) -> tuple[Path, Path]:
    if not (found := execprog or shutil.which(_EXECPROG)):
        raise InputError(
            f"{path} is a syz program, which only syzkaller runs. With Go installed:\n"
            "  git clone https://github.com/google/syzkaller\n"
            "  make -C syzkaller execprog executor\n"
            f"Then add --syz-execprog syzkaller/bin/linux_amd64/{_EXECPROG}. Or make a C "
            "reproducer of it with syz-prog2c."
        )
    execprog = Path(found).resolve()
    if not (executor := execprog.with_name(_EXECUTOR)).is_file():
        raise InputError(f"{execprog} needs {_EXECUTOR} beside it, which `make executor` builds.")
    for program in (execprog, executor):
        if read_elf(program) is None:
            raise InputError(f"{program} is no ELF program.")
    return execprog, executor


def prepare_syz_program(
    cache: Cache, toolchain: Toolchain, path: Path, execprog: Path | None
) -> Reproducer:
    """It runs with the options that syzbot has written at its top."""
    files, text = dict[str, bytes](), read_text(path)
    for name, program in zip(
        (_EXECPROG, _EXECUTOR), _syzkallers_programs(path, execprog), strict=True
    ):
        files |= {**_libraries(cache, toolchain, program), f"/root/{name}": read_bytes(program)}
    heading = "".join(re.findall(r"^# ?\{.*", text, re.M)).lower()
    stated = dict(re.findall(r'(\w+)"?:"?(\w+)', heading))
    options = {
        "executor": f"/root/{_EXECUTOR}",
        "cover": 0,
        "repeat": int(stated.get("repeat") != "true"),
        "procs": stated.get("procs", 1),
        "threaded": stated.get("threaded", "false" if heading else "true"),
        "sandbox": stated.get("sandbox", "none"),
    }
    argv = (f"/root/{_EXECPROG}", *(f"-{key}={value}" for key, value in options.items()), _PROGRAM)
    return Reproducer(argv, {**files, _PROGRAM: text.encode()})


def _starts_as_syz(head: bytes) -> bool:
    text = head.removeprefix(codecs.BOM_UTF8)
    lines = [line for line in map(bytes.strip, text.splitlines()) if line[:1] not in (b"", b"#")]
    if not lines or text.startswith(b"#!") or b"".join(lines[1:2]).startswith(_BODY):
        return False
    return _SYZ_CALL.match(lines[0]) is not None


def prepare_reproducer(
    cache: Cache,
    toolchain: Toolchain,
    path: Path,
    *,
    headers: Path | None = None,
    confined: bool = False,
    flags: tuple[str, ...] = (),
) -> Reproducer:
    data = read_bytes(path)
    if data.startswith(b"\x7fELF"):
        return Reproducer((_PROGRAM,), {**_libraries(cache, toolchain, path), _PROGRAM: data})
    text = read_text(path)
    if path.suffix.lower() != ".c" and (text.startswith("#!") or "#include" not in text):
        argv = (_PROGRAM,) if text.startswith("#!") else (SHELL, _PROGRAM)
        return Reproducer(argv, {_PROGRAM: text.encode()})
    if path.suffix != ".c":
        raise InputError(f"{path} looks like C. Give it a name that ends in .c.")
    try:
        # Reproducers are seldom tidy, and newer compilers refuse what older ones warned of.
        flags = ("-w", "-fpermissive", *flags)
        binary = compile_program(cache, toolchain, path, flags, headers, [] if confined else None)
    except LabError as error:
        raise InputError(str(error)) from error
    return Reproducer((_PROGRAM,), {_PROGRAM: binary.read_bytes()})


def _libraries(cache: Cache, toolchain: Toolchain, path: Path) -> dict[str, bytes]:
    elf = read_elf(path)
    agent = read_elf(compiled_agent(cache, toolchain))
    if elf is None or agent is None:
        raise InputError(f"{path} is a damaged ELF file.")
    # A 32-bit program may run on its 64-bit relative; the guest's kernel decides that.
    if elf.machine[1] == agent.machine[1] and elf.machine != agent.machine:
        raise InputError(
            f"{path} is a program for {elf.machine[0]}, and the guest is {toolchain.arch.name}. "
            "Choose another with --arch."
        )
    libraries = find_libraries(toolchain, [path])
    if lacking := libraries.lacking.get(path):
        raise InputError(f"{path} needs {lacking}, which this host lacks. Link it with -static.")
    return {name: file.read_bytes() for name, file in libraries.files.items()}
