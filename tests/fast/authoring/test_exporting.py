"""`export`, as this revision and as the next."""

import email.charset
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kpatch_lab.authoring import export
from kpatch_lab.core.data import SHIPPED_SERIES
from kpatch_lab.series.reader import read_series
from kpatch_lab.series.survey import shipped_names
from tests.support.inputs import write
from tests.support.prototyping import edit, lab, patches_in, publish, series_of, tree_id, trees_of

pytestmark = pytest.mark.builds

SPOILING = """
[format]
    subjectPrefix = WRONG
    signOff = true
    coverLetter = true
    pretty = oneline
[diff]
    noprefix = true
    context = 0
    external = false
[color]
    ui = always
[core]
    autocrlf = true
    abbrev = 4
[commit]
    gpgSign = true
[log]
    showSignature = true
"""


@pytest.fixture(autouse=True)
def release(store, repo):
    publish(store, repo)


def apply_with_git(repo, directory="s"):
    repo.git(
        "am", "-q", "--keep-cr", "--empty=drop", *sorted(Path(directory).absolute().glob("0*"))
    )


def log(repo, count):
    return repo.git("log", f"-{count}", "--format=%an <%ae> %aD%n%B%T")


def test_git_am_gives_the_same_commits_whatever_the_users_settings(repo, monkeypatch):
    monkeypatch.setitem(email.charset.CHARSETS, "utf-8", (None, None, None))  # as b4 sets it
    write("home/.gitconfig", SPOILING)
    lab("new", "s")
    work = edit()
    long = "Zähle =?x?= " + "a very long subject " * 6 + "\n\nFrom now on, ü.\n"
    work.commit(long, {"dos.txt": b"a\r\n\xff\r\n", "blob": bytes(range(256)), "d": "- \n"})
    work.git("mv", "kernel/speed.c", "kernel/späd x.c")
    (work.path / "Kbuild").chmod(0o755)
    work.commit("../x: " + "plain and long " * 8, {"d": "no end"})
    work.git("commit", "-q", "--amend", "--no-edit", '--author=Author, "A." <author@example.org>')
    write(work.path / "later.c", "not yet\n")
    assert "uncommitted" in lab("export", "s").stderr
    assert (work.path / "later.c").exists()
    apply_with_git(repo)
    assert log(repo, 2) == log(work, 2)
    assert all(b"\nSubject: [PATCH " in content for content in patches_in().values())


def test_only_what_changed_is_written(repo):
    series_of(repo, "--rfc", "-v3", "--cover-letter", count=3)
    for path in Path("s").glob("v3-*"):
        noted = path.read_bytes().replace(b"\n---\n", b"\n---\nv3: a note\n\n")
        path.rename(path.with_name(path.name[3:])).write_bytes(noted)
    before = patches_in()
    work = edit()
    lab("export", "s")
    assert patches_in() == before

    work.git("rebase", "-q", "--force-rebase")
    write(work.path / "s3.c", "amended\n")
    work.git("commit", "-qa", "--amend", "--no-edit")
    lab("export", "s")
    after = patches_in()
    assert [name for name in after if after[name] != before[name]] == ["0003-Add-s3.patch"]
    assert b"[RFC PATCH v3 3/3] Add s3\n\nWhy.\n---\nv3: a note\n" in after["0003-Add-s3.patch"]

    work.git("rebase", "-q", "--onto", "HEAD~2", "HEAD~1")
    lab("export", "s")
    last = patches_in()
    text, summary = last.pop("0000-cover-letter.patch").split(b" (2):\n")
    assert after["0000-cover-letter.patch"].replace(b"0/3]", b"0/2]").startswith(text + b" (3):\n")
    assert summary.startswith(b"  Add s1\n  Add s3\n\n s1.c | 1 +\n s3.c | 1 +\n 2 files changed")
    assert last == {
        "0001-Add-s1.patch": after["0001-Add-s1.patch"].replace(b"1/3]", b"1/2]"),
        "0002-Add-s3.patch": after["0003-Add-s3.patch"].replace(b"3/3]", b"2/2]"),
    }
    assert "Add s2" in work.git("log", "--format=%s", "saved/1")
    assert trees_of().patched.tree == tree_id(work)


def test_a_single_patch_gains_a_counter_and_keeps_its_base(repo):
    series_of(repo, "--base=v6.12", count=1)
    edit().commit("More", {"more.c": "1\n"})
    lab("export", "s")
    first, second = patches_in().values()
    assert b"[PATCH 1/2]" in first
    assert b"[PATCH 2/2]" in second
    assert read_series(["s"]).trailers.base_commit == repo.git("rev-parse", "v6.12")


def test_a_reroll_has_a_cover_letter_and_keeps_the_last_revision(repo):
    write("home/.gitconfig", SPOILING)
    series_of(repo, "--cover-letter")
    cover = Path("s/0000-cover-letter.patch")
    cover.write_text(cover.read_text().replace("*** BLURB HERE ***", "My words."))
    first = patches_in()
    work = edit()
    write(work.path / "s2.c", "int second;\n")
    work.git("commit", "-qa", "--amend", "--no-edit")
    lab("export", "s", "--reroll", "--out", "draft")
    assert patches_in() == first
    assert "other patch files" in lab("export", "s", "--out", "draft", status=2).stderr
    lab("export", "s", "--reroll")
    assert patches_in("s/v1") == first
    assert (read_series(["s"]).revision, read_series(["s/v1"]).base) == (2, "6.12")
    text = cover.read_text()
    for part in ("[PATCH v2 0/2]", "My words.", "Range-diff against v1:", "    ++int second;"):
        assert text.count(part) == 1
    assert text.count("Tester (2):") == 1
    assert "base-commit" not in text

    cover.write_text(text.replace("My words.", "Better words."))
    work.commit("Late", {"late.c": "1\n"})
    lab("export", "s")
    for part in ("[PATCH v2 0/3]", "Better words.", "Tester (3):", "    ++int second;"):
        assert part in cover.read_text()
    apply_with_git(repo)
    assert tree_id(repo) == tree_id(work)


