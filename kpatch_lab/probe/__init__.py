"""Looks inside a guest with drgn."""
