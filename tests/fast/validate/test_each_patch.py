"""The toy kernel, built patch by patch."""

import shutil
from dataclasses import replace

import pytest

from kpatch_lab.build.objects.compiled_lines import compiled_lines
from kpatch_lab.core import events
from kpatch_lab.core.policy import Policy
from kpatch_lab.observe.facts import of_type, record
from kpatch_lab.prepare.kernels import Kernels
from kpatch_lab.report import not_run
from kpatch_lab.validate.each_patch import build_each_patch
from kpatch_lab.verdict.result import Review
from tests.support.results import check, result
from tests.support.toy_builds import append, compiled, kernels, says, with_script

pytestmark = pytest.mark.builds

UNUSED = "\nstatic void {0}(void)\n{{\n\tint {1};\n}}\nvoid (*use_{0})(void) = {0};\n"


def charged(repo, base="v6.12", sparse="off", **options):
    each = build_each_patch(kernels(repo, base=base, **options), Policy(sparse=sparse), False)
    return [(finding.kind, finding.patch, finding.file) for finding in each.findings], each


@pytest.mark.parametrize("sandboxed", [False, True])
def test_a_patch_that_the_next_one_fixes_is_blamed(repo, sandboxed, shim):
    repo.edit("kernel/answer.c", "ANSWER", "NEW_ANSWER")
    repo.commit("Use it")
    append(repo, "kernel/speed.c", "/* Innocent. */\n")
    repo.commit("Define it", {"include/answer.h": "#define NEW_ANSWER 43\n"})

    found, each = charged(repo, sandboxed=sandboxed)
    assert (found, each.broken) == ([("build", 1, "kernel/answer.c")], [1, 2])
    assert "patch 3 fixes it" in each.findings[0].message
    assert each.findings[0].mended_by == 3

    shim("make", "exit 1")
    assert charged(repo, sandboxed=sandboxed)[0] == found
    assert says(kernels(repo, sandboxed=sandboxed).patched) == "43 slow"


def test_each_patch_compiles_only_what_it_affects(repo):
    append(repo, "kernel/speed.c", "/* One. */\n")
    repo.commit("Raise the answer", {"include/answer.h": "#define ANSWER 43\n"})
    both = kernels(repo)
    build_each_patch(both, Policy(), True)
    assert compiled(both.after(1, "").kernel) == {"kernel/speed.o"}
    assert compiled(both.patched) == {"kernel/answer.o"}


@pytest.fixture
def warning_base(repo):
    append(repo, "kernel/speed.c", UNUSED.format("one", "idle") + UNUSED.format("two", "lazy"))
    repo.git("tag", "base")
    return repo


def test_an_old_warning_is_not_charged_wherever_it_moves(warning_base):
    repo = warning_base
    repo.commit("Shift", {"kernel/speed.c": "\n\n" + (repo.path / "kernel/speed.c").read_text()})
    repo.edit("kernel/speed.c", "int idle;", "long idle;")
    repo.commit("Edit its line")
    repo.edit("kernel/speed.c", UNUSED.format("two", "lazy"), "")
    append(repo, "kernel/main.c", UNUSED.format("two", "lazy"), "Move it to another file")
    repo.git("mv", "kernel/speed.c", "kernel/pace.c")
    repo.edit("Kbuild", "speed.o", "pace.o")
    repo.commit("Rename its file")
    assert charged(repo, "base")[0] == []


@pytest.mark.parametrize("new", [("one", "other"), ("three", "idle")])
def test_a_warning_that_replaces_another_is_new(warning_base, new):
    repo = warning_base
    append(repo, "kernel/speed.c", "/* Innocent. */\n")
    repo.edit("kernel/speed.c", UNUSED.format("one", "idle"), "")
    append(repo, "kernel/speed.c", UNUSED.format(*new))
    append(repo, "kernel/speed.c", "/* Innocent too. */\n")
    assert charged(repo, "base")[0] == [("warning", 2, "kernel/speed.c")]


def test_objects_that_are_built_already_hide_no_warning(repo):
    append(repo, "kernel/speed.c", UNUSED.format("one", "idle"))
    assert says(kernels(repo).patched) == "42 slow"
    assert charged(repo)[0] == [("warning", 1, "kernel/speed.c")]


def test_a_header_is_charged_for_what_it_does_to_its_users(repo):
    repo.commit("Overflow", {"include/answer.h": "#define ANSWER 4200000000000\n"})
    assert charged(repo)[0] == [("warning", 1, "kernel/answer.c")]


def test_a_new_user_of_a_header_is_not_charged_with_its_old_warning(repo):
    append(repo, "include/answer.h", "static inline void old(void)\n{\n\tint idle;\n}\n")
    append(repo, "kernel/speed.c", "#include <answer.h>\n")
    assert charged(repo, "HEAD~")[0] == []


def test_enabling_an_old_file_is_not_charged_with_its_warnings(repo):
    append(repo, "drivers/extra-dev.c", UNUSED.format("one", "idle"))
    repo.edit("Kbuild", "$(CONFIG_EXTRA)", "y")
    append(repo, "drivers/extra-dev.c", UNUSED.format("two", "lazy"))
    (finding,) = charged(repo, "HEAD~")[1].findings
    assert "'lazy'" in finding.message


