"""Each fault that `gate` looks for, on a real kernel and charged to the right patch."""

import pytest

from tests.support.lab import (
    HARMLESS,
    base_file,
    charges,
    gate,
    messages,
    outcomes,
    series_of_edits,
)

SYSFS = "kernel/ksysfs.c"
FSCAPS = next(row for row in base_file(SYSFS).splitlines(True) if "file_caps_enabled" in row)
READS_FSCAPS = """
def test_fscaps(guest):
    assert guest.run("cat /sys/kernel/fscaps").stdout == "1\\n"

def test_fails_anyway(guest):
    assert guest.run("false").returncode == 0
"""


def test_patch_1_breaks_the_build_and_patch_2_fixes_it(tmp_path):
    series = series_of_edits(
        tmp_path,
        [(SYSFS, FSCAPS, '\tpr_debug("%d\\n", lab_value);\n' + FSCAPS)],
        [(SYSFS, "#define KERNEL_ATTR_RO", "static int lab_value;\n#define KERNEL_ATTR_RO")],
    )
    status, result = gate(tmp_path, series)

    assert (status, charges(result, "build", "warning")) == (1, [("build", 1, SYSFS)])
    assert "patch 2 fixes it" in result["cause"]
    assert set(outcomes(result).values()) == {"held"}


def test_one_warning_is_added_while_another_is_removed(tmp_path):
    def set_but_unused(name):
        return f"int {name};\n\n\t{name} = 1;\n"

    # Only W=1 reports these. The first is beneath the series, so that the base has it.
    old, new = (
        "static void __used lab_f(void)\n{\n\t" + set_but_unused(name) + "}\n" for name in "ab"
    )
    kept = old.replace("lab_f", "lab_kept")
    whole = series_of_edits(
        tmp_path,
        [(SYSFS, None, kept + old)],
        [(SYSFS, FSCAPS, "\t/* Shifts the lines below. */\n" + FSCAPS)],
        [(SYSFS, old, new)],
        HARMLESS,
    )
    parent = (whole / "1.patch").rename(tmp_path / "beneath.patch")
    status, result = gate(tmp_path, whole, "--requires", parent)

    assert (status, charges(result, "build", "warning")) == (1, [("warning", 2, SYSFS)])
    assert "variable 'b' set but not used" in result["cause"]


def test_a_regression_and_lines_that_never_ran(tmp_path):
    code = '\tif (jiffies == 7)\n\t\tpr_info("never\\n");\n\tif (jiffies)\n\t\treturn -EIO;\n'
    series = series_of_edits(tmp_path, HARMLESS, [(SYSFS, FSCAPS, code + FSCAPS)], HARMLESS)
    status, result = gate(tmp_path, series, checks=READS_FSCAPS)

    assert status == 1
    assert outcomes(result) == {"test_fscaps": "regressed", "test_fails_anyway": "inherited"}
    assert charges(result, "regression", "not-executed") == [
        ("regression", 2, None),
        ("not-executed", 2, SYSFS),
    ]
    (diff,) = (file for file in result["diff"] if file["new_path"] == SYSFS)
    executed = {line["text"].strip(): line["executed"] for line in diff["lines"] if line["patch"]}
    assert (executed["if (jiffies == 7)"], executed['pr_info("never\\n");']) == (True, False)


@pytest.mark.smoke
def test_a_makefile_cannot_write_outside_its_build_directory(tmp_path):
    outside = tmp_path / "written"
    rule = (
        "$(obj)/ksysfs.o: $(obj)/lab-stamp\n"
        f"$(obj)/lab-stamp:\n\techo x > $(srctree)/kernel/written; echo x > {outside}\n\ttouch $@\n"
    )
    series = series_of_edits(tmp_path, HARMLESS, [("kernel/Makefile", None, rule)])
    status, result = gate(tmp_path, series)

    assert not outside.exists()
    assert (status, charges(result, "build")) == (1, [("build", 2, None)])
    assert "Read-only file system" in result["cause"]


@pytest.mark.smoke
def test_a_64_bit_division_does_not_link_on_32_bit_x86(tmp_path):
    name, old = "kernel/ksysfs.c", "file_caps_enabled);"
    division = "(int)(jiffies_64 / (buf[0] | 1) * !file_caps_enabled + file_caps_enabled));"
    series = series_of_edits(tmp_path, HARMLESS, [(name, old, division)])
    status, result = gate(tmp_path, series, checks=READS_FSCAPS)

    assert (status, charges(result, "build")) == (1, [("build", 2, name)])
    assert "does not link for i386" in messages(result, "build")[0]
    assert "undefined reference to `__udivdi3'" in messages(result, "build")[0]
