"""A race in the base's own boot is not blamed on the series."""

import os
from dataclasses import replace

import pytest

from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.guest import snapshot
from kpatch_lab.guest.guest import Guest
from kpatch_lab.prepare.pipeline import choose_kernel
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.series.reader import read_series
from kpatch_lab.suites.kunit import KUnit
from kpatch_lab.suites.target import SuiteTarget
from tests.support.lab import series_of_edits

FILE = "arch/x86/kernel/apic/io_apic.c"
BEFORE, LAST = "\tirq_data->hwirq = info->ioapic.pin;\n", "\tirq_data->chip_data = data;\n"
# Interrupts are off around the race, so a boot loses it if and only if its command line says so.
ON_REQUEST = """\
	if (!virq && strstr(saved_command_line, "lab_race=")) {
		WARN_ON(strstr(saved_command_line, "lab_race=after_warning"));
		local_irq_enable();
		for (;;)
			cpu_relax();
	}
"""
EDITS = [
    (FILE, BEFORE, f"\tlocal_irq_save(flags);\n{BEFORE}"),
    (FILE, LAST, f"{ON_REQUEST}{LAST}\tlocal_irq_restore(flags);\n"),
]


@pytest.fixture(scope="module")
def chosen(tmp_path_factory):
    series = series_of_edits(tmp_path_factory.mktemp("race"), EDITS)
    return choose_kernel(read_series([str(series)]), Plan(base="6.12"))


@pytest.fixture
def planned(monkeypatch):
    """What goes wrong in each of the next boots. A boot takes its entry out."""
    launch, faults = snapshot.BootPlan.launch, []

    def launch_with_fault(plan, *args, **kwargs):
        if faults:
            argv = list(plan.command.argv)
            argv[argv.index("-append") + 1] += f" lab_race={faults.pop(0)}"
            plan = replace(plan, command=replace(plan.command, argv=tuple(argv)))
        return launch(plan, *args, **kwargs)

    monkeypatch.setattr(snapshot.BootPlan, "launch", launch_with_fault)
    return faults


def boot(chosen):
    # Another command line makes another boot, where a snapshot would do otherwise.
    settings = GuestSettings(cmdline=f"lab.boot={os.urandom(4).hex()}")
    return chosen.host.launcher.snapshot(chosen.kernel, settings)


def test_boot_that_loses_the_race_is_repeated(chosen, planned):
    planned += ["tick", "tick"]

    assert "mask_ioapic_irq" not in boot(chosen).boot_log
    assert not planned


def test_kernel_that_keeps_losing_it_does_not_boot(chosen, planned):
    planned += ["tick"] * 3
    with pytest.raises(snapshot.BootFailed) as caught:
        boot(chosen)

    assert "RIP: 0010:mask_ioapic_irq" in caught.value.console


def test_race_after_another_report_gets_no_second_boot(chosen, planned):
    planned += ["after_warning"]
    with pytest.raises(snapshot.BootFailed) as caught:
        boot(chosen)

    assert "WARNING: CPU" in caught.value.console


@pytest.mark.parametrize(
    ("faults", "stops"), [(["tick"], False), (["tick"] * 3, True), (["after_warning"], True)]
)
def test_boots_for_kunit_go_by_the_same_rule(chosen, planned, tmp_path, faults, stops):
    host = chosen.host
    target = SuiteTarget(host.launcher, chosen.kernel, host.settings, tmp_path, None)
    planned += faults
    session = KUnit(target)._session("", "list", Guest.settle)

    assert bool(session.stop) == stops
    assert not planned
