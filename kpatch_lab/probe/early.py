"""drgn on a kernel that has no VMCOREINFO, as early in a boot. QEMU translates the addresses."""

from collections.abc import Callable

import drgn
from elftools.elf.elffile import ELFFile

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.core.errors import LabError
from kpatch_lab.core.scratch import scratch_folder
from kpatch_lab.guest.guest import Guest
from kpatch_lab.probe.attach import load_debug_info

_PAGE = 4096
_ARCHITECTURES = {
    "EM_X86_64": drgn.Architecture.X86_64,
    "EM_AARCH64": drgn.Architecture.AARCH64,
    "EM_S390": drgn.Architecture.S390X,
}


def early_program(guest: Guest) -> tuple[drgn.Program, Callable[[], None]]:
    """The program, and what to call whenever the guest has run, since it keeps what it read."""
    pages: dict[int, bytes | None] = {}

    def read(address: int, count: int, _offset: int, _physical: bool) -> bytes:
        data = b""
        for page in range(address - address % _PAGE, address + count, _PAGE):
            if page not in pages:
                pages[page] = _read_page(guest, page)
            if (content := pages[page]) is None:
                raise drgn.FaultError("it is not mapped", max(page, address))
            data += content
        return data[address % _PAGE :][:count]

    with guest.kernel.vmlinux.open("rb") as file:
        architecture = _ARCHITECTURES[ELFFile(file)["e_machine"]]
    prog = drgn.Program(drgn.Platform(architecture))
    prog.set_enabled_debug_info_finders([])
    prog.set_linux_kernel_custom(_assumed_vmcoreinfo(guest.kernel), True)
    prog.add_memory_segment(0, (1 << 64) - 1, read)
    load_debug_info(prog, guest.kernel)
    return prog, pages.clear


def _assumed_vmcoreinfo(kernel: Kernel) -> str:
    # Without KASLR, only s390 moves its kernel. drgn insists on a page table that it will not use.
    shift = int(kernel.config.get("KERNEL_IMAGE_BASE", "0"), 16)
    return (
        f"OSRELEASE={kernel.release}\nPAGESIZE={_PAGE}\nKERNELOFFSET={shift:x}\n"
        "SYMBOL(swapper_pg_dir)=1\n"
    )


def _read_page(guest: Guest, address: int) -> bytes | None:
    signed = address - (address >> 63 << 64)  # older QEMUs take no larger number
    with scratch_folder() as folder:
        file = folder / "page"
        try:
            guest.machine.ask("memsave", {"val": signed, "size": _PAGE, "filename": str(file)})
        except LabError:
            return None
        return file.read_bytes()
