"""repro, bisect and replay on a bug that shows in every run."""

import json
import subprocess

import pytest

from kpatch_lab.prepare.pipeline import choose_kernel
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.series.model import Series
from tests.support.lab import HARMLESS, appended, base_file, lab, run, series_of_edits, write_patch
from tests.support.lab import diff as make_diff

SYSFS = "kernel/ksysfs.c"
FSCAPS = next(row for row in base_file(SYSFS).splitlines(True) if "file_caps_enabled" in row)
OOPS = "\t*(volatile int *)0 = 1;\n"
TITLE = "BUG: kernel NULL pointer dereference in fscaps_show"


@pytest.fixture
def series(tmp_path):
    """Patch 2 does not build, and patch 4 brings the bug."""
    return series_of_edits(
        tmp_path,
        HARMLESS,
        [(SYSFS, FSCAPS, "\tmisspelt();\n" + FSCAPS)],
        [(SYSFS, "\tmisspelt();\n", "")],
        [(SYSFS, FSCAPS, OOPS + FSCAPS)],
    )


@pytest.fixture
def script(tmp_path):
    (tmp_path / "repro").write_text("cat /sys/kernel/fscaps\r\n")
    return tmp_path / "repro"


def repro(directory, *args):
    return run(directory, *args, "--base", "6.12", command="repro")


@pytest.mark.smoke
def test_it_is_reproduced_explained_and_replayed(tmp_path, series, script):
    bundle = tmp_path / "run.tar.gz"
    status, result = repro(tmp_path, script, "--series", series, "--repeat", 2, "--bundle", bundle)

    assert (status, result["title"], result["tallies"]["base"]["reproduced"]) == (0, TITLE, 2)
    top = result["crashes"]["base"][0]["frames"][0]
    line = base_file(SYSFS).splitlines(True).index(FSCAPS) + 1
    assert (top["file"], top["line"], top["patch"]) == (SYSFS, line, 4)

    script.unlink()
    again = lab("replay", bundle, "--json")
    assert (again.returncode, json.loads(again.stdout)["replay"]["agrees"]) == (0, True)


def test_another_crash_than_the_reports_is_different(tmp_path, series, script):
    (tmp_path / "trace").write_text("WARNING: CPU: 0 PID: 1 at mm/x.c:1 lab_other+0x1/0x2\n")
    given = ("--series", series, "--repeat", 1, "--report", tmp_path / "trace")
    status, result = repro(tmp_path, script, *given)

    assert (status, result["outcome"]) == (1, "different")
    assert result["tallies"]["base"]["different"] == {TITLE: 1}


def test_a_fix_is_confirmed(tmp_path, series, script):
    buggy = base_file(SYSFS).replace(FSCAPS, OOPS + FSCAPS)
    fix = write_patch(tmp_path / "fix.patch", "fix", make_diff(SYSFS, buggy, base_file(SYSFS)))
    status, result = repro(tmp_path, script, "--series", series, "--fix", fix, "--repeat", 1)

    assert (status, result["outcome"]) == (0, "fixed")
    assert result["tallies"]["patched"]["clean"] == result["clean_runs_needed"] == 4
    assert result["coverage"]["executed"] == result["coverage"]["changed"] == 1


def test_fixes_that_put_the_crash_off_or_loop_or_sleep_instead_are_not(tmp_path, series, script):
    late = """
static void lab_late(struct work_struct *work) { *(volatile int *)0 = 1; }
static DECLARE_DELAYED_WORK(lab_work, lab_late);
"""
    evasion = """
	while (current->comm[0] == 'h' && !fatal_signal_pending(current))
		cond_resched();
	if (current->comm[0] == 't')
		return schedule_timeout_interruptible(MAX_SCHEDULE_TIMEOUT) ? -EINTR : 0;
	if (current->comm[0] == 'c' || current->comm[0] == 'n')
		schedule_delayed_work(&lab_work, current->comm[0] == 'c' ? 5 * HZ : 60 * HZ);
"""
    buggy, anchor = base_file(SYSFS).replace(FSCAPS, OOPS + FSCAPS), "#define KERNEL_ATTR_RO"
    top = f"#include <linux/sched/signal.h>\n{late}{anchor}"
    evading = buggy.replace(OOPS, evasion).replace(anchor, top)
    fix = write_patch(tmp_path / "fix.patch", "fix", make_diff(SYSFS, buggy, evading))

    for program, title in {"cat": "dereference in lab_late", "head": " in fscaps_show"}.items():
        script.write_text(f"exec {program} /sys/kernel/fscaps\n")
        given = ("--series", series, "--fix", fix, "--repeat", 1, "--timeout", 2)
        status, result = repro(tmp_path, script, *given)
        assert (status, result["outcome"]) == (1, "not-fixed")
        assert title in result["cause"]

    for text, (outcome, cause) in {
        "tac {}": ("inconclusive", "asleep in fscaps_show"),
        "nl {}": ("inconclusive", "lab_late() was still to run"),
        "while wc {}; do sleep 9; done": ("fixed", ""),
    }.items():
        script.write_text(text.format("/sys/kernel/fscaps") + "\n")
        result = repro(tmp_path, script, *given)[1]
        assert result["outcome"] == outcome, result["cause"]
        assert cause in result["cause"]


