"""Makes a reproducer shorter and its config smaller, while the crash stays."""
