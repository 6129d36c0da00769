"""Makes a drgn program of a kernel: finds its VMCOREINFO, and loads its debug info."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache, partial

import drgn

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.core.errors import LabError
from kpatch_lab.guest.qemu.machine import PAGE

# The note has pages of its own. Its header is three words in the guest's byte order.
_NOTE = re.compile(rb"(?:\x0b\0\0\0..\0\0|\0\0\0\x0b\0\0..)\0{4}VMCOREINFO\0\0OSRELEASE=", re.S)
_TEXT_START = 24
_LONGEST = 1 << 16


def find_vmcoreinfo(read: Callable[[int, int], bytes], memory: Iterable[range]) -> bytes | None:
    """The kernel writes it early in its boot, and needs to do nothing for it later."""
    for part in memory:
        for page in range(part.start, part.stop - PAGE + 1, PAGE):
            if _NOTE.match(read(page, _TEXT_START + 10)):
                start = page + _TEXT_START
                return read(start, min(_LONGEST, part.stop - start)).partition(b"\0")[0]
    return None


def recognise_kernel(prog: drgn.Program, ram: Iterable[range]) -> None:
    """Tell drgn which kernel is in the physical memory that it has."""
    note = find_vmcoreinfo(partial(prog.read, physical=True), ram)
    if note is None:
        raise LabError("the guest's memory holds no VMCOREINFO")
    prog.set_linux_kernel_custom(note, True)


def require_vmlinux(kernel: Kernel) -> None:
    if kernel.prebuilt and kernel.prebuilt.why_no_drgn:
        raise LabError(kernel.prebuilt.why_no_drgn)
    if not kernel.vmlinux.exists():
        raise LabError("this kernel comes without its vmlinux")


def new_program(kernel: Kernel | None = None, vmcoreinfo: bytes | None = None) -> drgn.Program:
    """With no memory yet. Without `kernel`, drgn finds the architecture out later."""
    arch = drgn.Architecture[kernel.arch.cpu.drgn_architecture] if kernel else None
    prog = drgn.Program(None if arch is None else drgn.Platform(arch), vmcoreinfo=vmcoreinfo)
    prog.set_enabled_debug_info_finders([])  # neither the host's files nor debuginfod
    return prog


def load_debug_info(prog: drgn.Program, kernel: Kernel) -> None:
    """Call it again to learn of new modules."""
    modules = prog.loaded_modules()
    main, _ = next(modules)
    if main.wants_debug_file():
        main.try_file(kernel.vmlinux)
    if main.wants_debug_file():
        raise LabError(f"{kernel.vmlinux} has no debug info for the guest's kernel")
    for module, new in modules:
        if new and module.name in kernel.debug_modules:
            module.try_file(kernel.debug_modules[module.name])


def early_program(
    kernel: Kernel, read_page: Callable[[int], bytes], pages: int | None = None
) -> tuple[drgn.Program, Callable[[], None]]:
    """QEMU translates its addresses, so it needs no VMCOREINFO and serves early in a boot too.

    The program keeps so many `pages`, so call the second result whenever the guest has run.
    """
    page_at = lru_cache(pages)(read_page)

    def read(address: int, count: int, _offset: int, _physical: bool) -> bytes:
        data = b""
        for page in range(address - address % PAGE, address + count, PAGE):
            if not (content := page_at(page)):
                raise drgn.FaultError("it is not mapped", max(page, address))
            data += content
        return data[address % PAGE :][:count]

    prog = new_program(kernel)
    shift = int(kernel.config.get(kernel.arch.load_offset_option, "0"), 16)
    note = f"OSRELEASE={kernel.release}\nPAGESIZE={PAGE}\nKERNELOFFSET={shift:x}\n"
    # drgn insists on a page table that it will not use.
    prog.set_linux_kernel_custom(f"{note}SYMBOL(swapper_pg_dir)=1\n", True)
    prog.add_memory_segment(0, (1 << 8 * kernel.arch.cpu.word_size) - 1, read)
    load_debug_info(prog, kernel)
    return prog, page_at.cache_clear
