"""Commands, crashes and drgn on every architecture."""

import pytest

from tests.support.lab import built_in, lab, run, write_patch

MACHINES = {"x86_64": "x86_64", "arm64": "aarch64", "s390x": "s390x"}
MACHINES |= {"riscv64": "riscv64", "ppc64le": "ppc64le", "i386": "i686"}
WITHOUT_STACKS = ("riscv64", "i386")  # drgn cannot unwind there
# The bases that the shipped series use, so that these tests need no base kernel of their own.
BASES = {"s390x": "7.3"}


@pytest.fixture(params=MACHINES)
def target(request):
    return ["--arch", request.param, "--base", BASES.get(request.param, "6.12")]


def test_exec(target):
    data = bytes(range(256)) * 500
    done = lab("exec", *target, "--", "uname -m; nproc; cat; exit 22", input=data, text=False)

    assert done.returncode == 22
    assert done.stdout == f"{MACHINES[target[1]]}\n2\n".encode() + data


def test_inspect(target):
    polls = "'do_sys_poll' in str(prog.stack_trace(t))"
    code = (
        f"t = find_task(1); print(t.comm, {'t.pid == 1' if target[1] in WITHOUT_STACKS else polls})"
    )
    done = lab("inspect", *target, "-e", f"import time; time.sleep(1); {code}")

    assert done.stdout == '(char [16])"init" True\n', done.stderr


def test_panic_ends_the_wait(target):
    done = lab("exec", *target, "--timeout", "3000", "--", "echo c >/proc/sysrq-trigger")

    assert done.returncode == 125
    assert "sysrq triggered crash" in done.stderr


def test_warning_and_oops_are_named(tmp_path, target):
    # s390 maps all memory from address 0 on, so the bad address lies beyond it.
    code = """
    static int lab_trouble(void *data, u64 value)
    {
        return value ? *(volatile int *)(data + (1UL << 36)) : WARN_ON(1) - 1;
    }
    DEFINE_DEBUGFS_ATTRIBUTE(lab_fops, NULL, lab_trouble, "%llu");

    static int __init lab_init(void)
    {
        debugfs_create_file_unsafe("lab", 0200, NULL, NULL, &lab_fops);
        return 0;
    }
    late_initcall(lab_init);
    """
    checks = """
    @pytest.mark.parametrize("value", [0, 1])
    def test_trouble(guest, value):
        guest.run(f"echo {value} >/sys/kernel/debug/lab")
    """
    patch = write_patch(tmp_path / "a.patch", "trouble", built_in(code, target[3]))
    status, result = run(tmp_path, patch, *target, checks=checks)

    warned, crashed = (check["patched"] for check in result["checks"])
    assert status == 1
    assert (warned["failure"], warned["kernel_reports"]) == ("warning", ["WARNING in lab_trouble"])
    assert crashed["failure"] == "crash"
    assert " in lab_trouble" in crashed["message"]
