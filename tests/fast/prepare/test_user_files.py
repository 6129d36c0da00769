"""Which files a rerun watches and a worker gets."""

import pytest

from kpatch_lab.core.errors import InputError
from kpatch_lab.prepare import user_files
from tests.support.inputs import write


def in_reach(text):
    check = write("d/test_a.py", text)
    for name in ("load.c", "data/one.txt", "helpers/more.py", ".env", "out/.kpatch-lab", "out/log"):
        write(f"d/{name}", "")
    return [str(path.relative_to(check.parent)) for path in user_files.files_in_reach([check])]


@pytest.mark.parametrize(
    "text",
    [
        'Path(__file__).parent / f"{name}.txt"',
        "open(name)",
        'guest.workload(f"{name}.c")',
        'guest.workload("lo" + rest)',
        "guest.workload(source)",
        "request.path.parent.iterdir()",
        'read("data", name)',
        "from helpers.more import thing",
    ],
)
def test_a_check_that_may_compute_a_name_reaches_its_directory(text):
    assert in_reach(text) == ["data/one.txt", "helpers/more.py", "load.c", "test_a.py"]


def test_one_that_spells_its_names_out_reaches_only_those():
    assert in_reach('guest.workload("load.c", ["-O0"])') == ["load.c", "test_a.py"]


def test_a_large_directory_is_refused(monkeypatch):
    monkeypatch.setattr(user_files, "_MOST_FILES", 3)
    with pytest.raises(InputError, match="a directory of their own"):
        in_reach("open(name)")
