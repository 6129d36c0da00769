"""Unwinds a sample as `perf report` does: from its user registers, its stack and the binary."""

import struct
from pathlib import Path
from tempfile import TemporaryDirectory

import drgn

# struct user_regs_struct
_REGISTERS = (
    *("r15", "r14", "r13", "r12", "bp", "bx", "r11", "r10", "r9", "r8", "ax", "cx", "dx"),
    *("si", "di", "orig_ax", "ip", "cs", "flags", "sp", "ss"),
    *("fs_base", "gs_base", "ds", "es", "fs", "gs"),
)
_ELF_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_PRSTATUS = struct.Struct(f"<32xI76x{len(_REGISTERS)}Q8x")
_ET_CORE, _EM_X86_64, _PT_LOAD, _PT_NOTE, _PF_R, _NT_PRSTATUS = 4, 62, 1, 4, 4, 1
_TID = 1


def unwind(sample, binary: bytes) -> list[str]:
    """The functions on the sample's stack, innermost first, up to `main` if it gets there."""
    with TemporaryDirectory() as folder:
        core, executable = Path(folder, "core"), Path(folder, "executable")
        core.write_bytes(_core(sample.regs_user, sample.stack_user))
        executable.write_bytes(binary)
        program = drgn.Program()
        program.set_core_dump(core)
        module = program.extra_module("executable", create=True)
        module.address_range = _address_range(binary)
        module.try_file(executable, force=True)
        names = [frame.name for frame in program.stack_trace(_TID) if not frame.is_inline]
    return names[: names.index("main") + 1] if "main" in names else names


def _core(registers, stack):
    """An ELF core of one thread, whose only memory is the stack dump."""
    status = _PRSTATUS.pack(_TID, *(registers.get(name, 0) for name in _REGISTERS))
    note = struct.pack("<III8s", len(b"CORE\0"), len(status), _NT_PRSTATUS, b"CORE") + status
    note_at = _ELF_HEADER.size + 2 * _SEGMENT.size
    stack_at = note_at + len(note)
    header = _ELF_HEADER.pack(
        *(b"\x7fELF\x02\x01\x01", _ET_CORE, _EM_X86_64, 1, 0, _ELF_HEADER.size, 0, 0),
        *(_ELF_HEADER.size, _SEGMENT.size, 2, 0, 0, 0),
    )
    segments = [
        _SEGMENT.pack(_PT_NOTE, 0, note_at, 0, 0, len(note), 0, 4),
        _SEGMENT.pack(_PT_LOAD, _PF_R, stack_at, registers["sp"], 0, len(stack), len(stack), 1),
    ]
    return b"".join([header, *segments, note, stack])


def _address_range(binary):
    """Where a static, position-dependent executable is loaded."""
    header = _ELF_HEADER.unpack_from(binary)
    offset, count = header[5], header[10]
    segments = _SEGMENT.iter_unpack(binary[offset : offset + count * _SEGMENT.size])
    spans = [(at, at + size) for kind, _, _, at, _, _, size, _ in segments if kind == _PT_LOAD]
    return spans[0][0], spans[-1][1]
