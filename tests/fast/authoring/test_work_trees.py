"""`edit`, and what a run takes from the work tree."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from kpatch_lab.authoring import edit as editing
from kpatch_lab.core.errors import InputError
from kpatch_lab.prepare.work_tree import with_work_tree
from kpatch_lab.series.reader import read_series
from kpatch_lab.source.checkout import WorkTreeCheckout
from kpatch_lab.source.worktree import WorkTree
from tests.support.inputs import DIFF, FORMATS, write
from tests.support.prototyping import contents, edit, lab, publish, series_of, tree_id, trees_of

pytestmark = pytest.mark.builds


@pytest.fixture
def series(store, repo):
    publish(store, repo)
    series_of(repo)


def edit_first_patch():
    path = next(Path("s").glob("0001-*"))
    path.write_text(path.read_text().replace("+int x1;", "+int by_hand;"))


def test_a_run_takes_commits_and_edits_and_outlasts_the_cache(series, store):
    before = trees_of()
    work = edit()
    assert tree_id(work) == before.patched.tree
    assert work.git("log", "--format=%an: %s", "@{u}..").splitlines() == [
        "Zoë Tester: Add s2",
        "Zoë Tester: Add s1",
    ]
    work.commit("Third\n\nWhy.\n---\nA note", {"s3.c": "3\n"})
    write(work.path / "s1.c", "edited\n")
    write(work.path / "untracked.c", "new\n")
    shutil.rmtree(store.cache.root)
    files = contents("s")
    trees = trees_of()
    assert edit().path == work.path
    assert contents("s") == files
    assert (trees.found, trees.base, trees.line) == (before.found, before.base, "6.12")
    assert [(patch.subject, patch.message) for patch in trees.patches[2:]] == [
        ("Third", "Why."),
        ("Uncommitted changes", ""),
    ]
    work.git("fsck", "--full")
    work.git("add", "-A")
    assert trees.patched.tree == work.git("write-tree")


def test_new_files_are_seen_in_debians_source(store, repo):
    ignore = "*.o\n\n#\n# Debian packaging: ignore everything\n#\n/*\n!/debian/\n"
    write(repo.path / ".gitignore", ignore)
    repo.git("add", "-f", ".gitignore")
    repo.commit("Package")
    publish(store, repo)
    lab("new", "s")
    work = edit()
    write(work.path / "kernel/new.c", "new\n")
    write(work.path / "kernel/new.o", "object\n")
    trees = trees_of()
    assert trees.base.tree == tree_id(repo)
    assert store.changed_files(trees.base, trees.patched) == ["kernel/new.c"]


def test_required_series_stay_beneath_with_their_own_work_trees(series, store, repo):
    series_of(repo, name="core", count=1)
    write("core/fixtures.py", "")
    write("s/series.toml", 'requires = ["core"]\n')
    work = edit()
    assert (work.path / "core1.c").exists()
    write(edit(name="core").path / "core1.c", "edited\n")
    trees = trees_of()
    assert store.read(trees.base, "core1.c") == b"edited\n"
    assert store.changed_files(trees.base, trees.patched) == ["s1.c", "s2.c"]
    assert with_work_tree(read_series(["s"])).fixtures == (Path("core/fixtures.py").absolute(),)


def test_the_stale_side_is_never_tested(series, store):
    work = edit()
    edit_first_patch()
    assert store.read(trees_of().patched, "s1.c") == b"int by_hand;\n"
    assert "--reload" in lab("export", "s", status=2).stderr
    write(work.path / "s2.c", "edited\n")
    with pytest.raises(InputError, match="both changed"):
        trees_of()
    assert "uncommitted" in lab("edit", "s", "--reload", status=2).stderr
    work.commit("Mine")
    mine = work.git("rev-parse", "HEAD")
    edit("--reload")
    assert (work.path / "s1.c").read_text() == "int by_hand;\n"
    assert work.git("tag", "--points-at", mine).startswith("unexported/")
    assert trees_of().patched.tree == tree_id(work)


def test_another_base_is_refused_until_the_tree_is_reloaded(series, store, repo):
    work = edit()
    repo.edit("Makefile", "PATCHLEVEL = 12", "PATCHLEVEL = 13")
    repo.commit("Next")
    assert "--reload" in lab("edit", "s", "--base", "6.13", status=2).stderr
    write("s/series.toml", 'base = "main"\n')
    with pytest.raises(InputError, match=r"base in series\.toml has changed"):
        trees_of()
    edit("--reload", "--tree", repo.path)
    assert tree_id(work, "base") == tree_id(repo)
    assert trees_of().found.user_commit == repo.git("rev-parse", "HEAD")


def test_unfinished_git_work_is_refused(series):
    work = edit()
    work.commit("Change", {"s2.c": "other\n"})
    with pytest.raises(subprocess.CalledProcessError):
        work.git("rebase", "--onto", "HEAD~2", "HEAD~1")
    with pytest.raises(InputError, match="rebase is in progress"):
        trees_of()
    work.git("rebase", "--abort")
    write(work.path / "s1.c", "<<<<<<< HEAD\na\n=======\nb\n>>>>>>> other\n")
    with pytest.raises(InputError, match=r"conflict markers in s1\.c"):
        trees_of()
    work.git("reset", "-q", "--hard", "base")
    work.git("commit", "-q", "--amend", "-m", "Another base")
    with pytest.raises(InputError, match="leads from the base"):
        trees_of()


def test_an_interrupted_edit_leaves_no_tree(series, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(WorkTreeCheckout, "switch", interrupt)
        lab("edit", "s", status=130)
    assert not list(Path("s").glob("*linux*"))
    write("s/.linux.partial/left-by-a-kill", "")
    assert edit().git("status", "--porcelain") == ""


def test_what_is_not_the_labs_is_left_alone(series, tmp_path, monkeypatch):
    mine = write("s/linux/mine", "text")
    assert "not made by `edit`" in lab("edit", "s", status=2).stderr
    assert mine.read_text() == "text"
    assert "new NAME --from" in lab("edit", write("x.diff", DIFF), status=2).stderr
    shutil.copytree("s", "both")
    for path in Path("s").glob("*.patch"):
        write(f"both/v2-{path.name}", path.read_text().replace("[PATCH", "[PATCH v2"))
    assert "of one revision" in lab("edit", "both", status=2).stderr
    shutil.copytree("s", "_data/patches/s")
    monkeypatch.setattr(editing, "SHIPPED_SERIES", tmp_path / "_data/patches")
    assert "installed package" in lab("edit", "_data/patches/s", status=2).stderr


def test_a_record_of_format_1_loads_whole():
    sample = (FORMATS / "worktree-1.json").read_text()
    record = write("s/linux/.git/kpatch-lab.json", sample)
    assert WorkTree.of(Path("s")).state.model_dump(mode="json") == json.loads(sample)
    for text, said in [('{"format": 2}', "has format 2"), (sample[:40], "damaged")]:
        record.write_text(text)
        with pytest.raises(InputError, match=said):
            WorkTree.of(Path("s"))
