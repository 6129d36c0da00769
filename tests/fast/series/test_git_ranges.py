"""Git ranges, and a user's own tree with its uncommitted files."""

import subprocess

import pytest

from kpatch_lab.core import events
from kpatch_lab.core.errors import InputError
from kpatch_lab.series import gitrange
from kpatch_lab.series.gitrange import is_range, read_checkout, read_range
from kpatch_lab.source.apply import apply_patches
from kpatch_lab.source.base import import_user_tree
from tests.support.inputs import write


def applied_tree(store, series):
    base = import_user_tree(store, series.tree, series.base).source
    return [base, *apply_patches(store, base, series.patches)][-1].tree


def subjects(series):
    return [patch.subject for patch in series.patches]


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_only_ranges_are_taken_for_ranges():
    ranges = ["a..b", "v6.12..", "..x", "HEAD^!", "@{u}..", "a/b...c/d", "HEAD~3..@", "a@{1}..b"]
    others = ["..", "../x", "a/../b", "/a..b", "./a..b", "a..b@example.org", "http://h/a..b", "x"]
    assert [name for name in ranges + others if is_range(name)] == ranges


def test_awkward_changes_survive_the_users_diff_settings(repo, store, monkeypatch):
    repo.commit("Add files\n\nWhy.\n", {"dos.txt": b"a\r\n\r\nb\r\n", "blob": bytes(range(256))})
    repo.git("mv", "kernel/speed.c", "kernel/späd x.c")
    (repo.path / "Kbuild").chmod(0o755)
    (repo.path / "link").symlink_to("Kbuild")
    repo.commit("Move", {"dos.txt": b"a\r\n\r\nc", ".gitattributes": "* diff=up\n"})
    repo.git("commit", "--allow-empty", "-m", "Nothing")
    for key in ("noprefix", "suppressBlankEmpty", "up.textconv", "external", "up.command"):
        repo.git("config", f"diff.{key}", "true")
    repo.git("config", "color.ui", "always")
    monkeypatch.setenv("GIT_DIFF_OPTS", "-u0")
    series = read_range("6.12..", repo.path / "kernel")
    assert subjects(series) == ["Add files", "Move"]
    assert (series.base, series.tree) == (repo.git("rev-parse", "v6.12"), repo.path)
    assert (series.patches[0].author_name, series.patches[0].message) == ("Zoë Tester", "Why.")
    assert applied_tree(store, series) == repo.git("rev-parse", "HEAD^{tree}")


def test_merges_and_forks(repo, store):
    repo.commit("Upstream", {"up": "1\n"})
    repo.git("checkout", "-qb", "topic", "v6.12")
    repo.commit("Topic", {"topic": "1\n"})
    assert read_range("main..topic", repo.path).base == repo.git("rev-parse", "v6.12")
    repo.git("merge", "-qm", "Merge", "main")
    for name, count in [("v6.12..", 2), ("main..", 1), ("HEAD^!", 1)]:
        series = read_range(name, repo.path)
        assert len(series.patches) == count
        assert applied_tree(store, series) == repo.git("rev-parse", "HEAD^{tree}")
    assert read_range("main..", repo.path).base == repo.git("rev-parse", "main")


def test_many_commits_or_a_base_aside_give_one_patch(repo, store, monkeypatch):
    repo.commit("One", {"a": "1\n"})
    repo.commit("Two", {"b": "1\n"})
    monkeypatch.setattr(gitrange, "MOST_COMMITS", 1)
    assert len(read_range("v6.12..", repo.path).patches) == 1
    repo.git("checkout", "-qb", "aside", "v6.12")
    repo.commit("Aside", {"c": "1\n"})
    series = read_checkout(repo.path, "main")
    assert (series.base, len(series.patches)) == (repo.git("rev-parse", "main"), 1)
    assert applied_tree(store, series) == repo.git("rev-parse", "HEAD^{tree}")


@pytest.mark.parametrize(
    ("name", "said"),
    [("nope..", "no commit 'nope'"), ("HEAD..", "no change"), ("HEAD^!", "has no base")],
)
def test_a_bad_range_is_named(repo, name, said):
    with pytest.raises(InputError, match=said):
        read_range(name, repo.path)


def test_a_range_outside_a_repository_asks_for_one():
    with pytest.raises(InputError, match="--tree"):
        read_range("a..b", None)


def test_a_checkout_is_read_whole_and_left_alone(repo, store):
    repo.commit("Ignore objects", {".gitignore": "*.o\n"})
    write(repo.path / "staged.c", "staged\n")
    repo.git("add", "staged.c")
    repo.git("update-index", "--assume-unchanged", "Kbuild")
    repo.git("update-index", "--skip-worktree", "Kconfig")
    repo.git("config", "core.splitIndex", "true")
    repo.git("update-index", "--split-index")
    for name in ("staged.c", "new/file.c", "x.o", "Kbuild", "Kconfig"):
        write(repo.path / name, "edited\r\n")
    (repo.path / "kernel/speed.c").unlink()
    before = contents(repo.path)
    series = read_checkout(repo.path, "6.12")
    assert contents(repo.path) == before
    assert subjects(series) == ["Ignore objects", "Uncommitted changes"]
    assert subjects(read_checkout(repo.path, None)) == ["Uncommitted changes"]
    repo.git("read-tree", "--empty")
    repo.git("add", "-A")
    assert applied_tree(store, series) == repo.git("write-tree")


def test_what_a_sparse_checkout_leaves_out_is_not_deleted(repo):
    repo.git("sparse-checkout", "set", "--sparse-index", "kernel")
    assert not (repo.path / "include").exists()
    assert read_checkout(repo.path, None).patches == ()


def test_conflicts_are_refused_and_a_stopped_rebase_is_announced(repo):
    repo.commit("Ours", {"Kbuild": "ours\n"})
    repo.git("checkout", "-qb", "topic", "v6.12")
    repo.commit("Theirs", {"Kbuild": "theirs\n"})
    with pytest.raises(subprocess.CalledProcessError):
        repo.git("rebase", "main")
    with pytest.raises(InputError, match="unresolved conflicts in Kbuild"):
        read_checkout(repo.path, "main")
    repo.git("add", "Kbuild")
    seen = []
    with events.subscribed(seen.append):
        read_checkout(repo.path, "main")
    assert "rebase is in progress" in seen[0].text
