"""The objects that are kept for a series between its builds."""

import os
import subprocess
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from kpatch_lab.build.workspace import Workspace
from kpatch_lab.core import events, leases
from kpatch_lab.core.cache import Cache
from kpatch_lab.core.errors import SeriesError
from kpatch_lab.core.pruning import prune, survey, total
from kpatch_lab.prepare.kernels import Kernels
from kpatch_lab.source.base import import_user_tree
from tests.support.toy_builds import change_answer, compiled, kernels, says, with_script

pytestmark = pytest.mark.builds

# A newer object of other code, which make takes for current.
POISON = "sed s/slow/poisoned/ ../kernel/speed.c | gcc -c -x c - -o kernel/speed.o\n"


def confined(repo, *config, **more):
    return kernels(repo, *config, sandboxed=True, **more)


def amend(repo, name, old, new):
    repo.edit(name, old, new)
    repo.git("commit", "-qa", "--amend", "--no-edit")


def other_series(repo):
    repo.git("reset", "-q", "--hard", "v6.12")
    repo.edit("kernel/answer.c", "ANSWER", "ANSWER + 5")
    repo.commit("Add five")


def test_an_edit_compiles_only_what_it_changes_and_takes_the_shortcut(repo, monkeypatch):
    change_answer(repo)
    assert compiled(confined(repo).patched) == {"kernel/answer.o"}
    mine = repo.git("rev-parse", "HEAD")
    other_series(repo)
    assert says(confined(repo).patched) == "47 slow"

    taken, real = [], Workspace.narrowed_to
    monkeypatch.setattr(Workspace, "narrowed_to", lambda *args: taken.append(1) or real(*args))
    repo.git("reset", "-q", "--hard", mine)
    amend(repo, "kernel/speed.c", "slow", "steady")
    edited = confined(repo).patched
    assert (says(edited), compiled(edited), taken) == ("43 steady", {"kernel/speed.o"}, [1])

    # The header is the base's again, so nothing rewrites it.
    amend(
        repo,
        "include/answer.h",
        "#define ANSWER 43\n",
        repo.git("show", "v6.12:include/answer.h") + "\n",
    )
    undone = confined(repo).patched
    assert (says(undone), compiled(undone)) == ("42 steady", {"kernel/answer.o"})
    assert says(confined(repo).base) == "42 slow"


def test_a_new_object_or_option_keeps_them_and_a_lost_source_is_missed(repo):
    change_answer(repo)
    assert confined(repo).patched
    (repo.path / "kernel/new.c").write_text("int new;\n")
    repo.git("add", "-A")
    repo.edit("Kconfig", "config FAST\n", 'config NEW\n\tbool "New"\n\nconfig FAST\n')
    amend(repo, "Kbuild", "kernel/main.o", "kernel/main.o kernel/new.o")
    assert compiled(confined(repo).patched) == {"kernel/new.o"}

    repo.git("rm", "-q", "kernel/new.c")
    repo.git("commit", "-q", "--amend", "--no-edit")
    with pytest.raises(SeriesError, match=r"kernel/new\.o"):
        _ = confined(repo).patched


def test_what_a_series_compiled_once_comes_from_its_own_ccache(repo, shim):
    shim(
        "gcc",
        'case "$*" in *" -E "*) ;; *answer.c*) echo $$ $(date +%N) >&2; esac; exec "$real" "$@"',
    )
    repo.commit("Raise the answer", {"include/answer.h": "#define ANSWER 43\n"})
    first = confined(repo).patched.build_log.read_text()
    amend(repo, "include/answer.h", "43", "44")
    assert says(confined(repo).patched) == "44 slow"
    repo.edit("kernel/speed.c", "slow", "steady")
    amend(repo, "include/answer.h", "44", "43")
    again = confined(repo).patched
    (stamp,) = (line for line in first.splitlines() if line[:1].isdigit())
    assert (says(again), stamp in again.build_log.read_text()) == ("43 steady", True)


def test_a_revision_does_not_inherit_what_a_script_of_the_last_one_wrote(repo):
    with_script(repo, POISON)
    assert says(confined(repo).patched) == "42 poisoned"
    repo.git("reset", "-q", "--hard", "v6.12")
    repo.commit("Run a script", {"include/answer.h": "#define ANSWER 43\n"})
    assert says(confined(repo).patched) == "43 slow"


