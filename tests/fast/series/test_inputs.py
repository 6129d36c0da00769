"""The forms that a series comes in, their limits, and `show`."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import kpatch_lab
from kpatch_lab.cli import main
from kpatch_lab.core.errors import InputError
from kpatch_lab.series import files
from kpatch_lab.series.model import Selection
from kpatch_lab.series.reader import read_series
from kpatch_lab.source.apply import apply_patches
from kpatch_lab.source.base import import_user_tree
from tests.support.inputs import mail, write
from tests.support.mails import REVIEWER, change, mbox, multipart, names, posting, read, save, sent

THREAD = posting("a", ["One", "Two"])


def subjects(*inputs, **selection):
    return [patch.subject for patch in read_series(inputs, Selection(**selection)).patches]


def show(*arguments, stdin=None):
    return CliRunner().invoke(main, ["show", *arguments], input=stdin)


@pytest.mark.parametrize("pattern", ["box/cur/{}:2,S", "box/new/{}", "box/{}.eml"])
def test_a_directory_of_mails_gives_patches_but_no_checks(pattern):
    for number, item in enumerate(reversed(THREAD)):
        save(item, pattern.format(number))
    write("box/test_saved_attachment.py", "")
    series = read_series(["box"])
    assert (names(series), series.checks, series.directory) == (["a1", "a2"], (), None)


def test_loose_files_keep_the_order_of_the_arguments():
    write("b.diff", change("b"))
    write("a.patch", mail("[PATCH v3] A"))
    save(sent("[PATCH] C", "c"), "c.eml")
    assert subjects("b.diff", "c.eml", "a.patch") == ["b.diff", "C", "A"]
    assert subjects(save(THREAD), "b.diff") == ["One", "Two", "b.diff"]


def test_revisions_in_one_directory_with_a_cover_letter():
    write("s/0001-old.patch", mail("[PATCH] Old"))
    write("s/v2-0000-cover-letter.patch", mail("[PATCH v2 0/2] C", "base-commit: abcdef12", ""))
    write("s/v2-0001-a.patch", mail("[PATCH v2 1/2] A"))
    write("s/v2-0002-b.patch", mail("[PATCH v2 2/2] B"))
    series = read_series(["s"])
    assert (series.revision, series.trailers.base_commit) == (2, "abcdef12")
    assert (subjects("s"), subjects("s", revision=1)) == (["A", "B"], ["Old"])
    write("s/v2-0002-stale.patch", mail("[PATCH v2 2/2] Stale"))
    with pytest.raises(InputError, match="more than one series"):
        read_series(["s"])


def test_a_manifest_alone_is_a_series_and_its_work_tree_is_not_searched():
    write("s/series.toml", "")
    write("s/linux/test_kernel.py", "")
    write("s/linux/x.patch", mail("Stray"))
    series = read_series(["s"])
    assert (series.patches, series.checks, show("s").exit_code) == ((), (), 0)


def test_a_manifest_from_windows():
    save('title = "Café"\r\nbase = "6.12"\r\n'.encode("utf-8-sig"), "s/series.toml")
    series = read_series(["s"])
    assert (series.title, series.base) == ("Café", "6.12")
    save('title = "Café"\r\n'.encode("utf-16"), "s/series.toml")
    with pytest.raises(InputError, match=r"series\.toml, line 1: not UTF-8"):
        read_series(["s"])


@pytest.mark.parametrize("given", ["q", "q/patches", "q/patches/series"])
def test_quilt_gives_the_order_and_the_levels(given, repo, store):
    def add(path):
        return f"Index: {path}\n{'=' * 67}\n--- /dev/null\n+++ {path}\n@@ -0,0 +1 @@\n+new\n"

    write("q/patches/series", "# a stack\r\nz.patch -p0\r\n\r\nsub/y -p2 # why\r\nx.patch\r\n")
    write("q/patches/z.patch", "Subject: [PATCH 7/9] Z\n\n" + add("new/z.c"))
    write("q/patches/sub/y", add("src/linux/new/y.c"))
    write("q/patches/x.patch", add("linux/new/x.c"))
    write("q/patches/unlisted.patch", add("linux/new/no.c"))
    write("q/test_of_the_tree.py", "")
    series = read_series([given])
    assert ([patch.subject for patch in series.patches], series.checks) == (
        ["Z", "y", "x.patch"],
        (),
    )
    top = apply_patches(store, import_user_tree(store, repo.path, "HEAD").source, series.patches)[
        -1
    ]
    assert store.git("ls-tree", "--name-only", f"{top.tree}:new").split() == ["x.c", "y.c", "z.c"]


@pytest.mark.parametrize(("line", "said"), [("x.patch -E", "-E is not"), ("y.patch", "no file")])
def test_refused_quilt_lines(line, said):
    write("q/x.patch", change("x"))
    write("q/series", f"# top\n{line}\n")
    with pytest.raises(InputError, match=f"line 2: .*{said}"):
        read_series(["q"])


def test_a_diff_without_prefixes_gives_the_same_tree(repo, store):
    repo.git("mv", "kernel/speed.c", "kernel/the pace.c")
    repo.commit("All", {"kernel/né w.c": "new\n", "kernel/main.c": "", "a b/c": b"\0\1"})
    patches = read_series(repo.patch_files("--no-prefix")).patches
    top = apply_patches(store, import_user_tree(store, repo.path, "v6.12").source, patches)[-1]
    assert top.tree == repo.git("rev-parse", "HEAD^{tree}")


def test_the_size_limit_counts_all_inputs_after_decompression(monkeypatch):
    monkeypatch.setattr(files, "MOST_BYTES", 1 << 20)
    save(gzip.compress(mbox(THREAD) + b"x" * 600_000), "a.gz")
    assert subjects("a.gz") == ["One", "Two"]
    with pytest.raises(InputError, match="over 1 MiB after decompression"):
        subjects("a.gz", "a.gz")


def test_too_many_mails():
    with pytest.raises(InputError, match="over 20,000 mails"):
        read(mbox([b"Subject: x\n"]) * 20_001)


def test_mime_levels():
    def nested(levels):
        part = ("", change("deep").encode())
        for level in range(levels - 1):
            part = multipart(part, boundary=f"b{level}")
        return sent("[PATCH] Deep", "a", part[1], headers=part[0])

    assert read(nested(50)).patches[0].diff == change("deep").encode()
    forwarded = b"Content-Type: message/rfc822\n\n" * 50 + change("deep").encode()
    for too_deep in (nested(51), nested(1200), forwarded):
        with pytest.raises(InputError, match="over 50 MIME levels"):
            read(too_deep)


def test_show_lists_replies_and_collects_their_tags():
    def reply(name, to, text):
        return sent("Re: [PATCH] x", name, text, to=to, sender=REVIEWER, minute=1)

    thread = [
        *THREAD,
        reply("r", "a0", f"Tested-by: {REVIEWER}\n"),
        reply("s", "a2", f"> Acked-by: {REVIEWER}\nWhy \x1b[2J this?\n"),
        reply("t", "s", f"reviewed-by: {REVIEWER}\n-- \nAcked-by: {REVIEWER}\n"),
    ]
    data = json.loads(show("--json", "-", stdin=gzip.compress(mbox(thread))).stdout)
    first, second = data["patches"]
    assert (first["tags"], first["replies"]) == ([f"Tested-by: {REVIEWER}"], [])
    assert second["tags"] == [f"Reviewed-by: {REVIEWER}", f"Tested-by: {REVIEWER}"]
    assert [item["message_id"] for item in second["replies"]] == ["s@example.org", "t@example.org"]
    assert f"Reply from {REVIEWER}: Why \\x1b[2J this?" in show(save(thread)).stdout


def test_show_takes_an_incomplete_series_but_not_one_without_a_patch():
    name = save(THREAD + posting("b", ["One", "Two"], label="PATCH v2", minute=5)[::2])
    done = show("--json", name)
    data = json.loads(done.stdout)
    keys = ("version", "total", "has_cover", "complete", "missing")
    assert (done.exit_code, [data[key] for key in keys]) == (0, [2, 2, True, False, [1]])
    assert [(item["number"], item["subject"]) for item in data["patches"]] == [(2, "Two")]
    assert show("--revision", "v1", name).stdout.startswith("Widgets (v1, 2 patches)")
    assert show("--revision", "new", name).exit_code == 2
    done = show("--json", save([sent("[GIT PULL] Fixes", "a", "Please pull.")]))
    assert (done.exit_code, done.stdout) == (2, "")
    assert "pull request" in done.stderr


def test_show_a_git_range(repo):
    repo.commit("Add a note", {"note": "text\n"})
    data = json.loads(show("--json", "--tree", str(repo.path), "v6.12..").stdout)
    assert (data["base"], data["title"]) == (repo.git("rev-parse", "v6.12"), "Add a note")


def test_show_of_a_mail_imports_no_slow_library():
    argv = [sys.executable, "-X", "importtime", "-m", "kpatch_lab", "show", save(THREAD)]
    env = {"PYTHONPATH": str(Path(kpatch_lab.__file__).parent.parent)}
    done = subprocess.run(argv, env=env, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"pydantic", "git", "httpx", "rich"}
