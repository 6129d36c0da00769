"""What --kernel makes of the files that it is given. Nothing here boots."""

import gzip
import lzma
import shutil
import struct
from pathlib import Path

import pytest

from kpatch_lab.build.prebuilt.store import prebuilt_kernel
from kpatch_lab.core.cache import Cache
from kpatch_lab.core.errors import InputError
from kpatch_lab.prepare.pipeline import choose_kernel
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.series.model import Series
from kpatch_lab.series.reader import read_series
from tests.support.foreign import RELEASE, bzimage, config, module, package, put, vmlinux
from tests.support.inputs import mail, write

pytestmark = pytest.mark.skipif(
    not (shutil.which("x86_64-linux-gnu-gcc") and shutil.which("dpkg-deb")),
    reason="the files are made with Debian's compiler and dpkg-deb",
)
BUILT_IN = ["virtio-pci", "virtio_console", "devtmpfs", "rdinit="]


def opened(*paths):
    return prebuilt_kernel(Cache.open(), [Path(path) for path in paths])


def in_guest(kernel, name):
    return kernel.guest_files / "lib/modules" / RELEASE / name


def build_directory(build=1):
    bzimage(vmlinux("out/vmlinux", build=build), "out/arch/x86/boot/bzImage")
    config("out/.config", VIRTIO_CONSOLE="m")
    module("out/drivers/virtio_console.ko", "virtio-ring", debug="-g")
    module("out/drivers/virtio-ring.ko", debug="-g")
    module("out/drivers/left-over.ko")
    write("out/modules.order", "drivers/virtio_console.o\ndrivers/virtio-ring.o\n")
    write("out/usr/include/linux/toy.h", "#define TOY 1\n")
    return write("out/Makefile", "").parent


def test_a_build_directory_is_only_read():
    def state():
        return {path: path.stat().st_ctime_ns for path in directory.rglob("*")}

    directory = build_directory()
    before = state()
    kernel = opened(directory)
    assert state() == before
    shutil.rmtree(directory)

    assert (kernel.arch.name, kernel.release) == ("x86_64", RELEASE)
    assert kernel.image.read_bytes()[0x202:0x206] == b"HdrS"
    assert (kernel.headers / "linux/toy.h").exists()
    assert set(kernel.debug_modules) == {"virtio_console", "virtio_ring"}
    assert b".debug_info" not in in_guest(kernel, "kernel/virtio-ring.ko").read_bytes()
    at_boot = (kernel.guest_files / "etc/boot-modules").read_text().split()
    assert [Path(path).name for path in at_boot] == ["virtio-ring.ko", "virtio_console.ko"]


def test_a_rebuild_is_noticed():
    first = opened(build_directory(1))
    assert opened("out").directory == first.directory
    second = opened(build_directory(2))
    assert second.vmlinux.read_bytes() == Path("out/vmlinux").read_bytes()
    assert second.vmlinux.read_bytes() != first.vmlinux.read_bytes()


@pytest.mark.parametrize("compressor", ["gzip", "xz", "lzma -9", "zstd", "lz4 -l"])
def test_a_vmlinux_of_another_build_is_refused(compressor):
    image = bzimage(vmlinux(), compressor=compressor.split())
    assert opened(image, "vmlinux", config()).prebuilt.why_no_drgn == ""
    with pytest.raises(InputError, match=f"other does not belong to .*two builds of {RELEASE}"):
        opened(image, vmlinux("other", build=2), config())


def test_a_banner_that_compression_left_legible_does_not_make_the_image_plain():
    banner = f"Linux version {RELEASE} (a@example.org) #1\n".encode()
    image = put("legible", bzimage(vmlinux()).read_bytes() + banner)
    assert opened(image, "vmlinux", config()).prebuilt.why_no_drgn == ""


def test_files_are_told_by_their_content_and_may_be_compressed():
    elf = vmlinux()
    paths = [
        put("a", gzip.compress(config(EXTRA="m").read_bytes())),
        put("b", lzma.compress(elf.read_bytes())),
        put("c", lzma.compress(bzimage(elf).read_bytes())),
        put("mods/x.ko.xz", lzma.compress(module("x.ko").read_bytes())).parent,
    ]
    kernel = opened(*paths)

    assert kernel.config["EXTRA"] == "m"
    assert kernel.vmlinux.read_bytes() == elf.read_bytes()
    assert kernel.image.read_bytes() == Path("bzImage").read_bytes()
    assert in_guest(kernel, "modules.alias").read_text() == "alias toy-x x\n"


def test_the_architecture_is_told_from_the_image():
    raw = bytes(0x38) + b"ARMd" + vmlinux(texts=[*BUILT_IN, "virtio-mmio"]).read_bytes()
    wrapped = put("vmlinuz.efi", b"MZ\0\0zimg" + struct.pack("<I", 12) + gzip.compress(raw))
    kernel = opened(wrapped)

    assert (kernel.arch.name, kernel.image.read_bytes()) == ("arm64", raw)
    with pytest.raises(InputError, match="is for arm64, not s390x"):
        choose_kernel(Series("none"), Plan(kernel=(wrapped,), arch=("s390x",)))


