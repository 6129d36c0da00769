"""What has to be traced in a kernel and its modules to see whether given lines run."""

import json
from pathlib import Path

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.core import events
from kpatch_lab.core.cache import Cache, digest
from kpatch_lab.core.data import Model
from kpatch_lab.core.errors import LabError
from kpatch_lab.guest.module_loads import LOADER
from kpatch_lab.probe import lines as line_tables
from kpatch_lab.probe.lines import LinesByFile, Row

# Every boot runs it, so a trace without it is broken and not merely empty.
LANDMARK = "start_kernel"


class CodeMap(Model):
    rows: dict[str, list[Row]]  # by module, and under "" for vmlinux; none is empty
    ranges: tuple[tuple[int, int], ...]  # the functions of vmlinux that hold its rows
    text: tuple[int, int]  # where the code of vmlinux starts and ends
    symbols: dict[str, int]


def map_code(cache: Cache, kernel: Kernel, lines: LinesByFile) -> CodeMap:
    def fill(into: Path) -> None:
        with events.stage("coverage", "find the changed lines in the kernel"):
            (into / "map.json").write_text(_read(kernel, lines).model_dump_json(), encoding="utf-8")

    if not any(lines.values()):
        return CodeMap(rows={}, ranges=(), text=(0, 0), symbols={})
    key = digest(kernel.key, "rows", json.dumps({path: sorted(lines[path]) for path in lines}))
    return CodeMap.model_validate_json((cache.entry("lines", key, fill) / "map.json").read_bytes())


def _read(kernel: Kernel, lines: LinesByFile) -> CodeMap:
    vmlinux = kernel.vmlinux
    if kernel.config.get("DEBUG_INFO") != "y":
        raise LabError("Without CONFIG_DEBUG_INFO nothing can show that the changed code ran.")
    functions = line_tables.functions_in(vmlinux)
    rows = {"": line_tables.rows_in_vmlinux(vmlinux, lines, functions)}
    names = [Path(path).name.encode() for path in lines]
    for name, module in kernel.debug_modules.items():
        content = module.read_bytes()
        if any(file_name in content for file_name in names):
            rows[name] = line_tables.rows_in_module(module, lines)
    symbols = {name: span.start for name, span in functions if name in (LANDMARK, LOADER)}
    addresses = {symbols[LANDMARK], *(row.address for row in rows[""])}
    return CodeMap(
        rows={name: own for name, own in rows.items() if own},
        ranges=line_tables.enclosing_functions(
            vmlinux, (span.start for _, span in functions), addresses
        ),
        text=line_tables.extent_of_text(vmlinux),
        symbols=symbols,
    )
