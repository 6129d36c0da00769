"""Finds the options that make given code compile, from Makefiles and Kconfig files alone."""