def test_the_kernels_own_config_outranks_a_file():
    own = b"IKCFG_ST" + gzip.compress(config("own", EXTRA="y").read_bytes()) + b"IKCFG_ED"
    assert opened(bzimage(vmlinux(), extra=own), config(EXTRA="n")).config["EXTRA"] == "y"


def test_an_installed_kernel_is_found_from_its_image():
    elf = vmlinux(f"root/usr/lib/debug/boot/vmlinux-{RELEASE}")
    config(f"root/boot/config-{RELEASE}")
    module(f"root/lib/modules/{RELEASE}/kernel/x.ko")
    module("root/lib/modules/5.4.0/kernel/y.ko", release="5.4.0")
    kernel = opened(bzimage(elf, f"root/boot/vmlinuz-{RELEASE}"))

    assert (kernel.prebuilt.why_no_drgn, kernel.prebuilt.notes) == ("", ())
    assert in_guest(kernel, "modules.dep").read_text() == "kernel/x.ko:\n"


def test_only_the_debug_package_of_the_same_build_is_taken():
    def debug_package(version):
        vmlinux(f"dbg/usr/lib/debug/boot/vmlinux-{RELEASE}", build=version)
        return package("dbg", f"linux-image-{RELEASE}-dbg", str(version))

    bzimage(vmlinux(build=2), f"image/boot/vmlinuz-{RELEASE}")
    config(f"image/boot/config-{RELEASE}")
    image = package("image", f"linux-image-{RELEASE}-unsigned", "2")
    older = debug_package(1)
    assert "there is no vmlinux" in opened(image).prebuilt.why_no_drgn
    debug_package(2)
    assert opened(image).vmlinux.read_bytes() == Path("vmlinux").read_bytes()
    with pytest.raises(InputError, match="does not belong to"):
        opened(image, older)


def test_a_vmlinux_without_debug_info_is_accepted():
    elf = vmlinux(debug="-g0")
    assert "has no debug info" in opened(bzimage(elf), elf, config()).prebuilt.why_no_drgn


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"DEVTMPFS": "n"}, "it needs CONFIG_DEVTMPFS=y"),
        ({"VIRTIO_PCI": "n"}, "it needs CONFIG_VIRTIO_PCI=y"),
        ({"SERIAL_8250_CONSOLE": "n"}, "it needs CONFIG_SERIAL_8250_CONSOLE=y"),
        ({"VIRTIO_CONSOLE": "m"}, "CONFIG_VIRTIO_CONSOLE=m, and no --kernel gives virtio_console"),
        ({"CMDLINE_OVERRIDE": "y"}, "CONFIG_CMDLINE_OVERRIDE=y it ignores"),
    ],
)
def test_what_keeps_the_agent_from_running_is_named(changes, said):
    with pytest.raises(InputError, match=said) as refused:
        opened(bzimage(vmlinux()), config(**changes))
    assert str(refused.value).count("CONFIG_") == 1


def cut(path, size):
    return put(path, path.read_bytes()[:size])


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: [write("notes", "hello")], "notes is no kernel image"),
        (lambda: [write("empty", "")], "empty is no kernel image"),
        (lambda: ["absent"], "absent does not exist"),
        (lambda: [write("directory/notes", "").parent], "directory holds no kernel"),
        (lambda: [write("k/Makefile", "") and write("k/arch/x", "").parents[1]], "been built in"),
        (lambda: [write("linux.deb", "hello")], "linux.deb is no Debian package"),
        (lambda: [shutil.which("sh")], "no Linux kernel"),
        (lambda: [config()], "no kernel image or vmlinux"),
        (lambda: [vmlinux()], "without CONFIG_PVH=y. Build arch/x86/boot/bzImage"),
        (lambda: [cut(vmlinux(), 5000)], "cut short"),
        (lambda: [cut(bzimage(vmlinux()), 600)], "cut short"),
        (lambda: [cut(put("a.xz", lzma.compress(bytes(999))), 40)], "cut short"),
        (
            lambda: [bzimage(vmlinux()), bzimage(vmlinux(build=2), "b")],
            "one image, and there are 2",
        ),
        (lambda: [bzimage(vmlinux()), cut(module("x.ko"), 100)], "x.ko is no kernel module"),
        (lambda: [bzimage(vmlinux()), module("x.ko", release="5.4")], "modules are for 5.4, but"),
    ],
)
def test_refused(make, said):
    with pytest.raises(InputError, match=said):
        opened(*make())
    assert not list(Cache.open().root.glob("prebuilt/*"))


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"base": "6.12"}, "--base"),
        ({"tree": Path("linux")}, "--tree"),
        ({"config": ("CONFIG_A=y",), "llvm": True}, "--config or --llvm"),
        ({"base_config": Path("a.config")}, "--base-config"),
        ({"profile": "debug"}, "--profile"),
        ({}, "a series"),
    ],
)
def test_what_only_a_build_can_do_is_refused(given, said):
    series = Series("none") if given else read_series([str(write("a.patch", mail("[PATCH] a")))])
    with pytest.raises(InputError, match=f"cannot go with {said}\\."):
        choose_kernel(series, Plan(kernel=(Path("bzImage"),), **given))
