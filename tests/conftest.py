import signal


def pytest_configure():
    # A shell's background jobs ignore SIGINT, and so would each command that a test interrupts.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
