"""One series of a batch. A pass or a fail stands for as long as all that it came from does."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kpatch_lab import __version__
from kpatch_lab.build.toolchain import find_toolchain
from kpatch_lab.core import capacity, events
from kpatch_lab.core.cache import Cache, digest, file_sha256, write_atomically
from kpatch_lab.core.errors import KpatchLabError
from kpatch_lab.guest.qemu_command import find_qemu
from kpatch_lab.series.model import Series
from kpatch_lab.verdict.result import Result, Verdict
from kpatch_lab.workflows.host_access import opens_the_host
from kpatch_lab.workflows.inputs import Inputs, series_to_judge
from kpatch_lab.workflows.options import Options
from kpatch_lab.workflows.output import forget_result
from kpatch_lab.workflows.reports import forget_page, leave_page, read_result
from kpatch_lab.workflows.trees import prepare_trees
from kpatch_lab.workflows.user_files import files_of_run
from kpatch_lab.workflows.validate import RunOptions, validate

_STAMP = ".finished"


def judge_once(inputs: Inputs, options: Options, choices: RunOptions) -> tuple[Result, bool]:
    """The result in `choices.out`, and whether an earlier run left it there."""
    folder = choices.out
    assert folder
    stored, stamp, key = folder / "result.json", folder / _STAMP, None
    with suppress(KpatchLabError, OSError):  # the run itself will meet that, and say it
        key = _key(series_to_judge(inputs, options), options, choices)
        if key and stamp.read_text() == digest(key, file_sha256(stored)):
            return read_result(stored), True
    forget_result(folder)
    forget_page(folder)
    capacity.build_lock.set(Cache.open().root / "locks" / "cores")
    finished = validate(inputs, options, choices)
    leave_page(finished.result, folder)
    with suppress(KpatchLabError, OSError), events.unheard():
        # Somebody may have edited a check, or moved the base, while it ran.
        is_settled = key and key == _key(finished.record.series, options, choices)
        if key and is_settled and _is_final(finished.result):
            write_atomically(stamp, digest(key, file_sha256(stored)))
    return finished.result, False


def _is_final(result: Result) -> bool:
    troubled = any(it.kind == "lab" for it in result.findings)
    return result.verdict is not Verdict.INCONCLUSIVE and not troubled


def _key(series: Series, options: Options, choices: RunOptions) -> str | None:
    """None where the verdict may depend on more than can be listed."""
    if choices.against or opens_the_host(series, options):
        return None
    trees = prepare_trees(Cache.open(), series, options)
    checks = [path.resolve() for path in choices.checks]
    files: list[Path] = [*files_of_run(series, options, checks), *filter(None, [choices.policy])]
    tools = [
        f"{find_toolchain(arch, options.llvm).description} {find_qemu(arch).version}"
        for arch in ([] if choices.scheduler else options.architectures(series))
    ]
    asked = (series, options, replace(choices, out=None, scheduler=None))
    contents = (f"{path} {file_sha256(path)}" for path in files)
    return digest(__version__, repr(asked), trees.base.tree, trees.patched.tree, *tools, *contents)
