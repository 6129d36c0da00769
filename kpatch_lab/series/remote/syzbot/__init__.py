"""Fetches a bug from a syzbot dashboard."""
