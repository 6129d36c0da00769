"""Finds what went wrong in a kernel's console text."""