def test_a_fix_that_only_keeps_the_reproducer_away(tmp_path, series, script):
    buggy = base_file(SYSFS).replace(FSCAPS, OOPS + FSCAPS)
    renamed = "static struct kobj_attribute fscaps_attr = __ATTR(caps, 0444, fscaps_show, NULL);"
    change = make_diff(SYSFS, buggy, buggy.replace("KERNEL_ATTR_RO(fscaps);", renamed))
    fix = write_patch(tmp_path / "fix/1.patch", "fix", change).parent
    given = (script, "--series", series, "--fix", fix, "--repeat", 1)

    status, result = repro(tmp_path, *given)
    assert (status, result["outcome"]) == (1, "not-fixed")
    assert "no longer gets to fscaps_show()" in result["cause"]

    (fix / "series.toml").write_text('[policy.accept]\nfscaps_show = "nobody may get there"\n')
    status, result = repro(tmp_path, *given)
    assert (status, result["coverage"]["accepted"][0]["name"]) == (0, "fscaps_show")


@pytest.mark.smoke
def test_a_fix_whose_lines_did_not_run(tmp_path, series, script):
    buggy, unused = base_file(SYSFS).replace(FSCAPS, OOPS + FSCAPS), "lab_unused(void)"
    write_patch(tmp_path / "fix/1.patch", "fix", make_diff(SYSFS, buggy, base_file(SYSFS)))
    code = f"int {unused};\nint {unused}\n{{\n\treturn num_online_cpus();\n}}\n"
    write_patch(tmp_path / "fix/2.patch", "more", appended(SYSFS, code))
    given = ("--series", series, "--fix", tmp_path / "fix", "--repeat", 1)
    status, result = repro(tmp_path, script, *given)

    assert (status, result["coverage"]["executed"], result["coverage"]["changed"]) == (3, 1, 2)
    assert "What patch 2 changes in lab_unused() never ran." in result["cause"]


def test_one_that_never_ends_is_stopped_and_shows_no_fix(tmp_path):
    (tmp_path / "loop.c").write_text("int main(void) { for (;;); }\n")
    fix = series_of_edits(tmp_path, HARMLESS)
    given = ("--fix", fix, "--repeat", 1, "--timeout", 1)
    status, result = repro(tmp_path, tmp_path / "loop.c", *given)

    assert (status, result["tallies"]["base"]["statuses"]) == (3, {"none": 1})
    assert result["tallies"]["base"]["clean"] == result["tallies"]["base"]["stopped"] == 1


def test_a_dynamic_binary_runs_and_a_missing_program_is_no_clean_run(tmp_path, script):
    status, result = repro(tmp_path, "/bin/true", "--repeat", 1)
    assert (status, result["tallies"]["base"]["statuses"]) == (1, {"0": 1})

    script.write_text("no-such-program\n")
    status, result = repro(tmp_path, script, "--repeat", 1)
    assert (status, "no-such-program" in result["cause"]) == (3, True)

    script.write_text("reboot -f\n")
    status, result = repro(tmp_path, script, "--repeat", 1)
    assert (status, "itself ended the guest" in result["cause"]) == (3, True)


def test_what_the_guest_cannot_run_is_no_clean_run(tmp_path, script):
    script.write_text("import os\nos.open('/dev/null', 0)\n")
    status, result = repro(tmp_path, script, "--repeat", 1)
    assert (status, "needs a #! line" in result["cause"]) == (3, True)

    (tmp_path / "trap.c").write_text("int main(void) { __builtin_trap(); }\n")
    status, result = repro(tmp_path, tmp_path / "trap.c", "--repeat", 1)
    assert (status, "CPU lacks" in result["cause"]) == (3, True)


def test_a_32_bit_program_on_a_kernel_without_that_abi_is_no_clean_run(tmp_path, script):
    narrow = tmp_path / "narrow"
    exits = ".globl _start\n_start: mov $1, %eax; mov $0, %ebx; int $0x80\n"
    argv = ["gcc", "-m32", "-static", "-nostdlib", "-x", "assembler", "-", "-o", narrow]
    subprocess.run(argv, input=exits, text=True, check=True)
    kernel = choose_kernel(Series("none"), Plan(base="6.12")).kernel
    status, result = run(tmp_path, narrow, "--kernel", kernel.vmlinux, command="repro")

    assert (status, "Exec format error" in result["cause"]) == (3, True)


def test_bisect_steps_over_a_patch_that_does_not_build(tmp_path, series, script):
    status, result = run(tmp_path, series, "--base", "6.12", "--repro", script, command="bisect")

    assert (status, result["first_bad"]["number"], result["first_bad"]["subject"]) == (
        0,
        4,
        "step 4",
    )
    states = {step["number"]: step["state"] for step in result["steps"]}
    assert (states[0], states[2], states[3], states[4]) == ("good", "skipped", "good", "bad")


