"""--base-config, on the toy kernel."""

import gzip
import lzma
import re
from pathlib import Path

import pytest

from kpatch_lab.build import modules
from kpatch_lab.build.config.base import architectures_of_config
from kpatch_lab.build.config.request import config_request
from kpatch_lab.build.guest_sizing import room_for_config
from kpatch_lab.core import events
from kpatch_lab.core.arch import load_arch
from kpatch_lab.core.errors import InputError
from kpatch_lab.core.settings import GuestSettings
from tests.support import toy_builds
from tests.support.foreign import put
from tests.support.inputs import write

ARCH = load_arch("x86_64")


@pytest.fixture
def resolve(repo, monkeypatch):
    """The config, and the list of changes that the note points to."""

    def run(text, *fragments):
        request = config_request(ARCH, fragments, write("whole.config", text))
        monkeypatch.setattr(toy_builds, "config_request", lambda *_: request)
        seen = []
        with events.subscribed(seen.append):
            config = toy_builds.kernels(repo).patched_config
        notes = "\n".join(event.text for event in seen if isinstance(event, events.Note))
        return config, Path(re.search(r"all of it is in (.*)\):", notes)[1]).read_text()

    return run


def test_the_file_is_the_start_and_each_change_is_listed(resolve):
    text = "CONFIG_FAST=y\n# CONFIG_BUG is not set\nCONFIG_GONE=m\nCONFIG_BUNDLE=y\n"
    config, changes = resolve(f'{text}CONFIG_SYSTEM_TRUSTED_KEYS="a.pem"\n', "CONFIG_TURBO=y")

    assert [config[name] for name in ("FAST", "TURBO", "BUG", "MODULES")] == ["y", "y", "y", "n"]
    kinds = {name: kind for kind, name in re.findall(r"(?m)^(.*): CONFIG_(\w+)", changes)}
    assert not {"FAST", "BUNDLE"} & kinds.keys()
    assert [kinds[name] for name in ("BUG", "GONE", "EXTRA", "TURBO", "SYSTEM_TRUSTED_KEYS")] == [
        "added",
        "dropped",
        "followed",
        "asked for",
        "neutralised",
    ]


def test_an_option_on_top_must_still_survive(resolve):
    with pytest.raises(InputError, match=r"CONFIG_TURBO=y did not survive.* FAST"):
        resolve("CONFIG_MODULES=y\n", "CONFIG_TURBO=y", "CONFIG_FAST=n")


@pytest.mark.parametrize("has_pahole", [True, False])
def test_what_cannot_work_here_is_neutralised(has_pahole, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    write("pahole", "").chmod(0o755 if has_pahole else 0o644)
    on = ("DEBUG_INFO_BTF", "CMDLINE_OVERRIDE", "MODULE_COMPRESS_XZ", "KVM_WERROR", "KASAN")
    text = "".join(f"CONFIG_{name}=y\n" for name in on)
    text += 'CONFIG_INITRAMFS_SOURCE="/a"\nCONFIG_CMDLINE="dummy_hcd.num=8"\n'
    start = config_request(ARCH, [], put("config.gz", gzip.compress(text.encode()))).start

    assert [start[name] for name in on] == ["y" if has_pahole else "n", "n", "n", "n", "y"]
    assert (start["INITRAMFS_SOURCE"], start["CMDLINE"]) == ('""', '"dummy_hcd.num=8"')


def test_the_files_own_debug_format_is_kept():
    def start(name):
        return config_request(ARCH, [], write("a", f"CONFIG_DEBUG_INFO_{name}=y\n")).start

    assert "DEBUG_INFO_DWARF5" not in start("DWARF4")
    assert (start("NONE")["DEBUG_INFO_NONE"], start("NONE")["DEBUG_INFO_DWARF5"]) == ("n", "y")


def test_a_sanitized_kernel_gets_room_but_a_typed_timeout_stays():
    small = GuestSettings()
    roomy, typed = (room_for_config(small, {"KASAN": "y"}, keep) for keep in (False, True))
    assert small.memory < room_for_config(small, {}, False).memory < roomy.memory
    assert small.timeout == typed.timeout < roomy.timeout


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"# nothing\n", "sets no option"),
        (b"<html>\n", "line 1: expected CONFIG_NAME=value"),
        (gzip.compress(b"CONFIG_A=y\n" * 99)[:20], "does not unpack"),
        (b"CONFIG_ARM64=y\n", "is for arm64, not x86_64. Add --arch arm64"),
        (b"CONFIG_X86_32=y\nCONFIG_HAVE_PCI=y\n", "is for i386, not x86_64"),
        (b"CONFIG_MIPS=y\nCONFIG_HAVE_PCI=y\n", "lacks CONFIG_X86_64=y"),
    ],
    ids=["empty", "page", "cut", "arm64", "i386", "mips"],
)
def test_refused(content, said):
    with pytest.raises(InputError, match=said):
        config_request(ARCH, [], put("a.config", content))


@pytest.mark.parametrize(
    ("arch", "own", "foreign"),
    [
        ("ppc64le", "PPC64", "CPU_BIG_ENDIAN"),
        ("arm64", "ARM64", "CPU_BIG_ENDIAN"),
        ("riscv64", "RISCV", "ARCH_RV32I"),
        ("x86_64", "X86_64", "UML"),
    ],
)
def test_a_variant_of_an_architecture_is_not_taken_for_it(arch, own, foreign):
    assert architectures_of_config({own: "y", foreign: "n"}) == [arch]
    assert architectures_of_config({own: "y", foreign: "y"}) == []
    config = put("a.config", f"CONFIG_{own}=y\nCONFIG_{foreign}=y\n".encode())
    with pytest.raises(InputError, match=f"not for {arch}: it has CONFIG_{foreign}=y"):
        config_request(load_arch(arch), [], config)


def test_many_modules_are_packed_and_indexed(repo, monkeypatch):
    monkeypatch.setattr(modules, "_MANY_BYTES", 0)
    info = 'const char info[] __attribute__((section(".modinfo"))) = "alias=spare";\n'
    repo.commit("Name the module", {"drivers/extra-dev.c": info})
    kernel = toy_builds.kernels(repo, "CONFIG_EXTRA=m").patched
    top = kernel.guest_files / "lib/modules" / kernel.release

    assert (top / "modules.dep").read_text() == "kernel/drivers/extra-dev.ko.xz:\n"
    assert b"alias=spare" in lzma.decompress((top / "kernel/drivers/extra-dev.ko.xz").read_bytes())
    assert list(kernel.debug_modules) == ["extra_dev"]
