"""Runs a kernel in QEMU: its console, the agent, images and snapshots."""
