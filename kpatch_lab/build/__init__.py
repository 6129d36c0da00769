"""Configures and builds kernels and guest programs, and stores what was built."""
