"""The size of each function in a kernel and its modules."""

from collections import Counter

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.core.symbols import source_name
from kpatch_lab.probe.lines import functions_in


def function_sizes(kernel: Kernel) -> Counter[str]:
    """Namesakes add up, and so do the parts that the compiler splits off, such as `.cold`."""
    sizes = Counter[str]()
    for module, path in {"": kernel.vmlinux, **kernel.debug_modules}.items():
        for symbol, span in functions_in(path):
            name = source_name(symbol)
            if name and span and not name.startswith(("__pfx_", "__cfi_")):
                sizes[f"{name} [{module}]" if module else name] += len(span)
    return sizes
