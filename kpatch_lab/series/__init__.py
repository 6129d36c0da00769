"""Reads patches and series.toml into a Series."""
