"""What exercises do on the small kernel. Those on the standard one are slow tests."""

from tests.support.inputs import write
from tests.support.lab import built_in, by_name, lab, run, write_patch

POND = """
static noinline void pond_drain(void)
{
	pr_info("pond drains\\n");
}

static int pond_set(void *data, u64 value)
{
	if (value == 99)
		pond_drain();
	return 0;
}
DEFINE_DEBUGFS_ATTRIBUTE(pond_fops, NULL, pond_set, "%llu\\n");

static loff_t pond_seek(struct file *file, loff_t offset, int whence)
{
	return offset * 2;
}
static const struct file_operations reed_fops = { .llseek = pond_seek };

static int __init pond_init(void)
{
	debugfs_create_file_unsafe("pond", 0200, NULL, NULL, &pond_fops);
	debugfs_create_file_unsafe("reed", 0000, NULL, NULL, &reed_fops);
	return 0;
}
late_initcall(pond_init);
"""
WRITES = """
    def test_write(guest):
        guest.run("echo 7 >/sys/kernel/debug/pond")
"""
DRAINS = """
#include "lib.h"
#include "depth.h"

int main(void)
{
	FILE *pond = fopen("/sys/kernel/debug/pond", "w");

	return fprintf(pond, "%d", DEPTH) < 0 || fclose(pond);
}
"""
SMALL = ("--base", "6.12", "--defconfig", "small", "--budget", 1)


def test_notes_say_what_leads_to_the_functions_that_never_ran(tmp_path):
    patch = write_patch(tmp_path / "1.patch", "pond", built_in(POND))
    status, result = run(tmp_path, patch, *SMALL, checks=WRITES)
    notes = {note.partition("() never ran. ")[0]: note for note in result["notes"]}

    assert status == 3
    assert "The nearest function that did is pond_set(), which" in notes["pond_drain"]
    assert notes["pond_drain"].endswith(": if (value == 99)")
    assert "A way in is .llseek = pond_seek, at kernel/ksysfs.c:" in notes["pond_seek"]


def test_an_exercise_brings_its_program_and_so_does_the_check_made_of_it(tmp_path, monkeypatch):
    write(tmp_path / "own/drain.c", DRAINS)
    write(tmp_path / "own/depth.h", "#define DEPTH 99\n")
    text = 'programs = "drain.c"\ncommand = "[ -e /sys/kernel/debug/pond ] || skip dry; drain"\n'
    write(tmp_path / "own/drain.toml", text)
    monkeypatch.setenv("KPATCH_LAB_EXERCISES", str(tmp_path / "own"))
    patch = write_patch(tmp_path / "1.patch", "pond", built_in(POND))
    _, exercised = run(tmp_path, patch, *SMALL, "--exercise", "drain")
    (written,) = tmp_path.rglob("test_exercise.py")
    (again := tmp_path / "again").mkdir()
    _, checked = run(again, patch, *SMALL, "--budget", 0, "--checks", written)

    assert by_name(checked)["test_exercise"]["outcome"] == by_name(exercised)["drain"]["outcome"]
    assert by_name(checked)["test_exercise"]["outcome"] != "fixed"
    assert not any(note.startswith("pond_drain()") for note in exercised["notes"])
    assert checked["coverage"]["executed"] == exercised["coverage"]["executed"]


def test_a_program_that_does_not_compile_is_refused_with_the_reason(tmp_path, monkeypatch):
    write(tmp_path / "own/drain.c", DRAINS)
    write(tmp_path / "own/drain.toml", 'programs = "drain.c"\ncommand = "drain"\n')
    monkeypatch.setenv("KPATCH_LAB_EXERCISES", str(tmp_path / "own"))
    patch = write_patch(tmp_path / "1.patch", "pond", built_in(POND))
    done = lab("run", patch, *SMALL, "--exercise", "drain", "--out", tmp_path / "out")

    assert done.returncode == 2
    assert "depth.h: No such file" in done.stderr
