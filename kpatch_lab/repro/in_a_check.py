"""The fixture `reproduce`: runs a reproducer in a check as `repro --fix` would."""

from kpatch_lab.guest.guest import Guest
from kpatch_lab.guest.process import Command
from kpatch_lab.postmortem.late_reports import let_run
from kpatch_lab.repro.runner import AFTERMATH, waits_in
from kpatch_lab.verdict.reproduction import sign_of_blocking
from kpatch_lab.verdict.trials import Trial


def reproduce_in(guest: Guest, command: Command, runs: int = 1, timeout: float = 10) -> None:
    """Each run starts from the snapshot, since what one leaves behind may keep the next away."""
    if runs < 1 or not timeout > 0:
        raise guest.lab_error("reproduce() needs at least one run, and a timeout above 0.")
    trials = [_run(guest, command, timeout)]
    for _ in range(runs - 1):
        guest.power_cut()
        trials.append(_run(guest, command, timeout))
    if state := sign_of_blocking(trials):
        stopped = sum(trial.stopped for trial in trials)
        raise AssertionError(
            f"The reproducer had to be stopped in {stopped} of {runs} runs, {state}. "
            "If it is meant to wait there, have it end by itself."
        )


def _run(guest: Guest, command: Command, timeout: float) -> Trial:
    process = guest.start(command)
    process.close_stdin()
    let_run(guest, timeout * guest.timeout_scale, lambda: process.returncode is not None)
    trial = Trial()
    if process.returncode is None:
        trial = Trial(stopped=True, waits=waits_in(guest))
        process.kill()
    if process.wait().returncode in (126, 127):
        raise guest.lab_error(str(process.failure("cannot run in this guest: it ended")))
    let_run(guest, AFTERMATH)
    return trial
