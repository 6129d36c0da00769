"""Exact fault counts, as user space sees them and as the kernel holds them."""

import errno
import re

import pytest
from drgn.helpers.linux.list import list_for_each_entry
from drgn.helpers.linux.pid import find_task
from drgn.helpers.linux.vmstat import global_vm_event_state
from fault_workload import PAGES, SCENARIOS, workload

EVENT_ID = 12
REASONS = ("lookup", "retry")
TRACEFS = "/sys/kernel/tracing"
TRACEPOINT = f"{TRACEFS}/events/vma_lock/vma_lock_fallback"
TRACE_LINE = re.compile(r"-(\d+) +\[\d+\].* vma_lock_fallback: address=(\w+) reason=(\w+)")


def vma_lock_faults(result):
    counts = result["counts"]
    assert "vma-lock-faults" in counts, f"perf_event_open: no software event {EVENT_ID} (ENOENT)"
    return counts["vma-lock-faults"]


def kernel_event_counts(guest, prog, pid):
    """The count in each struct perf_event of a task, by event ID."""
    with guest.paused():
        head = find_task(prog, pid).perf_event_ctxp.event_list.address_of_()
        return {
            int(event.attr.config): prog.read_u64(event.count.address_)
            for event in list_for_each_entry("struct perf_event", head, "event_entry")
        }


def kernel_fallbacks(guest, prog):
    """The fallback counters, summed over the CPUs."""
    with guest.paused():
        return {
            reason: global_vm_event_state(prog, prog[f"VMA_LOCK_FALLBACK_{reason.upper()}"])
            for reason in REASONS
        }


def vmstat_fallbacks(guest):
    vmstat = guest.run("cat /proc/vmstat", check=True).stdout
    found = dict(re.findall(r"^vma_lock_fallback_(\w+) (\d+)$", vmstat, re.MULTILINE))
    assert set(found) == set(REASONS), "/proc/vmstat lacks vma_lock_fallback_{lookup,retry}"
    return {reason: int(value) for reason, value in found.items()}


def open_errors(guest, ids):
    done = guest.run([guest.workload("sw_ids.c"), *map(str, ids)], check=True)
    return dict(zip(ids, map(int, done.stdout.split()), strict=True))


@pytest.mark.proves
def test_event_counts_only_faults_completed_under_the_vma_lock(guest, prog):
    from_read, from_kernel = {}, {}
    for name in SCENARIOS:
        with workload(guest, name) as task:
            from_read[name] = vma_lock_faults(task.fault())
            from_kernel[name] = kernel_event_counts(guest, prog, task.pid).get(EVENT_ID)

    assert from_read == {name: want.vma_lock_faults for name, want in SCENARIOS.items()}
    assert from_kernel == from_read


@pytest.mark.proves
def test_event_samples_carry_the_faulting_address(guest):
    with workload(guest, "anon") as task:
        result = task.fault()

    assert vma_lock_faults(result) == PAGES
    assert result["samples"] == task.addresses


@pytest.mark.proves
def test_event_counts_only_its_own_task(guest, prog):
    with workload(guest, "anon") as first, workload(guest, "anon") as second:
        assert vma_lock_faults(first.fault()) == PAGES
        assert kernel_event_counts(guest, prog, second.pid)[EVENT_ID] == 0
        assert vma_lock_faults(second.fault()) == PAGES
        assert kernel_event_counts(guest, prog, first.pid)[EVENT_ID] == PAGES


@pytest.mark.proves
def test_event_hook_is_on_only_while_an_event_is_open(guest, prog):
    keys = prog["perf_swevent_enabled"]
    assert len(keys) > EVENT_ID, f"the kernel has no static key for software event {EVENT_ID}"
    users = keys[EVENT_ID].enabled.counter

    assert users.value_() == 0
    with workload(guest, "anon"):
        assert users.value_() == 1
    assert users.value_() == 0


@pytest.mark.proves
def test_tracepoint_reports_each_fallback(guest, prog):
    assert guest.run(["test", "-d", TRACEPOINT]).returncode == 0, "no vma_lock_fallback tracepoint"
    users = prog["__tracepoint_vma_lock_fallback"].key.enabled.counter
    assert users.value_() == 0
    guest.run(f"echo 1 > {TRACEPOINT}/enable", check=True)
    assert users.value_() == 1

    for name, want in SCENARIOS.items():
        with workload(guest, name) as task:
            guest.run(f": > {TRACEFS}/trace", check=True)
            task.fault()
            trace = guest.run(["cat", f"{TRACEFS}/trace"], check=True).stdout
        seen = [
            (int(address, 16), reason)
            for pid, address, reason in TRACE_LINE.findall(trace)
            if int(pid) == task.pid
        ]
        wanted = [(address, want.fallback) for address in task.addresses] if want.fallback else []
        assert seen == wanted, f"wrong fallbacks traced for {name}"


@pytest.mark.proves
def test_vmstat_counts_each_fallback(guest, prog):
    vmstat_fallbacks(guest)  # Fails in plain words if there are no such counters.

    # The counters are global, but reading them with drgn runs nothing in the guest, so the
    # workload is alone between the two readings.
    for name, want in SCENARIOS.items():
        with workload(guest, name) as task:
            before = kernel_fallbacks(guest, prog)
            task.fault()
            after = kernel_fallbacks(guest, prog)
        grown = {reason: after[reason] - before[reason] for reason in REASONS}
        wanted = {reason: PAGES if reason == want.fallback else 0 for reason in REASONS}
        assert grown == wanted, f"wrong fallbacks counted for {name}"

        # Starting cat may itself fall back, so its reading lies between two of ours.
        shown = vmstat_fallbacks(guest)
        later = kernel_fallbacks(guest, prog)
        for reason in REASONS:
            assert after[reason] <= shown[reason] <= later[reason], (
                f"/proc/vmstat misreports {reason} after {name}"
            )


def test_existing_fault_accounting_is_unchanged(guest, prog):
    for name, want in SCENARIOS.items():
        with workload(guest, name) as task:
            min_flt = find_task(prog, task.pid).min_flt
            before = min_flt.value_()
            result = task.fault()
            grown = min_flt.value_() - before
        counts = result["counts"]
        counts.pop("vma-lock-faults", None)
        assert counts == {
            "page-faults": want.page_faults,
            "minor-faults": want.minor_faults,
            "major-faults": 0,
            "cgroup-switches": 0,
        }, f"wrong perf counts for {name}"
        assert grown == want.min_flt, f"wrong task->min_flt for {name}"
        assert result["signals"] == want.signals, f"wrong number of signals for {name}"


def test_existing_event_ids_are_unchanged(guest, prog):
    # The 2017 patch took ID 11, which has since been given away.
    assert prog["PERF_COUNT_SW_CGROUP_SWITCHES"].value_() == 11
    assert open_errors(guest, range(EVENT_ID)) == dict.fromkeys(range(EVENT_ID), 0)


def test_there_is_no_perf_event_for_failures(guest):
    assert open_errors(guest, [EVENT_ID + 1]) == {EVENT_ID + 1: errno.ENOENT}
