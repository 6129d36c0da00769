"""Each way in which a series can be at fault gives status 1 and its own cause."""

import pytest

from tests.support.lab import (
    appended,
    base_file,
    built_in,
    by_name,
    diff,
    lab,
    on_reading_fscaps,
    outcomes,
    run,
    write_patch,
)

READS_FSCAPS = """
def test_fscaps(guest):
    assert guest.run("cat /sys/kernel/fscaps").stdout == "1\\n"
"""


def test_patch_that_does_not_apply(tmp_path):
    old = base_file("kernel/ksysfs.c").replace("fscaps_show", "other_show")
    stale = diff("kernel/ksysfs.c", old, old.replace("other_show", "third_show"))
    status, result = run(
        tmp_path, write_patch(tmp_path / "a.patch", "stale", stale), "--base", "6.12"
    )

    assert status == 1
    (finding,) = result["findings"]
    assert (finding["kind"], finding["patch"], finding["file"]) == ("apply", 1, "kernel/ksysfs.c")
    assert "hunk 1" in result["cause"]


@pytest.mark.smoke
def test_patch_that_does_not_compile(tmp_path):
    series = tmp_path / "series"
    write_patch(series / "1.patch", "harmless", appended("README", "\nMore.\n"))
    write_patch(series / "2.patch", "broken", built_in("int lab_value = no_such_name;\n"))
    write_patch(series / "3.patch", "innocent", appended("COPYING", "\nMore.\n"))
    status, result = run(tmp_path, series)

    assert status == 1
    (finding,) = result["findings"]
    assert (finding["kind"], finding["patch"], finding["file"]) == ("build", 2, "kernel/ksysfs.c")
    assert "error: 'no_such_name' undeclared" in result["cause"]
    assert "no_such_name" in (tmp_path / "out/x86_64/patched/build.log").read_text()


@pytest.mark.smoke
def test_patch_that_panics_at_boot(tmp_path):
    code = """
    static int __init lab_init(void)
    {
        return *(volatile int *)0;
    }
    late_initcall(lab_init);
    """
    status, result = run(tmp_path, write_patch(tmp_path / "a.patch", "oops", built_in(code)))

    assert status == 1
    assert [finding["kind"] for finding in result["findings"]] == ["boot"]
    assert "NULL pointer dereference in lab_init" in result["cause"]


def test_patch_that_hangs_a_check(tmp_path):
    spin = on_reading_fscaps("local_irq_disable(); while (file_caps_enabled) cpu_relax();")
    patch = write_patch(tmp_path / "a.patch", "spin", spin)
    status, result = run(tmp_path, patch, "--timeout", "6", checks=READS_FSCAPS)

    assert status == 1
    check = by_name(result)["test_fscaps"]
    assert (check["outcome"], check["patched"]["failure"]) == ("regressed", "hang")
    assert "timed out after 6 s waiting for `cat /sys/kernel/fscaps`" in result["cause"]


@pytest.mark.smoke
def test_patch_that_warns_while_its_checks_pass(tmp_path):
    patch = write_patch(tmp_path / "a.patch", "warn", on_reading_fscaps("WARN_ON_ONCE(1);"))
    checks = """
    def test_fscaps(guest):
        assert guest.run("cat /sys/kernel/fscaps").stdout == "1\\n"

    def test_hides_the_log(guest):
        guest.run("dmesg -n 1; cat /sys/kernel/fscaps; dmesg -c", check=True)

    def test_skips_afterwards(guest):
        guest.run("cat /sys/kernel/fscaps")
        pytest.skip("no reason")

    def test_elsewhere(guest):
        guest.run("true", check=True)
    """
    status, result = run(tmp_path, patch, checks=checks)

    assert status == 1
    assert outcomes(result) == {
        "test_fscaps": "regressed",
        "test_hides_the_log": "regressed",
        "test_skips_afterwards": "failing",
        "test_elsewhere": "held",
    }
    assert "WARNING in fscaps_show" in result["cause"]


def test_patch_that_warns_at_boot(tmp_path):
    code = """
    static int __init lab_init(void)
    {
        return WARN_ON(1) - 1;
    }
    late_initcall(lab_init);
    """
    patch = write_patch(tmp_path / "a.patch", "warn", built_in(code))
    for checks in (READS_FSCAPS, None):
        status, result = run(tmp_path, patch, checks=checks)
        assert status == 1
        assert result["cause"].startswith("New at boot: WARNING in lab_init")


@pytest.mark.smoke
def test_patch_that_changes_nothing_under_proves(tmp_path):
    patch = write_patch(tmp_path / "a.patch", "nothing", built_in("/* Nothing. */\n"))
    status, result = run(tmp_path, patch, checks="@pytest.mark.proves" + READS_FSCAPS)

    assert status == 1
    assert outcomes(result) == {"test_fscaps": "unproven"}
    assert "marked `proves`" in result["cause"]


@pytest.mark.smoke
def test_change_that_is_not_compiled_is_no_pass(tmp_path):
    patch = write_patch(tmp_path / "a.patch", "net", appended("net/socket.c", "not even C\n"))
    status, result = run(tmp_path, patch, "--no-derive")

    assert status == 3
    assert "What patch 1 changes in net/socket.c went into no kernel" in result["cause"]


def test_check_that_needs_a_misspelt_option(tmp_path):
    checks = tmp_path / "test_x.py"
    checks.write_text('import pytest\n@pytest.mark.needs("CONFIG_SMPP")' + READS_FSCAPS)
    done = lab("run", "fault-events", "--checks", checks, "--out", tmp_path)

    assert done.returncode == 2
    assert "Did you mean CONFIG_SMP?" in done.stderr


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("CONFIG_X86_BIGSMP=y", "X86_32 [=n]"),
        ("CONFIG_PERF_EVENT=y", "Did you mean CONFIG_PERF_EVENTS?"),
        ("CONFIG_TRACEPOINTS=n", "selected by CONFIG_TRACING"),
    ],
)
def test_option_that_does_not_survive(option, cause):
    done = lab("exec", "--config", option, "--", "true")

    assert done.returncode == 2
    assert option in done.stderr
    assert cause in done.stderr
