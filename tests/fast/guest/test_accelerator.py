import os
import platform

import pytest

from kpatch_lab.core.arch import load_arch
from kpatch_lab.guest.qemu import accelerator
from tests.support.inputs import write


def arch_of(*host_machines):
    return load_arch("x86_64").model_copy(update={"host_machines": host_machines})


@pytest.mark.parametrize("device", ["absent", "directory", "directory/opens-but-is-no-kvm"])
def test_a_device_that_cannot_be_used_means_emulation(tmp_path, monkeypatch, device):
    write("directory/opens-but-is-no-kvm", "")
    monkeypatch.delenv("KPATCH_LAB_NO_KVM")
    monkeypatch.setattr(accelerator, "KVM_DEVICE", tmp_path / device)
    chosen = accelerator.choose_accelerator(arch_of(platform.machine()))
    assert (chosen.name, chosen.timeout_scale) == ("tcg", 4)
    assert f"Guests are emulated, since {tmp_path / device} cannot be used" in str(chosen)


def test_a_foreign_architecture_is_emulated(monkeypatch):
    monkeypatch.delenv("KPATCH_LAB_NO_KVM")
    chosen = accelerator.choose_accelerator(arch_of("another"))
    assert (chosen.name, chosen.why_no_kvm) == ("tcg", "this host is not x86_64")


@pytest.mark.parametrize(
    ("said", "expected"), [("error: failed to set MSR 0x345 to 0x2000", "tcg"), ("(qemu)", "kvm")]
)
def test_a_nested_kvm_that_refuses_a_register_means_emulation(monkeypatch, shim, said, expected):
    shim("qemu-system-x86_64", f"echo '{said}' >&2")
    monkeypatch.delenv("KPATCH_LAB_NO_KVM")
    monkeypatch.setattr(accelerator, "KVM_DEVICE", write("kvm", ""))
    monkeypatch.setattr(accelerator.fcntl, "ioctl", lambda device, *_: os.dup(device.fileno()))
    monkeypatch.setattr(accelerator, "host_cpu_flags", lambda: {"vmx"})
    chosen = accelerator.choose_accelerator(arch_of(platform.machine()))
    assert (chosen.name, "failed to set MSR" in str(chosen)) == (expected, expected == "tcg")
