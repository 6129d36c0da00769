import os
import signal


def pytest_configure():
    # Exercises would give most series the standard kernel. Their own tests ask for a budget.
    os.environ["KPATCH_LAB_BUDGET"] = "0"
    # A shell's background jobs ignore SIGINT, and so would each command that a test interrupts.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