def test_sparse_is_matched_in_the_same_way(repo):
    append(repo, "kernel/speed.c", "static void *old = 0;\nvoid **p = &old;\n")
    append(
        repo,
        "kernel/speed.c",
        "static char *new = 0;\nstatic char **q __attribute__((used)) = &new;\n",
    )
    found, each = charged(repo, "HEAD~", sparse="warn")
    assert found == [("sparse", 1, "kernel/speed.c")]
    assert "plain integer as NULL" in each.findings[0].message


@pytest.mark.parametrize("installed", [True, False])
def test_the_result_tells_which_tools_ran(repo, monkeypatch, installed):
    if not installed:
        which = shutil.which
        monkeypatch.setattr(
            shutil, "which", lambda name, **more: None if name == "sparse" else which(name, **more)
        )
    append(repo, "kernel/speed.c", "/* Innocent. */\n")

    def stage(level):
        yield from ()
        return charged(repo, sparse=level)[1]

    for level in ("warn", "fail"):  # the second is read from the cache
        facts, each = record(stage(level))
        gate = result(check(), reviews=of_type(facts, Review))
        missed = {step.kind: step.reason for step in not_run.steps(gate)}

        assert missed.keys().isdisjoint({"build", "warning"})
        assert missed.get("sparse") == (None if installed else "It is not installed.")
        doubts = ["inconclusive"] if level == "fail" and not installed else []
        assert [finding.severity for finding in each.findings] == doubts


def test_lines_count_as_compiled_only_where_the_preprocessor_keeps_them(repo):
    start = len((repo.path / "kernel/speed.c").read_text().splitlines())
    rows = {
        "int always;": True,
        "/* A comment. */": None,
        "#ifdef CONFIG_EXTRA": None,
        "int extra;": False,
        "#elif __SIZEOF_INT__ == 4": None,
        "#define FOUR 4": True,
        "#else": None,
        "int other;": False,
        "#endif": None,
    }
    append(repo, "kernel/speed.c", "".join(f"{row}\n" for row in rows))
    both = kernels(repo)
    lines = {"kernel/speed.c": range(start + 1, start + len(rows) + 1), "drivers/extra-dev.c": [1]}
    marks = compiled_lines(both.builder, both.trees.patched, both.patched, lines)
    assert [marks["kernel/speed.c"].get(at) for at in lines["kernel/speed.c"]] == [*rows.values()]
    assert marks["drivers/extra-dev.c"] == {1: False}


def titles_of_builds(work):
    seen = []
    with events.subscribed(lambda event: isinstance(event, events.Finished) and seen.append(event)):
        result = work()
    return result, {own.stage.title: own.stage.outcome for own in seen if own.stage.name == "build"}


def as_gate(repo):
    """Unlike a run's, its series has no identity."""
    both = kernels(repo, sandboxed=True)
    return Kernels(both.host, replace(both.trees, identity=""))


def test_a_new_patch_does_not_build_the_earlier_ones_again(repo):
    append(repo, "kernel/speed.c", UNUSED.format("one", "idle"))
    append(repo, "kernel/answer.c", "/* Two. */\n")
    first = build_each_patch(as_gate(repo), Policy(sparse="off"), False)
    append(repo, "kernel/main.c", "/* Three. */\n")
    both = as_gate(repo)
    second, built = titles_of_builds(lambda: build_each_patch(both, Policy(sparse="off"), False))

    assert [finding.patch for finding in second.findings] == [1]
    assert second.findings == first.findings
    assert built["build patches 1 to 2 at once"] == "0 objects"
    assert [title for title in built if "/3" in title] == ["build patch 3/3 (x86_64)"]
    assert compiled(both.patched) == {"kernel/main.o"}


def test_a_later_patch_has_no_say_in_what_is_kept_of_an_earlier_one(repo):
    append(repo, "kernel/speed.c", "/* One. */\n")
    with_script(repo, "sed s/slow/poisoned/ ../kernel/speed.c | gcc -c -x c - -o kernel/speed.o\n")
    build_each_patch(as_gate(repo), Policy(sparse="off"), False)
    repo.git("reset", "-q", "--hard", "HEAD^")
    append(repo, "kernel/answer.c", "/* Two. */\n")
    both = as_gate(repo)
    _, built = titles_of_builds(lambda: build_each_patch(both, Policy(sparse="off"), False))

    assert "build patch 1/2 (x86_64)" not in built
    assert says(both.patched) == "42 slow"


def test_a_run_takes_the_kernel_of_a_gate_and_never_the_other_way(repo, shim):
    append(repo, "kernel/speed.c", "/* One. */\n")
    of_a_run = kernels(repo, sandboxed=True).patched
    of_a_gate = as_gate(repo).patched
    shim("make", "exit 1")

    assert of_a_run != of_a_gate == kernels(repo, sandboxed=True).patched
