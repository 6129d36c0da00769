"""The disk against a model that keeps two plain copies of it."""

import random
from contextlib import ExitStack

import pytest

from kpatch_lab.guest.hardware.disk_content import DiskContent
from kpatch_lab.guest.hardware.disk_images import DiskImage

SIZE = 300 * 1024


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "image").write_bytes(random.Random(0).randbytes(SIZE // 2))
    with ExitStack() as cleanup:
        yield DiskContent(DiskImage(SIZE, tmp_path / "image"), tmp_path, cleanup)


@pytest.mark.parametrize("seed", range(5))
def test_it_holds_what_was_written_and_after_a_cut_what_was_flushed(disk, tmp_path, seed):
    draw, image = random.Random(seed), (tmp_path / "image").read_bytes()
    flushed = image.ljust(SIZE, b"\0")
    current = bytearray(flushed)
    for action in draw.choices(["write", "zero", "flush", "cut"], [6, 2, 1, 1], k=200):
        start = draw.randrange(SIZE)
        length = draw.randint(1, min(draw.choice([600, 200_000]), SIZE - start))
        if action == "write":
            disk.write(start, data := draw.randbytes(length))
            current[start : start + length] = data
        elif action == "zero":
            disk.zero(start, length)
            current[start : start + length] = bytes(length)
        elif action == "flush":
            disk.flush()
            flushed = bytes(current)
        else:
            disk.cut_power()
            current[:] = flushed
        assert disk.read(0, SIZE) == current
    assert (tmp_path / "image").read_bytes() == image


def test_of_the_flushes_during_a_pause_only_the_last_is_qemus(disk):
    with disk.while_qemu_pauses():
        disk.write(0, b"a")
        disk.flush()
        disk.write(0, b"b")
        disk.flush()
    assert disk.read(0, 1) == b"b"
    disk.cut_power()
    assert disk.read(0, 1) == b"a"