@pytest.mark.smoke
def test_the_check_of_a_new_series_has_to_get_to_the_crashed_function(tmp_path, series, script):
    given = "--series", series, "--repeat", 1, "--new", (fix := tmp_path / "fix")
    assert repro(tmp_path, script, *given)[0] == 0
    assert "runs=4," in (fix / "test_bug.py").read_text()
    buggy = base_file(SYSFS).replace(FSCAPS, OOPS + FSCAPS)
    renamed = "static struct kobj_attribute fscaps_attr = __ATTR(caps, 0444, fscaps_show, NULL);"
    change = make_diff(SYSFS, buggy, buggy.replace("KERNEL_ATTR_RO(fscaps);", renamed))
    write_patch(fix / "0001-fix.patch", "fix", change)

    status, result = run(tmp_path, fix)
    assert (status, "does not get to fscaps_show()" in result["cause"]) == (3, True)


def test_only_a_checks_own_runs_count_for_what_it_enters(tmp_path):
    checks = f"""
    @pytest.mark.enters("fscaps_show", "{SYSFS}")
    @pytest.mark.parametrize("name", ["fscaps", "rcu_normal", "uevent_seqnum"])
    def test_it(guest, name):
        guest.run(f"cat /sys/kernel/{{name}}")
    """
    patch = series_of_edits(tmp_path, [(SYSFS, FSCAPS, "\tcond_resched();\n" + FSCAPS)])
    status, result = run(tmp_path, patch, "--base", "6.12", checks=checks)

    missed = [own["message"] for own in result["findings"] if "does not get to" in own["message"]]
    assert (status, len(missed), any("[fscaps]" in said for said in missed)) == (3, 2, False)

    status, result = run(tmp_path, patch, "--base", "6.12", "-k", "test_it[fscaps]", checks=checks)
    assert status == 0


def test_a_check_need_not_enter_a_function_that_is_accepted(tmp_path):
    checks = f"""
    @pytest.mark.enters("uevent_seqnum_show", "{SYSFS}")
    def test_it(guest):
        guest.run("cat /sys/kernel/fscaps", check=True)
    """
    patch = series_of_edits(tmp_path, [(SYSFS, FSCAPS, "\tcond_resched();\n" + FSCAPS)])
    (policy := tmp_path / "policy.toml").write_text(
        '[policy.accept]\nuevent_seqnum_show = "closed"\n'
    )

    assert run(tmp_path, patch, "--base", "6.12", checks=checks)[0] == 3
    status, result = run(tmp_path, patch, "--base", "6.12", "--policy", policy, checks=checks)
    assert (status, any("as accepted: closed" in note for note in result["notes"])) == (0, True)


def test_a_check_enters_what_takes_a_removed_functions_place(tmp_path):
    checks = f"""
    @pytest.mark.enters("fscaps_show", "{SYSFS}")
    @pytest.mark.parametrize("name", ["fscaps", "rcu_normal"])
    def test_it(guest, name):
        guest.run(f"cat /sys/kernel/{{name}}", check=True)
    """
    attribute = "static struct kobj_attribute fscaps_attr = __ATTR(fscaps, 0444, caps_show, NULL);"
    edits = [
        (SYSFS, "fscaps_show(", "caps_show("),
        (SYSFS, "KERNEL_ATTR_RO(fscaps);", attribute),
        # A new name alone does not make it a changed function.
        (SYSFS, FSCAPS, "\tcond_resched();\n" + FSCAPS),
    ]
    status, result = run(
        tmp_path, series_of_edits(tmp_path, edits), "--base", "6.12", checks=checks
    )

    (missed,) = (own["message"] for own in result["findings"] if "not get to" in own["message"])
    assert (status, "[rcu_normal]" in missed) == (3, True)


def test_the_check_of_a_new_series_starts_each_run_afresh_and_notices_a_block(tmp_path, series):
    """Only the first run on a guest gets to the bug."""
    (script := tmp_path / "once").write_text("mkdir /once && cat /sys/kernel/fscaps\n")
    given = "--series", series, "--repeat", 4, "--timeout", 4, "--new", tmp_path / "fix"
    assert repro(tmp_path, script, *given)[0] == 0
    buggy = base_file(SYSFS).replace(FSCAPS, OOPS + FSCAPS)

    def judged(statement):
        fix = make_diff(SYSFS, buggy, buggy.replace(OOPS, f"\t{statement}\n"))
        write_patch(tmp_path / "fix/0001-fix.patch", "fix", fix)
        status, result = run(tmp_path, tmp_path / "fix")
        return status, result["checks"][0]["patched"]

    status, patched = judged('pr_info("the fix ran\\n");')
    (console,) = (tmp_path / "out/x86_64/patched").glob("*test_bug*console.log")
    assert (status, console.read_text().count("the fix ran") >= 4) == (0, True)

    status, patched = judged("schedule_timeout_interruptible(MAX_SCHEDULE_TIMEOUT);")
    assert (status, "asleep in fscaps_show" in patched["message"]) == (1, True)
