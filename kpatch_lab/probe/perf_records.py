"""Decodes the records of a perf ring buffer, as include/uapi/linux/perf_event.h lays them out."""

import struct
from dataclasses import dataclass, field
from enum import IntEnum, IntFlag
from typing import Any


class SampleType(IntFlag):
    IP = 1 << 0
    TID = 1 << 1
    TIME = 1 << 2
    ADDR = 1 << 3
    READ = 1 << 4
    CALLCHAIN = 1 << 5
    ID = 1 << 6
    CPU = 1 << 7
    PERIOD = 1 << 8
    STREAM_ID = 1 << 9
    RAW = 1 << 10
    BRANCH_STACK = 1 << 11
    REGS_USER = 1 << 12
    STACK_USER = 1 << 13
    WEIGHT = 1 << 14
    DATA_SRC = 1 << 15
    IDENTIFIER = 1 << 16
    TRANSACTION = 1 << 17
    REGS_INTR = 1 << 18
    PHYS_ADDR = 1 << 19
    AUX = 1 << 20
    CGROUP = 1 << 21
    DATA_PAGE_SIZE = 1 << 22
    CODE_PAGE_SIZE = 1 << 23
    WEIGHT_STRUCT = 1 << 24


class RecordType(IntEnum):
    LOST = 2
    THROTTLE = 5
    UNTHROTTLE = 6
    SAMPLE = 9
    CALLCHAIN_DEFERRED = 22


# The names of the bits in sample_regs_user and sample_regs_intr.
X86_REGISTERS = (
    *("ax", "bx", "cx", "dx", "si", "di", "bp", "sp", "ip", "flags"),
    *("cs", "ss", "ds", "es", "fs", "gs"),
    *(f"r{number}" for number in range(8, 16)),
)
_MISC_EXACT_IP = 1 << 14
_BRANCH_HW_INDEX, _BRANCH_COUNTERS = 1 << 17, 1 << 19
_READ_TIMES, _READ_PER_VALUE, _READ_GROUP = 0b00011, 0b10100, 0b01000


@dataclass(frozen=True)
class RecordFormat:
    """The fields of perf_event_attr that shape a record, and the machine that wrote it."""

    sample_type: int
    read_format: int = 0
    branch_sample_type: int = 0
    sample_regs_user: int = 0
    sample_regs_intr: int = 0
    little_endian: bool = True
    register_names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Record:
    type: int
    misc: int
    payload: bytes


@dataclass(frozen=True)
class Sample(Record):
    """What the event did not ask for is None. A register that has no name goes by its bit."""

    identifier: int | None = None
    ip: int | None = None
    pid: int | None = None
    tid: int | None = None
    time: int | None = None
    addr: int | None = None
    id: int | None = None
    stream_id: int | None = None
    cpu: int | None = None
    period: int | None = None
    read: tuple[int, ...] | None = None
    callchain: tuple[int, ...] | None = None
    raw: bytes | None = None
    branches: tuple[tuple[int, int], ...] | None = None  # from and to, newest first
    regs_user: dict[str | int, int] | None = None
    stack_user: bytes | None = field(default=None, repr=False)
    weight: int | None = None
    data_src: int | None = None
    transaction: int | None = None
    regs_intr: dict[str | int, int] | None = None
    phys_addr: int | None = None
    cgroup: int | None = None
    data_page_size: int | None = None
    code_page_size: int | None = None
    aux: bytes | None = None

    @property
    def exact_ip(self) -> bool:
        return bool(self.misc & _MISC_EXACT_IP)


@dataclass(frozen=True)
class DeferredCallchain(Record):
    cookie: int
    ips: tuple[int, ...]


class _Reader:
    def __init__(self, data: bytes, little_endian: bool) -> None:
        self.rest = memoryview(data)
        self._order = "<" if little_endian else ">"

    def take(self, size: int) -> bytes:
        if not 0 <= size <= len(self.rest):
            raise ValueError(f"a perf record needs {size} bytes where {len(self.rest)} are left")
        taken, self.rest = self.rest[:size], self.rest[size:]
        return bytes(taken)

    def unpack(self, layout: str) -> tuple[int, ...]:
        layout = self._order + layout
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def word(self) -> int:
        return self.unpack("Q")[0]

    def words(self, count: int) -> tuple[int, ...]:
        data = self.take(8 * count)
        return struct.unpack(f"{self._order}{count}Q", data)


