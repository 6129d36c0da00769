"""The hold fixture, on planted races."""

import pytest

from tests.support import races
from tests.support.lab import by_name, outcomes, run

LOOKING = """
def test_looking(guest, hold, prog):
    held = hold("pond_add", statement="WRITE_ONCE", command="cat /proc/add")
    assert held.pid == held.process.pid
    assert "pond_add" in [frame.name for frame in held.stack_trace(prog)]
    assert prog["pond_count"] == 0
    held.release()
    assert held.process.wait().stdout == "1\\n"

    held = hold("pond_add", returns=True, command="cat /proc/add")
    assert (prog["pond_count"], held.stack_trace(prog)[0].name) == (2, "seq_read_iter")
"""
CALLING = """
def test_a_system_call(guest, hold, prog):
    held = hold("sys_sethostname", returns=True, command="hostname pond")
    assert prog["init_uts_ns"].name.nodename.string_() == b"pond"
"""
MISTAKES = """
@pytest.mark.proves
def test_missing(guest, hold):
    hold("pond_add", statement="count++")

@pytest.mark.proves
def test_ambiguous(guest, hold):
    hold("pond_east", call="pond_take")

@pytest.mark.proves
def test_never_reached(guest, hold):
    hold("pond_sit", call="pond_take")
    guest.run("cat /proc/add")
"""


def on_the_pond(directory, checks):
    given = races.fix(directory), "--requires", races.racy(directory), "--base", "6.12"
    return run(directory, *given, checks=checks)


@pytest.mark.smoke
def test_orders_prove_fixes_and_a_wrong_place_is_an_error(tmp_path):
    _, result = on_the_pond(tmp_path, races.ORDERS + LOOKING + CALLING + MISTAKES)

    assert outcomes(result) == {
        **{f"test_{name}": "fixed" for name in races.FIXES},
        **dict.fromkeys(("test_looking", "test_a_system_call"), "held"),
        **dict.fromkeys(("test_missing", "test_ambiguous", "test_never_reached"), "error"),
    }
    base, patched = (
        {name: check[side] for name, check in by_name(result).items()}
        for side in ("base", "patched")
    )
    assert "use-after-free in pond_read" in base["test_freed"]["message"]
    assert "spin_lock" in patched["test_freed"]["output"]
    assert "mutex_lock" in patched["test_lost"]["output"]
    assert "WRITE_ONCE(pond_count, count + 1);" in base["test_missing"]["detail"]
    assert "nth=2" in base["test_ambiguous"]["detail"]
    assert "No task got to" in base["test_never_reached"]["message"]
