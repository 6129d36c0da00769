"""The two kernels that test a fix: with and without it, above the series that has the bug."""

from dataclasses import replace

from kpatch_lab.core.cache import Cache
from kpatch_lab.series.model import Series
from kpatch_lab.source.changes import changed_lines
from kpatch_lab.workflows.derive import derived_kernels
from kpatch_lab.workflows.derived_fallback import announce
from kpatch_lab.workflows.kernels import Kernels
from kpatch_lab.workflows.options import Options
from kpatch_lab.workflows.rig import Rig, prepare_rig
from kpatch_lab.workflows.trees import Trees, prepare_trees
from kpatch_lab.workflows.trust import wants_sandbox


def kernels_of_a_fix(beneath: Series, fix: Series, options: Options) -> tuple[Rig, Kernels]:
    if beneath.tree and not beneath.folder and not options.base:  # a range of commits
        options = replace(options, tree=beneath.tree, base=beneath.base)
    parts = {part.patches: part for part in (*beneath.stack, *fix.requires) if part.patches}
    whole = replace(fix, requires=tuple(parts.values()), arch=fix.arch or beneath.arch)
    cache, arch = Cache.open(), options.one_architecture(whole)
    rig = prepare_rig(cache, arch, whole, options, wants_sandbox(options, [whole]))
    trees = prepare_trees(cache, whole, options)
    plain = Kernels(rig, trees)
    if not options.derives(whole):
        return rig, plain
    wishes = _wishes(rig, trees)
    if beneath.patches:
        start = trees.found.source
        as_one = replace(
            trees,
            beneath=start,
            base=start,
            patches=beneath.patches[:1],
            after_each=(trees.beneath,),
        )
        wishes = _wishes(rig, as_one) | wishes
    kernels = plain.with_options(wishes)
    if wishes:
        announce(kernels)
    return rig, kernels


def _wishes(rig: Rig, trees: Trees) -> dict[str, str]:
    changed = changed_lines(trees.store, trees.beneath, trees.after_each)
    return dict(derived_kernels(Kernels(rig, trees), changed).wishes)
