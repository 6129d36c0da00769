"""Tests that compile no kernel and boot no guest."""
