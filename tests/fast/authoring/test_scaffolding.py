"""`new`, with and without a series to start from."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from kpatch_lab.authoring.scaffold import new_series
from kpatch_lab.checks.pytest_runner import Suite
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.series.model import Series
from kpatch_lab.series.reader import read_series
from kpatch_lab.series.survey import shipped_names
from tests.support.inputs import DIFF, write
from tests.support.mails import save, sent
from tests.support.prototyping import contents, edit, lab, patches_in, tree_id


def test_a_new_series_has_a_check_and_is_never_overwritten():
    lab("new", "s")
    series = read_series(["s"])
    assert (series.title, series.base, series.patches) == ("s", "6.12", ())
    example = Path("s/test_example.py")
    code, _, commented = example.read_text().partition("#\n")
    example.write_text(code + "".join(line[2:] + "\n" for line in commented.splitlines()))
    checks = Suite(series.checks, (), "x86_64").collect()
    assert [check.proves for check in checks] == [False, True]
    before = contents("s")
    assert "exists" in lab("new", "s", status=2).stderr
    assert contents("s") == before


def test_bad_input_leaves_no_directory():
    for words in (["--from", "missing.mbox"], ["--base", "main"], ["x.patch"]):
        lab("new", "s", *words, status=2)
    assert not Path("s").exists()
    write("file", "")
    assert "Cannot write" in lab("new", "file/s", status=2).stderr


def test_a_full_disk_is_no_bad_input(monkeypatch):
    monkeypatch.setattr(shutil, "copyfile", lambda *_, **__: Path("/dev/full").write_text("x"))
    assert "No space left on device" in lab("new", "s", status=3).stderr
    assert not Path("s").exists()


@pytest.mark.parametrize("title", ['a "b" \\ """\nbase = "x"', "{{ 1 }} \x1b[2J \x7f 😀 <b>"])
def test_a_title_stays_text(title):
    new_series(Path("s"), Series(title=title, links=(title,)), Plan())
    series = read_series(["s"])
    assert (series.title, series.links, series.base) == (title, (title,), None)
    assert not {"<b>", "\x1b"} & {*Path("s/README.md").read_text().replace("[", " ").split()}


def test_a_posting_keeps_its_cover_revision_and_base(repo):
    repo.commit("Eins: ü\n\nLink: https://example.org/1", {"a": b"1\r\n"})
    repo.commit("Two", {"blob": bytes(range(256))})
    files = repo.patch_files("-v4", "--cover-letter", "--base=v6.12", "--thread")
    lab("new", "s", "--from", *files)
    posted, copy = read_series(files), read_series(["s"])
    assert (copy.title, copy.revision, copy.trailers) == (posted.title, 4, posted.trailers)
    assert copy.cover.startswith(posted.cover.partition("base-commit")[0].strip())
    assert copy.cover.count("base-commit") == 1
    assert posted.message_id in copy.links[0]
    for one, other in zip(posted.patches, copy.patches, strict=True):
        assert replace(one, origin="", message_id=None) == replace(other, origin="")
    work = edit("--tree", repo.path)
    assert (tree_id(work), tree_id(work, "base")) == (tree_id(repo), tree_id(repo, "v6.12"))


def test_a_range_keeps_its_base_and_a_bare_diff_gets_an_author(repo):
    repo.commit("One", {"a": "1\n"})
    assert "--tree" in lab("new", "s", "--from", "v6.12..", "--tree", repo.path).stderr
    assert read_series(["s"]).base == repo.git("rev-parse", "v6.12")
    write("home/.gitconfig", "[user]\nname = Author\nemail = author@example.org\n")
    lab("new", "bare", "--from", write("x.diff", DIFF))
    assert read_series(["bare"]).patches[0].author_email == "author@example.org"


@pytest.mark.parametrize("name", shipped_names())
def test_a_shipped_series_is_copied_whole(name):
    lab("new", "s", "--from", name)
    shipped, copy = read_series([name]), read_series(["s"])
    assert patches_in() == patches_in(shipped.directory)
    assert [path.name for path in copy.checks] == [path.name for path in shipped.checks]
    assert replace(
        copy, directory=shipped.directory, patches=shipped.patches, checks=shipped.checks
    ) == (shipped)


@pytest.mark.parametrize("prefix", ["[RFC PATCH net v2]", "[devel] [RFC][PATCH net RESEND v2]"])
def test_notes_and_the_prefix_survive_new_and_export(repo, prefix):
    notes = "Changes in v2:\n - a | b\n\nIs this the right place?"
    diff = "diff --git a/n b/n\nnew file mode 100644\n--- /dev/null\n+++ b/n\n@@ -0,0 +1 @@\n+1\n"
    body = f"Why.\n---\n{notes}\n\n n | 1 +\n 1 file changed, 1 insertion(+)\n\n{diff}-- \nMe\n"
    lab("new", "s", "--from", save([sent(f"{prefix} Add", "a", body)]))

    def exported():
        return patches_in()["0001-Add.patch"].decode()

    assert f"Subject: [RFC PATCH net v2] Add\n\nWhy.\n---\n{notes}\n" in exported()
    work = edit("--tree", repo.path)
    (work.path / "n").write_text("2\n")
    work.git("commit", "-qa", "--amend", "--no-edit")
    lab("export", "s", "--reroll")
    assert f"Subject: [RFC PATCH net v3 1/1] Add\n\nWhy.\n---\n{notes}\n" in exported()
    assert (exported().count(notes), exported().count("1 file changed")) == (1, 1)


def test_a_copy_keeps_every_setting():
    settings = """
        kunit = "l*"
        kselftest = "mm"
        xfstests = "quick"
        blktests = "loop"
        ltp = "mm"
        defconfig = "standard"
        profile = "debug"
        [guest]
        disks = ["nvme,size=2G,format=ext4", "virtio"]
        devices = "e1000e"
        packages = "fio"
        qemu_args = "-name 'a b'"
        [policy]
        max-slowdown = 5"""
    write("old/series.toml", settings + '\n[policy.accept]\n"drivers/*.c" = "needs a \\"card\\""\n')
    lab("new", "s", "--from", "old")
    old = read_series(["old"])
    assert replace(read_series(["s"]), directory=old.directory, checks=()) == old


def test_a_copy_finds_its_disk_images():
    write("old/a,b.img", "x")
    write("old/series.toml", '[guest]\ndisks = ["image=a,,b.img", "image=../c.img"]\n')
    lab("new", "deep/s", "--from", "old")

    assert read_series(["deep/s"]).guest.disk_images == ("a,b.img", "../../c.img")
