"""Runs checks on one kernel."""