def decode_records(data: bytes, shape: RecordFormat) -> list[Record]:
    """Every record in `data`. A sample whose fields do not fill it exactly is a ValueError."""
    reader = _Reader(data, shape.little_endian)
    records: list[Record] = []
    while reader.rest:
        kind, misc, size = reader.unpack("IHH")
        payload = reader.take(size - 8)
        body = _Reader(payload, shape.little_endian)
        if kind == RecordType.SAMPLE:
            records.append(Sample(kind, misc, payload, **_sample_fields(body, shape)))
            if body.rest:
                raise ValueError(f"a perf sample has {len(body.rest)} bytes after its last field")
        elif kind == RecordType.CALLCHAIN_DEFERRED:
            cookie, count = body.words(2)
            records.append(DeferredCallchain(kind, misc, payload, cookie, body.words(count)))
        else:
            records.append(Record(kind, misc, payload))
    return records


def _sample_fields(body: _Reader, shape: RecordFormat) -> dict[str, Any]:
    wanted = shape.sample_type
    fields: dict[str, Any] = {}

    def plain(*names: str) -> None:
        fields.update({name: body.word() for name in names if wanted & SampleType[name.upper()]})

    plain("identifier", "ip")
    if wanted & SampleType.TID:
        fields["pid"], fields["tid"] = body.unpack("II")
    plain("time", "addr", "id", "stream_id")
    if wanted & SampleType.CPU:
        fields["cpu"], _ = body.unpack("II")
    plain("period")
    if wanted & SampleType.READ:
        fields["read"] = _read_values(body, shape.read_format)
    if wanted & SampleType.CALLCHAIN:
        fields["callchain"] = body.words(body.word())
    if wanted & SampleType.RAW:
        fields["raw"] = body.take(*body.unpack("I"))
    if wanted & SampleType.BRANCH_STACK:
        fields["branches"] = _branches(body, shape.branch_sample_type)
    if wanted & SampleType.REGS_USER:
        fields["regs_user"] = _registers(body, shape.sample_regs_user, shape.register_names)
    if wanted & SampleType.STACK_USER:
        stack = body.take(body.word())
        fields["stack_user"] = stack[: body.word()] if stack else b""
    if wanted & (SampleType.WEIGHT | SampleType.WEIGHT_STRUCT):
        fields["weight"] = body.word()
    plain("data_src", "transaction")
    if wanted & SampleType.REGS_INTR:
        fields["regs_intr"] = _registers(body, shape.sample_regs_intr, shape.register_names)
    plain("phys_addr", "cgroup", "data_page_size", "code_page_size")
    if wanted & SampleType.AUX:
        fields["aux"] = body.take(body.word())
    return fields


def _read_values(body: _Reader, read_format: int) -> tuple[int, ...]:
    times = (read_format & _READ_TIMES).bit_count()
    per_value = 1 + (read_format & _READ_PER_VALUE).bit_count()
    if not read_format & _READ_GROUP:
        return body.words(times + per_value)
    members = body.word()
    return (members, *body.words(times + members * per_value))


def _branches(body: _Reader, branch_sample_type: int) -> tuple[tuple[int, int], ...]:
    count = body.word()
    if count and branch_sample_type & _BRANCH_HW_INDEX:
        body.word()
    words = body.words(3 * count)
    if branch_sample_type & _BRANCH_COUNTERS:
        body.words(count)
    return tuple(zip(words[0::3], words[1::3], strict=True))


def _registers(body: _Reader, mask: int, names: tuple[str, ...]) -> dict[str | int, int]:
    has_registers = body.word()  # their ABI, or 0
    bits = [bit for bit in range(64) if has_registers and mask >> bit & 1]
    return {names[bit] if bit < len(names) else bit: body.word() for bit in bits}
