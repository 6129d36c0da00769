"""Which line of a failed build's log is the error."""

import pytest

from kpatch_lab.build.failure import BuildFailed, host_fault

HARMLESS = [
    "../mm/a.c:7:6: warning: unused variable 'error' [-Wunused-variable]\n    7 |  int error;\n",
    "../mm/a.c: In function 'report_error':\n../mm/a.c:7:6: warning: no return\n",
    "In file included from ../mm/error.h:2,\n../mm/scsi_error.c:7:6: note: declared here\n",
    '../mm/a.c:7:6: warning: format\n    7 |  pr_err("a: error: No space left on device");\n',
    "../mm/a.c:7:1: warning: unused label 'error' [-Wunused-label]\nerror:\n^~~~~~\n",
    "../mm/a.c:7:2: warning: #warning undefined reference: error: soon [-Wcpp]\n",
    "mm/a.o: warning: objtool: on_error() falls through to next function error()\n",
]
ERRORS = [
    ("../fs/b.c:9:2: error: 'depth' undeclared", "fs/b.c", 9),
    ("../fs/b.c:9:10: fatal error: b.h: No such file or directory", "fs/b.c", 9),
    ("../fs/b.c:9:6: error: unused variable 'warning' [-Werror=unused-variable]", "fs/b.c", 9),
    ("../fs/b.S:9: Error: no such instruction: `mvo'", "fs/b.S", 9),
    ("../fs/Kconfig:9: syntax error", "fs/Kconfig", 9),
    ('../fs/Kconfig:9: can\'t open file "fs/b/Kconfig"', "fs/Kconfig", 9),
    ("b.c:(.text+0x1): undefined reference to `depth'", None, None),
    ('ERROR: modpost: "depth" [fs/b.ko] undefined!', None, None),
]


@pytest.mark.parametrize("harmless", HARMLESS, ids=range(len(HARMLESS)))
def test_a_warning_is_never_taken_for_the_error(harmless):
    for line, file, number in ERRORS:
        log = f"{harmless}  CC      fs/b.o\n{line}\nmake[3]: *** [Makefile:1: fs/b.o] Error 1\n"
        assert host_fault(log) is None
        error = BuildFailed(log)
        assert (error.file, error.line, str(error)) == (file, number, line)
        assert error.recurs_in(line)
        assert not error.recurs_in(harmless)


def test_the_object_is_that_of_the_first_error():
    error = BuildFailed(
        "../fs/b.c: In function 'f':\n../fs/b.c:9:2: error: one\n../mm/a.c:1:1: error: two\n"
        "make[3]: *** [Makefile:1: mm/a.o] Error 1\nmake[3]: *** [Makefile:1: fs/b.o] Error 1\n"
    )
    assert (error.file, error.object) == ("fs/b.c", "fs/b.o")
    assert str(error).startswith("../fs/b.c: In function")


def test_a_link_error_is_placed_in_the_tree():
    log = "ld: vmlinux.o: in function `f':\n{}/.build/../fs/a.c:437: undefined reference to `g'\n"
    error = BuildFailed(log.format("/cache/linux"))

    assert (error.file, error.line, error.step) == ("fs/a.c", 437, "link")
    assert "/cache" not in str(error)
    assert error.recurs_in(log.format("/cache/linux"))
    assert BuildFailed("../fs/a.c:1:2: error: unknown type\n").step == "compile"
