"""Checks are listed by a real pytest before anything is built."""

import pytest

from kpatch_lab.checks.pytest_runner import Suite
from kpatch_lab.core.errors import InputError
from kpatch_lab.verdict.observation import Check

from .support import write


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
    ],
    ids=["no-checks", "needs", "arch"],
)
def test_refused(text, said):
    with pytest.raises(InputError, match=said):
        collect(test_a=text)
