"""Holds tasks at places in a running kernel, so that a race happens every time."""
