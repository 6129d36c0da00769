"""A check counts as failing only for what the kernel did, and no failed assertion is lost."""

import pytest

from tests.support.lab import built_in, by_name, gate, outcomes, run, write_patch
from tests.support.planted import ANSWER

PRELUDE = """
import asyncio, re, threading, time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ANSWER = "/sys/kernel/debug/answer"

def patched(guest):
    return guest.run(["test", "-e", ANSWER]).returncode == 0

def check(condition, delay=0):
    time.sleep(delay)
    assert condition, "it was not so"

async def later(condition):
    check(condition)

async def forget(condition):
    asyncio.create_task(later(condition))
    await asyncio.sleep(0.01)

class Finalized:
    def __init__(self, condition):
        self.condition, self.cycle = condition, self

    def __del__(self):
        check(self.condition)

def listing(guest):
    return dict.fromkeys(guest.run("ls /sys/kernel/debug").stdout.split())
"""
# The outcome of each check, and its body.
CASES = {
    "name": ("error", "if not patched(guest):\n        undefined"),
    "name_on_one_line": ("error", "patched(guest) or undefined"),
    "type": ("error", "if not patched(guest):\n        guest.run()"),
    "host_file": ("error", "if not patched(guest):\n        Path('absent').read_text()"),
    "misspelt_key": ("error", "if not patched(guest):\n        listing(guest)['tracng']"),
    "misspelt_command": ("error", "if not patched(guest):\n        guest.run('caat', check=True)"),
    "command": ("fixed", "guest.run(f'test -e {ANSWER} || absent', check=True)"),
    "key_on_both": ("error", "listing(guest)['tracng']"),
    "returns": ("error", "return None if patched(guest) else False"),
    "unawaited": ("error", "later(False)"),
    "guest_file": ("fixed", "guest.get(ANSWER)"),
    "key": ("fixed", "listing(guest)['answer']"),
    "number": ("fixed", "assert int(guest.run(['cat', ANSWER]).stdout) == 42"),
    "match": ("fixed", "re.search('answer', ' '.join(listing(guest)))[0]"),
    "symbol": ("fixed", "request.getfixturevalue('prog')['lab_answer']"),
    "thread": ("regressed", "threading.Thread(target=check, args=[not patched(guest), 1]).start()"),
    "future": ("regressed", "ThreadPoolExecutor().submit(check, not patched(guest))"),
    "task": ("regressed", "asyncio.run(forget(not patched(guest)))"),
    "finalizer": ("regressed", "Finalized(not patched(guest))"),
    "long": ("fixed", "assert patched(guest), 'start ' + 'x' * 10**7 + ' end'"),
    "prints": ("held", "print('x' * 10000, 'the last words')"),
}
MARKED = """
@pytest.mark.xfail
def test_mistake_under_xfail():
    undefined

@pytest.mark.xfail
def test_teardown_under_xfail(request):
    request.addfinalizer(lambda: check(False))

def test_subtest(guest, subtests):
    with subtests.test():
        check(not patched(guest))
"""


@pytest.fixture
def patch(tmp_path):
    return write_patch(tmp_path / "a.patch", "answer", built_in(ANSWER))


@pytest.mark.smoke
def test_only_the_kernel_makes_a_check_fail(tmp_path, patch):
    checks = "".join(
        f"def test_{name}(guest, request):\n    {body}\n" for name, (_, body) in CASES.items()
    )
    _, result = run(tmp_path, patch, "--base", "6.12", checks=PRELUDE + checks + MARKED)

    assert outcomes(result) == {
        **{f"test_{name}": outcome for name, (outcome, _) in CASES.items()},
        "test_mistake_under_xfail": "error",
        "test_teardown_under_xfail": "error",
        "test_subtest": "regressed",
    }
    base = {name.removeprefix("test_"): check["base"] for name, check in by_name(result).items()}
    assert "NameError: name 'undefined'" in base["name"]["message"]
    assert base["key"]["message"] == "KeyError: 'answer'"
    assert "lab_answer" in base["symbol"]["message"]
    assert base["long"]["message"].startswith("start x")
    assert len(base["long"]["detail"]) < 2000
    logs = tmp_path / "out/x86_64/base"
    assert (logs / "pytest.log").stat().st_size < 100_000
    assert base["prints"]["output"].endswith("x the last words\n")
    assert (logs / "test_x.py_test_prints.output.log").stat().st_size > 10000


def test_gate_excuses_only_the_same_failure(tmp_path, patch):
    checks = """
    def test_mistake(guest):
        undefined

    def test_other_errno(guest):
        status = guest.run("dd if=/sys/kernel/debug/answer of=/dev/full").returncode
        assert status == 0

    def test_same_errno(guest):
        assert guest.run("cat /absent").returncode == 0
    """
    _, result = gate(tmp_path, patch, checks=checks)

    assert outcomes(result) == {
        "test_mistake": "error",
        "test_other_errno": "failing",
        "test_same_errno": "inherited",
    }
