"""The total that a build announces is the number of objects that it goes on to compile."""

import pytest

from kpatch_lab.build.progress import Estimate, ObjectCounter
from kpatch_lab.core import events
from kpatch_lab.report.progress import PlainProgress
from tests.support.toy_builds import append, kernels

PARTS = [f"parts/part{number}" for number in range(14)]
# As with asm-offsets.h: an option changes a generated header, and no record names the option.
GENERATED = """
generated.h: .config
\t@echo '/* $(CONFIG_TURBO) */' | cmp -s - $@ || echo '/* $(CONFIG_TURBO) */' > $@
$(obj-y): | generated.h
KCFLAGS += -I.
"""


def progress_of(repo, *config):
    heard = []
    with events.subscribed(heard.append):
        assert kernels(repo, *config, base="HEAD").base
    return [(own.done, own.expected) for own in heard if isinstance(own, events.Progress)]


@pytest.fixture
def built(repo):
    files = {f"{part}.c": '#include "generated.h"\n' for part in PARTS}
    repo.commit("Add parts", files)
    append(repo, "Kbuild", f"parts := {' '.join(PARTS)}\nobj-y += $(addsuffix .o,$(parts))\n")
    repo.edit("Makefile", "kernel/speed.o: include/config/FAST\n", GENERATED)
    repo.commit("Generate a header")
    assert progress_of(repo, "CONFIG_FAST=y") == [(done, 17) for done in range(1, 18)]
    return repo


def test_a_generated_header_outdates_its_users(built):
    progress = progress_of(built, "CONFIG_FAST=y", "CONFIG_TURBO=y")
    assert progress == [(done, len(PARTS)) for done in range(1, len(PARTS) + 1)]


def test_if_current_objects_keep_coming_all_are_expected(built):
    both = kernels(built, "CONFIG_FAST=y", base="HEAD")
    objects, config = [f"{part}.o" for part in PARTS], both.base_config
    with both.builder.workspace(both.trees.base) as workspace:
        estimate = Estimate(workspace, both.trees.base, config)
        assert estimate(["scripts/mod/empty.o"]) is None
        assert (estimate(objects[:2]), estimate(objects[:11])) == (2, 17)


def test_past_the_estimate_no_total_is_given():
    said = []

    class Every(PlainProgress):
        def advanced(self, event, how_far):
            said.append(how_far)

    with events.subscribed(Every(lambda _: None)), events.stage("build", "build it") as stage:
        counter = ObjectCounter(stage, lambda compiled: max(2, len(compiled)))
        for part in PARTS[:3]:
            counter.count(f"  CC      {part}.o")
    assert said == ["1 of 2 objects", "2 of 2 objects", "3 objects so far"]
