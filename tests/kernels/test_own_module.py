"""--module: an out-of-tree module, alone and beside a series."""

import pytest

from kpatch_lab.build.external_modules import ModuleSource
from kpatch_lab.core.errors import InputError
from tests.support.lab import by_name, outcomes, run, series_of_edits

SOURCE = """#include <linux/module.h>
#include <linux/slab.h>
#include <linux/utsname.h>

static int frogs = 3;
module_param(frogs, int, 0444);
static int *spawn;

static int __init pond_init(void)
{
	spawn = kzalloc(sizeof(*spawn), GFP_KERNEL);
	frogs += !strcmp(init_uts_ns.name.sysname, "Linux");
	return 0;
}

static void __exit pond_exit(void)
{
	kfree(spawn);
	/* more */
}
module_init(pond_init);
module_exit(pond_exit);
MODULE_DESCRIPTION("A pond");
MODULE_LICENSE("GPL");
"""
CHECKS = """
def test_frogs(guest, prog):
    assert guest.get("/sys/module/my_pond/parameters/frogs") == b"4\\n"
    assert prog["frogs"] == 4
"""


def module(directory, more=""):
    directory = directory / "pond"
    directory.mkdir()
    (directory / "Makefile").write_text("obj-m += my-pond.o\n\nall:\n\tfalse\n")
    (directory / "my-pond.c").write_text(SOURCE.replace("/* more */", more))
    (directory / "my-pond.o").write_text("left by the user's own build")
    return directory


def test_a_module_alone_reaches_a_verdict(tmp_path):
    directory = module(tmp_path)
    status, result = run(tmp_path, "--module", directory, "--base", "6.12", checks=CHECKS)

    assert (status, outcomes(result)) == (0, {"test_frogs": "fixed", "module:my_pond": "new"})
    assert len(list(directory.iterdir())) == 3


def test_a_bug_in_its_exit_fails_at_the_users_line(tmp_path):
    directory = module(tmp_path, "frogs = READ_ONCE(*spawn);")
    status, result = run(tmp_path, "--module", directory, "--base", "6.12")

    crash = by_name(result)["module:my_pond"]["patched"]["crashes"][0]
    assert (status, crash["title"].rpartition(" ")[2]) == (1, "pond_exit")
    places = [(frame["file"], frame["line"]) for frame in crash["frames"]]
    assert (str(directory / "my-pond.c"), 19) in places


def test_one_that_does_not_compile_fails(tmp_path):
    directory = module(tmp_path, "toads++;")
    status, result = run(tmp_path, "--module", directory, "--base", "6.12")

    assert status == 1
    assert f"{directory}/my-pond.c:19:" in result["cause"]


def test_a_series_that_breaks_the_module_fails(tmp_path):
    edit = ("init/version.c", "EXPORT_SYMBOL_GPL(init_uts_ns);\n", "")
    arguments = (series_of_edits(tmp_path, [edit]), "--module", module(tmp_path))
    status, result = run(tmp_path, *arguments, "--base", "6.12", checks=CHECKS)

    assert status == 1
    assert "The module does not build" in result["cause"]
    assert "init_uts_ns" in result["cause"]


def test_a_makefile_that_names_no_module_is_refused_at_once(tmp_path):
    (module(tmp_path) / "Makefile").write_text("all:\n\tcc my-pond.c\n")
    with pytest.raises(InputError, match="sets no obj-m"):
        ModuleSource.read(tmp_path / "pond")
