"""A file system, a protocol and a driver on the standard kernel, with one series of bugs."""

import pytest

from tests.support.lab import by_name, run, series_of_edits

EDITS = [
    # An overwrite needs no commit of the journal, so only this flush makes it durable.
    [("fs/ext4/fsync.c", "\tif (needs_barrier) {", "\tif (needs_barrier && !datasync) {")],
    [
        (
            "drivers/nvme/host/pci.c",
            "\tnvme_dev_unmap(dev);\n\tnvme_uninit_ctrl(&dev->ctrl);\n}",
            "\tnvme_dev_unmap(dev);\n\tnvme_uninit_ctrl(&dev->ctrl);\n"
            '\tpr_info("%u queues left\\n", dev->online_queues);\n}',
        )
    ],
    [("net/ipv4/af_inet.c", "default_ttl = IPDEFTTL;", "default_ttl = IPDEFTTL - 1;")],
]
CONFIG = ("NET_SCH_NETEM", "VETH", "TCP_CONG_BBR")
CHECKS = """
import re

from drgn import cast
from drgn.helpers.linux.fs import fget
from drgn.helpers.linux.pid import find_task

def synced(guest, disk, how):
    guest.run(f"mount {disk} /mnt && echo old >/mnt/file && sync", check=True)
    guest.run([guest.workload("overwrite.c"), "/mnt/file", how], check=True)
    guest.power_cut()
    return guest.run(f"mount {disk} /mnt && cat /mnt/file", check=True).stdout

@pytest.mark.guest(disks="format=ext4")
@pytest.mark.parametrize("how", ["fdatasync", "fsync"])
def test_synced_data_outlasts_a_power_cut(guest, how):
    assert synced(guest, guest.disks[0], how) == "new\\n"

@pytest.mark.guest(disks="nvme")
def test_nvme_is_unplugged(guest):
    guest.unplug(guest.disks[0])

@pytest.mark.guest(packages=["iproute2", "socat"])
def test_tcp_over_netem(guest, prog):
    guest.run('''set -e
        ip netns add a; ip netns add b
        ip link add va netns a type veth peer name vb netns b
        ip -n a address add 192.0.2.1/24 dev va; ip -n a link set va up
        ip -n b address add 192.0.2.2/24 dev vb; ip -n b link set vb up
        tc -n a qdisc add dev va root netem delay 20ms loss 5%
    ''', check=True)
    receiver = guest.start("ip netns exec b socat -u TCP-LISTEN:7000 - | wc -c")
    sender = guest.start(["ip", "netns", "exec", "a", guest.workload("send.c"), "bbr"])
    descriptor = int(sender.readline())
    socket = cast("struct socket *", fget(find_task(prog, sender.pid), descriptor).private_data)
    with guest.paused():
        tcp = cast("struct tcp_sock *", socket.sk)
        assert tcp.inet_conn.icsk_ca_ops.name.string_() == b"bbr"
        assert tcp.total_retrans > 0 and tcp.snd_cwnd > 0
        assert tcp.srtt_us >> 3 >= 20000
    sender.close_stdin()
    assert receiver.wait().stdout == f"{1 << 20}\\n"

@pytest.mark.proves
@pytest.mark.guest(peer="base", devices="e1000e")
def test_base_hears_the_new_ttl(guest, peer_prog):
    said = guest.peer.run(["ping", "-c1", guest.address], check=True).stdout
    assert peer_prog["init_net"].ipv4.sysctl_ip_default_ttl == 64
    assert re.search(r"ttl=(\\d+)", said)[1] == "63"

@pytest.mark.guest(disks=["usb,format=ext4", "scsi"], devices=["iommu", "e1000e"], numa=2)
def test_every_other_device(guest):
    stick = guest.disks[0]
    assert synced(guest, stick, "fsync") == "new\\n"
    guest.run("umount /mnt", check=True)
    for device in (*guest.disks, "e1000e"):
        guest.unplug(device)
        guest.plug(device)
    assert guest.run(f"mount {stick} /mnt && cat /mnt/file").stdout == "new\\n"
    assert guest.run(f"ls /sys/class/net/{guest.interface('e1000e')}/device/iommu").stdout
    assert guest.get("/sys/devices/system/node/online") == b"0-1\\n"
    guest.run("ping -c1 10.0.10.2", check=True)
"""
OVERWRITE = """#include <fcntl.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	int fd = open(argv[1], O_WRONLY);

	return write(fd, "new", 3) != 3 || (strcmp(argv[2], "fsync") ? fdatasync(fd) : fsync(fd));
}
"""
SEND = """#include <arpa/inet.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

static char data[1 << 20];

int main(int argc, char **argv)
{
	struct sockaddr_in to = { AF_INET, htons(7000), { inet_addr("192.0.2.2") } };
	int fd = socket(AF_INET, SOCK_STREAM, 0), unsent = 1;

	if (setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, argv[1], strlen(argv[1])))
		return 1;
	while (connect(fd, (void *)&to, sizeof(to)))
		usleep(100000);
	if (write(fd, data, sizeof(data)) != sizeof(data))
		return 1;
	while (!ioctl(fd, SIOCOUTQ, &unsent) && unsent)
		usleep(10000);
	dprintf(STDOUT_FILENO, "%d\\n", fd);
	return getchar() != EOF;
}
"""


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    directory = tmp_path_factory.mktemp("real-work")
    (directory / "overwrite.c").write_text(OVERWRITE)
    (directory / "send.c").write_text(SEND)
    options = [word for name in CONFIG for word in ("--config", f"CONFIG_{name}=y")]
    series = series_of_edits(directory, *EDITS)
    arguments = (series, "--base", "6.12", "--bundle", directory / "run.tar.gz", *options)
    status, result = run(directory, *arguments, checks=CHECKS)
    assert status == 1, result["cause"]
    return result


def outcome(result, name):
    check = by_name(result)[name]
    return check["outcome"], check["patched"]["message"] or check["base"]["message"]


def test_an_ext4_that_loses_synced_data_is_regressed(result):
    found, message = outcome(result, "test_synced_data_outlasts_a_power_cut[fdatasync]")
    assert (found, message) == ("regressed", r"assert 'old\n' == 'new\n'")
    assert outcome(result, "test_synced_data_outlasts_a_power_cut[fsync]") == ("held", "")


def test_a_use_after_free_on_unplug_is_caught(result):
    check = by_name(result)["test_nvme_is_unplugged"]
    crash = check["patched"]["crashes"][0]

    assert check["outcome"] == "regressed"
    assert "use-after-free" in crash["title"]
    assert crash["title"].endswith("in nvme_remove")
    assert [frame["patch"] for frame in crash["frames"] if frame["changed"] == "line"][:1] == [2]


def test_drgn_reads_a_connection_over_netem(result):
    assert outcome(result, "test_tcp_over_netem") == ("held", "")


def test_base_talks_to_patched(result):
    assert outcome(result, "test_base_hears_the_new_ttl") == ("fixed", "assert '64' == '63'")


def test_the_other_devices_work_and_each_changed_line_is_seen_to_run(result):
    assert outcome(result, "test_every_other_device") == ("held", "")
    assert not [found for found in result["findings"] if found["kind"] == "not-executed"]
