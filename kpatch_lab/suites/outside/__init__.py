"""Suites that live outside the kernel's tree, in a checkout that the user has built."""

from kpatch_lab.suites.outside.adapter import Adapter
from kpatch_lab.suites.outside.blktests import Blktests
from kpatch_lab.suites.outside.ltp import Ltp
from kpatch_lab.suites.outside.xfstests import Xfstests

ADAPTERS: tuple[type[Adapter], ...] = (Xfstests, Blktests, Ltp)