def test_a_base_of_the_users_own_commits_spoils_no_other(repo):
    assert says(confined(repo).base) == "42 slow"
    with_script(repo, POISON)
    change_answer(repo)
    both = confined(repo, base="HEAD~")
    assert (says(both.base), says(both.patched)) == ("42 poisoned", "43 poisoned")
    assert compiled(both.patched) <= {"kernel/answer.o"}

    other_series(repo)
    assert says(confined(repo).patched) == "47 slow"
    change_answer(repo)
    assert says(confined(repo, base="HEAD~").patched) == "48 slow"


def test_nor_does_a_step_of_a_bisection(repo):
    good = confined(repo)
    assert says(good.base) == "42 slow"
    with_script(repo, POISON)
    found = import_user_tree(good.trees.store, repo.path, "HEAD")
    step = Kernels(
        good.host, replace(good.trees, found=found, parent=found.source, base=found.source)
    )
    assert says(step.base) == "42 poisoned"

    other_series(repo)
    assert says(confined(repo).patched) == "47 slow"


def test_catching_up_with_the_config_serves_the_next_series_too(repo):
    assert says(confined(repo).base) == "42 slow"
    assert says(confined(repo, "CONFIG_FAST=y").base) == "42 fast"
    change_answer(repo)
    assert says(confined(repo).patched) == "43 slow"

    other_series(repo)
    seen = []
    with events.subscribed(seen.append):
        other = confined(repo).patched
    built = [event.stage.outcome for event in seen if isinstance(event, events.Finished)]
    assert (says(other), [text for text in built if "object" in text]) == ("47 slow", ["1 object"])


def test_after_a_kill_no_object_passes_for_current(repo):
    """The killed run leaves the series' header, with a time before the shared objects'."""
    change_answer(repo)
    both = confined(repo)
    assert both.patched
    with both.builder.workspace(both.trees.base) as workspace:
        (workspace.objects / "kernel/answer.o").touch()
    if (child := os.fork()) == 0:
        with both.builder.workspace(both.trees.patched):
            os._exit(0)
    os.waitpid(child, 0)
    assert says(kernels(repo).patched) == "43 slow"


def test_pruning_counts_them_apart_and_takes_them_first(repo):
    change_answer(repo)
    assert confined(repo).patched
    leases.give_up()
    cache = Cache.open()
    items = survey(cache)
    (own,) = (item for item in items if item.kind == "series-objects")
    sharing = [item for item in items if item.kind in ("workspaces", own.kind, "kernels")]
    paths = [item.path for item in sharing if item is not own]
    on_disk = int(subprocess.check_output(["du", "-scB1", *paths]).split()[-2])
    assert total(sharing) == pytest.approx(on_disk, abs=16)  # a file's shares are rounded

    os.utime(own.path, (0, 0))
    assert prune(cache, total(items) - own.size // 2).removed == [replace(own, last_used=0)]
    amend(repo, "kernel/speed.c", "slow", "steady")
    assert says(confined(repo).patched) == "43 steady"


@pytest.mark.parametrize(
    "script",
    [
        POISON,
        "cp -p kernel/speed.o old; sed s/slow/sick/ old | dd of=kernel/speed.o conv=notrunc\n"
        "touch -r old kernel/speed.o\n",
        "rm -rf kernel/main.o usr; mkdir -p kernel/main.o/deep; touch usr\n",
    ],
)
def test_a_new_copy_takes_over_only_what_the_oldest_left_alone(repo, monkeypatch, script):
    monkeypatch.setattr("kpatch_lab.build.workspace._MOST_PRIVATE", 1)
    with_script(repo, script)
    with suppress(SeriesError):
        assert confined(repo).patched
    (untouched,) = Path("cache/workspaces").glob("*/series/*/objects/kernel/.answer.o.cmd")
    identity = untouched.stat().st_ino, untouched.stat().st_ctime_ns
    repo.git("reset", "-q", "--hard", "v6.12")
    repo.commit("Remark", {"README": "A toy.\n"})

    assert says(confined(repo).patched) == "42 slow"
    (kept,) = Path("cache/workspaces").glob("*/series/*/objects/kernel/.answer.o.cmd")
    assert kept != untouched
    assert (kept.stat().st_ino, kept.stat().st_ctime_ns) == identity
