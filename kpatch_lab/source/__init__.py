"""Kernel trees: finds the base, keeps the git store and applies patches."""
