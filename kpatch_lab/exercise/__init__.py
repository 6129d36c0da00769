"""Workloads that the lab finds for a diff by itself, and failures that it forces in them."""
