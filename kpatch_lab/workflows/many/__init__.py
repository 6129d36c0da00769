"""Judges many series apart: one process, one folder and one result for each."""
