"""Take a Linux kernel patch series to a verdict. Names outside `__all__` are internal."""

from kpatch_lab.core.errors import GuestCrashed, GuestTimeout, LabError

__version__ = "0.1.0"
__all__ = ["GuestCrashed", "GuestTimeout", "LabError", "__version__"]
