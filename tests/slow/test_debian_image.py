"""--image debian on every architecture, with the default kernels."""

import pytest

from tests.support.lab import appended, lab, run, write_patch

MACHINES = {"x86_64": "x86_64", "arm64": "aarch64", "s390x": "s390x"}
# The bases that the shipped series use, so that these tests need no base kernel of their own.
BASES = {"s390x": "7.3"}


@pytest.mark.parametrize("arch", MACHINES)
def test_debians_programs_run(arch):
    script = """set -e; pwd; id -un; cat /proc/1/comm; ls --version | awk 'NR == 1 { print $2 }'
        bash -c 'echo $HOSTTYPE'; strace -qqe trace=exit_group true 2>&1 | cut -d' ' -f1
        test -s /etc/debian_version"""
    target = ("--arch", arch, "--base", BASES.get(arch, "6.12"), "--timeout", "600")
    done = lab("exec", *target, "--image", "debian", "--", script)

    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == ["/root", "root", "init", "(GNU", MACHINES[arch], "exit_group(0)"]


def test_markers_choose_the_image_but_a_fixture_cannot_add_to_the_kernel(tmp_path):
    checks = """
    @pytest.mark.guest(image="debian", memory=64, timeout=120)
    def test_debian(guest):
        assert "GNU bash" in guest.run("bash --version").stdout

    class TestNet:
        @pytest.fixture
        def guest_settings(self, guest_settings):
            return guest_settings.model_copy(update={"net": True})

        @pytest.mark.proves
        def test_net(self, guest):
            pass
    """
    patch = write_patch(tmp_path / "a.patch", "say more", appended("README", "More.\n"))
    status, result = run(tmp_path, patch, "--base", "6.12", checks=checks)

    debian, net = result["checks"]
    assert (status, debian["outcome"], net["outcome"]) == (3, "held", "error")
    assert "--net needs CONFIG_INET, CONFIG_VIRTIO_NET" in net["patched"]["message"]
