"""Checks are listed by a real pytest before anything is built."""

import subprocess
import sys

import pytest

from kpatch_lab.checks.pytest_runner import Suite
from kpatch_lab.core.errors import InputError
from kpatch_lab.verdict.observation import Check
from tests.support.inputs import mail, write


def collect(**files):
    paths = [write(f"s/{name}.py", f"import pytest\n{text}\n") for name, text in files.items()]
    return Suite(tuple(paths), (), "x86_64").collect()


def test_checks_are_listed_whatever_pytest_settings_are_around(monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-k test_one")
    write("s/pytest.ini", "[pytest]\naddopts = -k test_one\n")
    write("conftest.py", "raise SystemExit")
    text = "def test_one(guest): pass\n@pytest.mark.proves\ndef test_two(guest): pass"
    assert collect(test_a=text) == (
        Check(id="test_a.py::test_one"),
        Check(id="test_a.py::test_two", proves=True),
    )


def test_checks_that_would_vanish_are_named():
    faults = {
        "test_name": ("@pytest.mark.proves\ndef tets_x(): pass", "tets_x is marked `proves`"),
        "test_twice": (
            "def test_x(): pass\ndef test_x(): pass",
            "test_twice.py:3: test_x replaces",
        ),
        "test_fixture": ("def test_x(geust): pass", "no fixture geust. Did you mean guest?"),
    }
    with pytest.raises(InputError) as refused:
        collect(**{name: faults[name][0] for name in faults})
    for _, said in faults.values():
        assert said in str(refused.value)


def test_each_broken_file_is_named_with_its_fault():
    faults = {
        "test_syntax": ("def test_x(:", "SyntaxError"),
        "test_import": ("import no_such_module", "No module named 'no_such_module'"),
        "test_marker": ("@pytest.mark.prooves\ndef test_x(): pass", "prooves"),
        "test_skip": ("pytest.importorskip('no_such_module')", "skips itself on import"),
        "test_guest": ("@pytest.mark.guest(memroy=1)\ndef test_x(): pass", "Did you mean memory?"),
        "test_class": ("class TestX:\n  def __init__(self): pass", "has a __init__"),
    }
    with pytest.raises(InputError) as refused:
        collect(test_fine="def test_x(): pass", **{name: faults[name][0] for name in faults})
    for name, (_, said) in faults.items():
        assert f"{name}.py" in str(refused.value)
        assert said in str(refused.value)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("def check_x(guest): pass", "There is no check"),
        ("@pytest.mark.needs('kmv')\ndef test_x(): pass", "'kmv'.* is unknown"),
        ("@pytest.mark.arch('x86-64')\ndef test_x(): pass", "Did you mean x86_64"),
        ("@pytest.mark.enters('vfs_read')\ndef test_x(): pass", "a function and its file"),
    ],
    ids=["no-checks", "needs", "arch", "enters"],
)
def test_refused(text, said):
    with pytest.raises(InputError, match=said):
        collect(test_a=text)


@pytest.mark.parametrize(
    "test", ['(x, "message")', "[x]", '"message"', 'x or f"no {x}"', "(n > 0 for n in x)"]
)
def test_assertion_that_cannot_fail_is_refused(test):
    with pytest.raises(InputError, match=r"test_a\.py:3: this assertion is always true"):
        collect(test_a=f"def test_x(x=0):\n    assert {test}")


def test_so_is_one_in_a_helper():
    write("s/helper.py", "def check(x):\n    assert (x, 'message')\n")
    with pytest.raises(InputError, match=r"helper\.py:2: this assertion is always true"):
        collect(test_a="import helper\ndef test_x(x=()): assert (x, x) == (*x,) or (*x,)")


def test_async_check_is_refused():
    with pytest.raises(InputError, match="test_x is async"):
        collect(test_a="async def test_x(guest): assert False")


@pytest.mark.parametrize(
    ("option", "body", "said"),
    [("-O", "assert False", "remove assertions"), ("-B", "assert (0, 'no')", "always true")],
)
def test_pytest_alone_refuses_lost_assertions(option, body, said):
    write("s/series.toml", 'base = "6.12"\n')
    write("s/1.patch", mail("[PATCH] a"))
    write("s/test_a.py", f"def test_x(): {body}\n")
    argv = [sys.executable, option, "-m", "pytest", "--collect-only", "s"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert (done.returncode, said in done.stderr) == (pytest.ExitCode.USAGE_ERROR, True)
