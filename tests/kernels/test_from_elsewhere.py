"""--base-config on the real tree, and --kernel on the lab's own kernel."""

import gzip
import re
import shutil
from pathlib import Path

import pytest

from kpatch_lab.core import apt
from kpatch_lab.core.cache import Cache
from kpatch_lab.prepare.pipeline import prepare_kernels
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.series.model import Series
from tests.support.lab import lab

# What Debian and others have in the configs of their build machines, or could have.
FOREIGN = """
CONFIG_SYSTEM_TRUSTED_KEYS="debian/certs/example.pem"
CONFIG_MODULE_SIG_KEY="/srv/example.pem"
CONFIG_MODULE_SIG_FORCE=y
CONFIG_INITRAMFS_SOURCE="/srv/root.cpio"
CONFIG_CMDLINE_BOOL=y
CONFIG_CMDLINE="root=/dev/sda"
CONFIG_CMDLINE_OVERRIDE=y
CONFIG_DEBUG_INFO_REDUCED=y
CONFIG_WERROR=y
"""


@pytest.fixture(scope="module")
def base():
    return prepare_kernels(Series("none"), Plan()).base


@pytest.fixture(scope="module")
def debians_config():
    cache = Cache.open()

    def fetch(into):
        newest = apt.download_package(cache, apt.Package("linux-image-cloud-amd64", "amd64"), into)
        apt.unpack_package(cache, apt.Package(apt.dependencies(newest)[0], "amd64"), into / "all")
        next(into.glob("all/boot/config-*")).rename(into / "config")
        shutil.rmtree(into / "all")

    return (cache.entry("packages", "debian-cloud-config", fetch) / "config").read_text()


def test_a_distributions_config_resolves(tmp_path, debians_config):
    (tmp_path / "config").write_text(debians_config + FOREIGN)
    options = Plan(base_config=tmp_path / "config", config=("CONFIG_XFS_FS=n", "CONFIG_KCOV=y"))
    kernels = prepare_kernels(Series("none"), options)
    host = kernels.host
    config = kernels.patched_config

    def having(value, *names):
        return [name for name in names if config.get(name, "n") != value] == []

    assert having("m", "BTRFS_FS", "VIRTIO_NET") and having("y", "ACPI", "NUMA")
    assert int(config["NR_CPUS"]) > 16 and having("n", "KUNIT")
    assert having("y", "VIRTIO_CONSOLE", "VIRTIO_PCI", "FW_CFG_SYSFS", "PVH", "DEBUG_INFO")
    assert having("n", "CMDLINE_OVERRIDE", "MODULE_SIG_FORCE", "DEBUG_INFO_REDUCED", "WERROR")
    assert having('""', "SYSTEM_TRUSTED_KEYS", "INITRAMFS_SOURCE")
    assert having('"certs/signing_key.pem"', "MODULE_SIG_KEY")
    assert having("n", "XFS_FS") and having("y", "KCOV")
    assert host.settings.memory >= 1024


def test_what_the_lab_needs_is_put_back_and_listed(tmp_path, base):
    taken = ("VIRTIO_CONSOLE", "DEVTMPFS", "PROC_KCORE", "PVH")
    text = base.config_file.read_text() + "CONFIG_NO_SUCH_DRIVER=m\n"
    for name in taken:
        text = text.replace(f"CONFIG_{name}=y\n", f"# CONFIG_{name} is not set\n")
    (tmp_path / "config.gz").write_bytes(gzip.compress(text.encode()))
    code = "print(guest.kernel.key, find_task(1).pid.value_())"
    done = lab("inspect", "--base-config", tmp_path / "config.gz", "-e", code)

    assert done.stdout.split() == [base.key, "1"], done.stderr
    changes = Path(re.search(r"all of it is in (.*)\):", done.stderr)[1]).read_text()
    assert set(re.findall(r"(?m)^(.*): CONFIG_(\w+)", changes)) == {
        *(("added", name) for name in taken),
        ("dropped", "NO_SUCH_DRIVER"),
    }


def test_a_build_directory_with_only_a_vmlinux_boots(tmp_path, base):
    (tmp_path / "out/arch").mkdir(parents=True)
    (tmp_path / "out/Makefile").touch()
    (tmp_path / "out/vmlinux").symlink_to(base.vmlinux)
    (tmp_path / "out/.config").symlink_to(base.config_file)
    code = "print(guest.kernel.directory, prog['init_uts_ns'].name.release.string_().decode())"
    done = lab("inspect", "--kernel", tmp_path / "out", "-e", code)

    assert done.returncode == 0, done.stderr
    directory, release = done.stdout.rsplit(maxsplit=1)
    shutil.rmtree(directory)
    assert release == base.release
