"""From a plan to its kernels. Every command that boots one comes through here."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from kpatch_lab.build.failure import BuildFailed
from kpatch_lab.build.guest_sizing import room_for_prebuilt
from kpatch_lab.build.kernel import Kernel
from kpatch_lab.build.prebuilt.store import prebuilt_kernel
from kpatch_lab.core import events
from kpatch_lab.core.cache import Cache
from kpatch_lab.core.errors import InputError, SeriesError
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.guest.snapshot import BootFailed
from kpatch_lab.postmortem.boot_reports import boot_failure_text
from kpatch_lab.postmortem.late_boot import idle_boot
from kpatch_lab.prepare.config.as_modules import as_modules
from kpatch_lab.prepare.config.defconfig import SUBSYSTEMS, may_be_standard
from kpatch_lab.prepare.config.derive import derived_kernels
from kpatch_lab.prepare.config.fallback import announce, first_that_works
from kpatch_lab.prepare.config.in_tree_config import choose_in_tree, with_in_tree_config
from kpatch_lab.prepare.host_access import vet_markers
from kpatch_lab.prepare.host_setup import HostSetup, prepare_host
from kpatch_lab.prepare.kernels import BaseDoesNotWork, BuiltKernel, Kernels
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.prepare.suite_guests import guests_of_suites
from kpatch_lab.prepare.trees import Trees, prepare_trees
from kpatch_lab.prepare.trust import wants_sandbox
from kpatch_lab.series.model import Series

_STANDARD = "The small config does not serve this run, so the kernels ({}) get the standard one."
_AS_MODULES = (
    "To spare a link, guests load these as modules, into a boot that both sides share: {}. "
    "`gate` and --no-shortcuts build them in."
)


def prepare_kernels(
    series: Series,
    plan: Plan,
    first: str = "patched",
    *,
    host: HostSetup | None = None,
    trees: Trees | None = None,
    with_parent: bool = False,
    markers: Sequence[GuestSettings] = (),
    may_use_modules: bool = False,
) -> Kernels:
    """With the config that the series' changes, its guests and its suites need, if that one works.

    `first` is the side that the caller needs first. `host` and `trees` are for a caller that has
    them already. `with_parent` also compiles the code that the prerequisites change. `markers` are
    the guest settings of the checks. With `may_use_modules`, the changed code need not be built in.
    """
    host = host or prepare_host(
        plan.one_architecture(series), series, plan, wants_sandbox(plan, [series])
    )
    vet_markers(series, plan, markers)
    host, choice = host.for_guests(markers), choose_in_tree(series, plan)
    trees = trees or prepare_trees(Cache.open(), series, plan)
    host = host.for_guests(guests_of_suites(host, trees, choice))

    def plain_kernels(host: HostSetup) -> Kernels:
        return Kernels(with_in_tree_config(host, trees, choice), trees)

    def derive(plain: Kernels, undefined: Collection[str] = ()) -> Kernels:
        if not plan.derives(series):
            return plain
        derived = derived_kernels(plain, undefined)
        if not with_parent:
            return derived
        of_parent = derived_kernels(Kernels(plain.host, trees.of_prerequisites()), undefined)
        return plain.with_options({**of_parent.wanted_options, **derived.wanted_options})

    if not (host.defconfig or host.request.standard) and may_be_standard(host.request, host.arch):
        with events.without_notes():
            outgrown = _outgrows_small(derive(plain_kernels(host)))
        if outgrown:
            host = replace(host, request=host.request.as_standard(host.arch))
    if host.request.standard and not host.defconfig:
        events.note(_STANDARD.format(host.arch.name))
    plain = plain_kernels(host)
    # Built-in code reads the command line and runs its tests in the boot.
    is_plain_boot = not (
        choice or host.modules or any(own.cmdline for own in (host.settings, *markers))
    )
    if may_use_modules and host.takes_shortcuts and is_plain_boot:
        with events.without_notes():
            modular = as_modules(derived := derive(plain))
        if modular:
            if derived.wanted_options:
                announce(derived, modular.base_config)
            events.note(_AS_MODULES.format(", ".join(modular.base.stand_ins)))
            return modular
    return first_that_works(plain, partial(derive, plain), partial(_require_working_base, first))


def _outgrows_small(kernels: Kernels) -> bool:
    """If kconfig fails, a build will say why."""
    if kernels.wanted_options or kernels.builder.request.asks_for_more:
        with suppress(BaseDoesNotWork, BuildFailed):
            patches = len(kernels.trees.patches)
            config = kernels.config_after(patches) if patches else kernels.base_config
            return any(config.get(name) == "y" for name in SUBSYSTEMS)
    return False


def _require_working_base(first: str, kernels: Kernels) -> None:
    """The base is built only if it is needed anyway, or to see whether the config is at fault."""
    launcher, arch = kernels.host.launcher, kernels.arch

    def boots_and_stops(kernel: Kernel, watch: bool = True) -> str:
        with events.stage("boot", f"try the derived config ({arch})"):
            snapshot = launcher.snapshot(kernel, kernels.host.settings)
            return idle_boot(launcher.cache, snapshot).stop if watch else ""

    if first != "base":
        with suppress(BootFailed):
            boots_and_stops(kernels.patched, watch=False)
            return
    try:
        stop = boots_and_stops(kernels.base)
    except BootFailed as error:
        why = boot_failure_text(error)
        raise BaseDoesNotWork(f"The base kernel does not boot on {arch}: {why}") from error
    with suppress(SeriesError, BootFailed):  # the series is blamed for these later
        if stop and boots_and_stops(kernels.patched):  # or else the series fixes it
            raise BaseDoesNotWork(f"Both kernels stop within seconds of booting on {arch}: {stop}")


def choose_kernel(series: Series, plan: Plan, side: str = "patched") -> BuiltKernel:
    """For a command that boots only one, which may be prebuilt."""
    if not plan.kernel:
        differs = series.patches or plan.module
        return prepare_kernels(series, plan, side).built(side if differs else "base")
    for_a_build = {
        "--base": plan.base,
        "--tree": plan.tree,
        "--config": plan.config,
        "--base-config": plan.base_config,
        "--defconfig": plan.defconfig,
        "--profile": plan.profile,
        "--module": plan.module,
        "--llvm": plan.llvm,
        "a series": not plan.tree and any(part.patches or part.config for part in series.stack),
    }
    if given := [name for name, value in for_a_build.items() if value]:
        raise InputError(
            f"--kernel boots a kernel that is built already, so it cannot go with "
            f"{' or '.join(given)}."
        )
    sandboxed = wants_sandbox(plan, [series])
    kernel = open_prebuilt(plan)
    assert kernel.prebuilt
    for note in kernel.prebuilt.notes:
        events.note(f"Linux {kernel.release}: {note}")
    if kernel.prebuilt.why_no_drgn:
        events.note(f"drgn cannot read this kernel: {kernel.prebuilt.why_no_drgn}.")
    host = prepare_host(kernel.arch, series, plan, sandboxed)
    settings = room_for_prebuilt(host.settings, kernel, plan.timeout is not None)
    return BuiltKernel(replace(host, settings=settings), "prebuilt", kernel)


def open_prebuilt(plan: Plan) -> Kernel:
    kernel = prebuilt_kernel(Cache.open(), plan.kernel)
    if others := [name for name in plan.arch if name != kernel.arch.name]:
        raise InputError(f"The prebuilt kernel is for {kernel.arch.name}, not {others[0]}.")
    return kernel