def test_a_reroll_names_a_base_of_the_users_and_what_is_required(repo, store):
    series_of(repo, name="core", count=1)
    series_of(repo, count=1)
    write("s/series.toml", 'requires = ["core"]\n')
    work = edit("--tree", repo.path)
    work.commit("More", {"more.c": "1\n"})
    lab("export", "s")
    lab("export", "s", "--reroll", "--since", "saved/1")
    trailers = read_series(["s"]).trailers
    assert trailers.base_commit == repo.git("rev-parse", "v6.12")
    (required,) = patches_in("core").values()
    patch_id = store.git("patch-id", "--stable", stdin=required).split()[0]
    assert trailers.prerequisite_patch_ids == (patch_id,)
    assert "> 2:" in Path("s/0000-cover-letter.patch").read_text()
    assert [part.title for part in read_series(["s/v1"]).requires] == ["core"]


def test_patch_files_that_were_changed_by_hand_are_never_lost(repo):
    series_of(repo)
    work = edit()
    path = Path("s/0001-Add-s1.patch")
    path.write_text(path.read_text().replace("Why.", "By hand."))
    by_hand = patches_in()
    work.commit("More", {"more.c": "1\n"})
    assert "both changed" in lab("export", "s", status=2).stderr
    assert patches_in() == by_hand
    lab("export", "s", "--force")
    assert patches_in("s/replaced") == by_hand
    assert "Why." in path.read_text()


def test_a_full_disk_is_no_bad_input(monkeypatch):
    lab("new", "s")
    edit().commit("More", {"more.c": "1\n"})
    monkeypatch.setattr(export, "write_atomically", lambda *_: Path("/dev/full").write_text("x"))
    assert "No space left on device" in lab("export", "s", status=3).stderr


def test_what_cannot_be_exported_changes_nothing():
    lab("new", "s")
    assert "has no work tree" in lab("export", "s", status=2).stderr
    work = edit()
    assert "no commit" in lab("export", "s", status=2).stderr
    work.commit("Quote\n\n--- a/x\n+++ b/x\n@@ -1 +1 @@\n-a\n+b\n", {"a": "1\n"})
    assert "no previous revision" in lab("export", "s", "--reroll", status=2).stderr
    assert "Indent that text" in lab("export", "s", status=2).stderr
    assert not patches_in()


def taken_by_b4(directory):
    """The cover letter and the patches, with the headers that `git send-email` gives them."""
    thread = b""
    for number, mail in enumerate(patches_in(directory).values()):
        headers = b"Message-ID: <%d@example.org>\n" % number
        headers += b"In-Reply-To: <0@example.org>\n" * bool(number)
        headers += b"Date: Mon, 1 Feb 2027 10:00:%02d +0000\n" % number
        thread += re.sub(rb"(?m)^Date: .*\n", headers, mail, count=1)
    Path("thread.mbox").write_bytes(thread)
    command = Path(sys.executable).with_name("b4"), "--offline-mode", "am", "-m", "thread.mbox"
    subprocess.run([*command, "-o", ".", "-n", "b4", "0@example.org"], check=True)
    return Path("b4.cover").read_text(), Path("b4.mbx").absolute()


def test_a_cover_letter_is_added_and_kept_current(repo):
    series_of(repo, count=1)
    edit()
    lab("export", "s", "--cover-letter")
    cover = Path("s/0000-cover-letter.patch")
    assert "[PATCH 0/1]" in cover.read_text()
    cover.write_text(cover.read_text().replace("\n\n", "\n\nMy own words.\n\n", 1))

    # Whoever gets the directory starts with a work tree that knows nothing of the letter.
    shutil.rmtree("s/linux")
    work = edit()
    work.commit("Add more", {"more.c": "int more;\n"})
    lab("export", "s", "--cover-letter")

    text, patches = taken_by_b4("s")
    for said in ("[PATCH 0/2]", "My own words.", "  Add s1\n  Add more\n", " 2 files changed"):
        assert said in text
    apply_with_git(repo)
    assert tree_id(repo) == tree_id(work)
    repo.git("reset", "-q", "--hard", "HEAD~2")
    repo.git("am", "-q", patches)
    assert tree_id(repo) == tree_id(work)


@pytest.mark.parametrize("name", sorted(set(shipped_names()) - {"pmu-model"}))
def test_b4_takes_a_shipped_series_with_its_cover_letter(name):
    subjects = [patch.subject for patch in read_series([name]).patches]
    cover, patches = taken_by_b4(SHIPPED_SERIES / name)

    assert [patch.subject for patch in read_series([str(patches)]).patches] == subjects
    assert all(subject in " ".join(cover.split()) for subject in subjects)
