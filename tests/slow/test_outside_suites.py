"""Each adapter on a small suite in its format, and a net selftest that needs bash and iproute2."""

from tests.support import outside_suites
from tests.support.lab import outcomes, run, series_of_edits

EDIT = ("net/ipv4/af_inet.c", "default_ttl = IPDEFTTL;", "default_ttl = IPDEFTTL - 1;")


def test_each_case_is_a_check_on_both_kernels(tmp_path):
    options = []
    for name, chosen in {"xfstests": "auto", "blktests": "loop", "ltp": "small"}.items():
        directory = getattr(outside_suites, name)(tmp_path / f"my {name}")
        options += [f"--{name}", chosen, f"--{name}-dir", directory]
    status, result = run(tmp_path, series_of_edits(tmp_path, [EDIT]), "--base", "6.12", *options)

    assert outcomes(result) == {
        "boots": "held",
        "no-kernel-warning": "held",
        "ext4:generic/001": "held",
        "ext4:generic/002": "regressed",
        "ext4:generic/003": "skipped",
        "loop/001": "held",
        "loop/002": "regressed",
        "loop/003": "skipped",
        "small/disk01": "held",
        "small/ttl01": "regressed",
        "small/conf01": "skipped",
        "small/absent01": "skipped",
    }
    assert status == 1


def test_single_net_selftests_run(tmp_path):
    programs = ("altnames.sh", "nl_netdev.py", "reuseport_dualstack", "test_blackhole_dev.sh")
    options = [word for name in programs for word in ("--kselftest", f"net:{name}")]
    _, result = run(tmp_path, series_of_edits(tmp_path, [EDIT]), "--base", "6.12", *options)

    own = {name: outcome for name, outcome in outcomes(result).items() if name.startswith("net:")}
    assert [any(name.startswith(f"net:{program}") for name in own) for program in programs] == [
        True
    ] * 4
    assert set(own.values()) == {"held"}
