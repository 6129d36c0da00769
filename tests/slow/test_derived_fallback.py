"""Derived configs that do not link or do not boot, on real kernels."""

from tests.support.lab import charges, gate, series_of_edits

CRC8 = "lib/crc8.c"
CHANGE = [(CRC8, "while (nbytes-- > 0)", "while (nbytes--)")]


def gate_above(directory, code, *patches):
    """`code` is added to the file beneath the series, so that the base has it."""
    whole = series_of_edits(directory, [(CRC8, None, code)], *patches)
    parent = (whole / "1.patch").rename(directory / "beneath.patch")
    return gate(directory, whole, "--requires", parent)


def test_a_config_that_does_not_link_is_extended(tmp_path):
    status, result = gate_above(
        tmp_path, "#include <linux/crc7.h>\nstatic void *lab_use __used = crc7_be;\n", CHANGE
    )

    found = charges(result, "build", "not-compiled", "not-executed")
    assert (status, found) == (3, [("not-executed", 1, CRC8)])
    assert any("get CONFIG_CRC8=y, CONFIG_CRC7=y." in note for note in result["notes"])


def test_where_it_does_not_boot_the_object_is_still_compiled_after_each_patch(tmp_path):
    panics = 'static int __init lab_init(void)\n{\n\tpanic("lab");\n}\ncore_initcall(lab_init);\n'
    status, result = gate_above(
        tmp_path,
        panics,
        CHANGE,
        [(CRC8, "while (nbytes--)", "while (misspelt--)")],
        [(CRC8, "while (misspelt--)", "while (nbytes--)")],
    )

    assert (status, charges(result, "build", "not-compiled")) == (1, [("build", 2, CRC8)])
    assert [file for _, _, file in charges(result, "not-executed")] == [CRC8]
    assert {check["outcome"] for check in result["checks"]} == {"held"}
