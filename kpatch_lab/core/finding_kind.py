"""The kinds of finding. The values are stored in result.json, and some are keys of a policy."""

from enum import StrEnum


class FindingKind(StrEnum):
    # The run did not get to judge the series.
    INPUT = "input"
    LAB = "lab"
    BASE = "base"
    EMPTY = "empty"
    DETECTOR_OFF = "detector-off"
    # Building and running it.
    APPLY = "apply"
    BUILD = "build"
    WARNING = "warning"
    SPARSE = "sparse"
    BOOT = "boot"
    KERNEL_WARNING = "kernel-warning"
    REGRESSION = "regression"
    SLOWDOWN = "slowdown"
    NOT_COMPILED = "not-compiled"
    NOT_EXECUTED = "not-executed"
    RACE = "race"
    SURVIVOR = "survivor"
    # The static checks in `review`.
    CHECKPATCH = "checkpatch"
    FIXES = "fixes"
    STALE_CALLER = "stale-caller"
    UAPI = "uapi"
