"""Every patch of a directory or a thread is taken, named in a note, or refused."""

import gzip
import lzma
import random
from pathlib import Path

import pytest

from kpatch_lab.core.errors import InputError
from kpatch_lab.series import remote
from kpatch_lab.series.model import Fetched, Selection
from kpatch_lab.series.reader import read_series
from tests.support.inputs import mail, write
from tests.support.mails import (
    AUTHOR,
    REVIEWER,
    change,
    mbox,
    multipart,
    names,
    posting,
    read,
    save,
    sent,
)
from tests.support.mails import notes as notes

DAY = 24 * 60
V1 = posting("a", ["One", "Two"])


def directory(files):
    """Each file's patch adds its subject, as a line, to x.c."""
    return [str(write(f"s/{name}", mail(text, diff=change(text)))) for name, text in files.items()]


def titles(*inputs, **selection):
    series = read_series(inputs or ["s"], Selection(**selection))
    return "".join(patch.subject for patch in series.patches)


@pytest.mark.parametrize(
    "prefixes",
    [
        ["[PATCH]", "[PATCH v4]", "[PATCH]", "[PATCH v4]"],
        ["[PATCH 2/4]", "[PATCH 1/1]", "[PATCH 5/7]", "[PATCH]"],
        ["[PATCH 1/2]", "[PATCH 2/2]", "[PATCH v3 1/2]", "[PATCH v3 2/2]"],
        ["[PATCH 1/2]", "[PATCH 2/2]", "[PATCH 1/2]", "[PATCH 2/2]"],
        ["[PATCH 2/9]", "[PATCH 4/9]", "[PATCH 5/9]", "[PATCH 8/9]"],
        ["[PATCH]", "[PATCH v2 1/1]", "[PATCH]", "[RFC v7]"],
        ["[PATCH]", "[PATCH v2 1/2]", "[PATCH v2 2/2]", "[PATCH]"],
        ["[PATCH 1/5]", "[PATCH]", "Re: [PATCH]", ""],
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("name", ["000{}-x.patch", "{}00_x.DIFF"])
def test_patches_gathered_from_several_postings_are_all_taken(prefixes, name):
    subjects = [f"{prefix} {title}" for prefix, title in zip(prefixes, "ABCD", strict=True)]
    files = directory({name.format(number): text for number, text in enumerate(subjects, 1)})
    assert (titles(), titles(*files), read_series(["s"]).revision) == ("ABCD", "ABCD", 1)


@pytest.mark.parametrize(
    "files",
    [
        {"a.patch": "[PATCH 3/4] A", "b.patch": "[PATCH v2 1/1] B", "c.patch": "[PATCH 2/7] C"},
        {"0001-a.patch": "[PATCH] A", "v2-0002-b.patch": "[PATCH v2] B", "0003-c.patch": "C"},
        {"0001-a.patch": "[PATCH] A", "v4-0001-b.patch": "[PATCH v4] B", "0001-c.patch": "C"},
        {
            "0001-a.patch": "[PATCH 1/3] A",
            "v2-0002-b.patch": "[PATCH v2 2/3] B",
            "0003-c.patch": "[PATCH 3/3] C",
        },
        {"0001-a.patch": "[PATCH] A", "0002-b.txt": "[PATCH] B", "0003-c": "[PATCH] C"},
    ],
    ids=" ".join,
)
def test_file_names_that_hide_no_patch(files):
    directory(files)
    assert titles() == "ABC"


def test_gathered_mails_and_whole_series_in_one_file_each():
    save(sent("[PATCH v3 2/5] A", "a", to="elsewhere"), "s/01-a.patch")
    write("s/02-bc.patch", mail("[PATCH 1/2] B") + mail("[PATCH 2/2] C"))
    save(gzip.compress(sent("[PATCH v2] D", "d", to="a")), "s/03-d.patch.gz")
    assert titles() == "ABCD"


def test_a_patch_that_is_applied_again_after_its_revert_is_no_copy(notes):
    directory({"0001-a.patch": "A", "0002-revert.patch": "R", "0003-a.patch": "A"})
    assert titles() == "ARA"
    Path("s/0003-a.patch").rename("s/0001-a (copy).patch")
    assert titles() == "AR"
    assert "0001-a" in notes[-1]


def test_a_later_version_of_one_patch_replaces_only_that_patch(notes):
    directory({"1-a.patch": "[PATCH] A", "2-b.patch": "[PATCH] B", "4-c.patch": "[PATCH v5] C"})
    directory({"3-b.patch": "[PATCH v2] B"})
    assert titles() == "ABC"
    assert read_series(["s"]).patches[1].origin.name == "3-b.patch"
    assert "2-b.patch" in notes[-1]


def test_the_files_of_an_earlier_revision_are_named(notes):
    directory({"0001-a.patch": "[PATCH 1/2] A", "0002-b.patch": "[PATCH 2/2] B"})
    directory({"v2-0001-a.patch": "[PATCH v2] A"})
    assert (titles(revision=1), titles()) == ("AB", "A")
    assert "0001-a.patch, 0002-b.patch" in notes[-1]


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"0001-a.patch": "[PATCH 1/3] A", "0003-c.patch": "[PATCH 3/3] C"}, "lacks number 2"),
        ({"a.patch": "[PATCH 1/3] A", "c.patch": "[PATCH 3/3] C", "d.diff": "D"}, "lacks number 2"),
        (
            {
                "0001-a.patch": "[PATCH 1/2] A",
                "0002-b.patch": "[PATCH 2/2] B",
                "0002-stale.patch": "[PATCH 2/3] S",
            },
            "more than one series",
        ),
    ],
)
def test_a_lost_or_stale_file_of_one_posting_is_still_refused(files, said):
    directory(files)
    with pytest.raises(InputError, match=said):
        titles()


@pytest.mark.parametrize(
    "name",
    ["b.txt", "b", "b.patch.off", "0002-b.patch~", ".b.patch", "b.eml", "more/b.patch", "cur/1"],
)
def test_a_patch_that_the_directory_does_not_take_is_named(name, notes):
    directory({"0001-a.patch": "A", name: "B"})
    assert titles() == "A"
    assert notes[-1].endswith(f": {name}.")


def test_what_the_lab_itself_keeps_in_a_series_directory_gets_no_note(notes):
    directory({"0001-a.patch": "A", "mutants/m.patch": "M", "v1/0001-a.patch": "A"})
    directory({"linux/x.patch": "X", "README.md": "R", "test_it.py": "T", ".git/x.patch": "G"})
    write("s/v1/series.toml", "")
    assert (titles(), notes) == ("A", [])


def test_a_patch_file_that_cannot_be_read_is_refused():
    directory({"0001-a.patch": "A"})
    save(lzma.compress(mail("B").encode()), "s/0002-b.patch.xz")
    with pytest.raises(InputError, match=r"0002-b\.patch\.xz is compressed"):
        titles()
    Path("s/0002-b.patch.xz").unlink()
    save(sent("Re: B", "b", "The diff got lost."), "s/0002-b.PATCH")
    with pytest.raises(InputError, match=r"0002-b\.PATCH holds no diff"):
        titles()


def test_patches_that_a_quilt_file_omits_are_named(notes):
    directory({"patches/a": "A", "patches/b.patch": "B", "patches/fixes/c.patch": "C"})
    write("s/patches/series", "a\n# b.patch\n")
    assert titles() == "A"
    assert notes[-1].endswith(": b.patch, fixes/c.patch.")


def test_a_directory_of_mails_loses_none(notes):
    save(V1[1], "s/cur/1")
    save(V1[2], "s/2.eml")
    save(sent("[PATCH] Three", "three"), "s/3.txt")
    assert titles() == "OneTwo"
    assert notes[-1].endswith(": 3.txt.")


def test_a_rework_without_a_version_is_later_than_an_old_v2(notes):
    old = posting("old", ["One", "Two"], label="PATCH v2", minute=-60 * DAY)
    assert names(read(old + V1)) == ["a1", "a2"]
    assert "no version" in notes[0]
    assert names(read(old + V1, revision=2)) == ["old1", "old2"]
    again = posting("b", ["One", "Two"], label="PATCH v2", minute=DAY)
    assert names(read(old + V1 + again)) == ["b1", "b2"]


def test_a_wrong_clock_does_not_put_v1_after_the_v2_that_answers_it():
    answer = posting("b", ["One", "Two"], label="PATCH v2", minute=-DAY, to="a0")
    assert names(read(V1 + answer)) == ["b1", "b2"]


@pytest.mark.parametrize("how", [{"label": "PATCH v2"}, {"sender": REVIEWER}])
def test_dates_that_contradict_the_versions_are_a_question(how):
    thread = posting("old", ["One", "Two"], label="PATCH v3", minute=-60 * DAY)
    thread += posting("new", ["One", "Two"], **how)
    with pytest.raises(InputError, match=r"was sent after v3.*--pick"):
        read(thread)
    assert names(read(thread, revision=3)) == ["old1", "old2"]


@pytest.mark.parametrize("counted", [1, 3])
def test_a_cover_letter_that_miscounts_is_kept(counted, notes):
    cover = sent(f"[PATCH 0/{counted}] Widgets", "a0", "base-commit: abcdef12\n")
    series = read([cover, *V1[1:]])
    assert (names(series), series.trailers.base_commit) == (["a1", "a2"], "abcdef12")
    assert notes == [f"The cover letter says 0/{counted}, but its patches count to 2."]


def test_a_cover_letter_file_that_miscounts_is_kept():
    directory({"0001-a.patch": "[PATCH 1/2] A", "0002-b.patch": "[PATCH 2/2] B"})
    write("s/0000-cover-letter.patch", mail("[PATCH 0/3] C", "base-commit: abcdef12", ""))
    assert (titles(), read_series(["s"]).trailers.base_commit) == ("AB", "abcdef12")


@pytest.mark.parametrize("to", ["a0", "a2"])
def test_patches_that_the_author_adds_later_join_the_series(to, notes):
    thread = [*V1, sent("[PATCH 3/3] Three", "a3", to=to, minute=DAY)]
    assert names(read(thread)) == ["a1", "a2", "a3"]
    assert "3/3" in notes[0]
    assert len(read([*thread, sent("[PATCH 4/4] Four", "a4", to="a3", minute=DAY)]).patches) == 4
    with pytest.raises(InputError, match="lacks number 4"):
        read([*thread, sent("[PATCH 5/5] Five", "a5", to=to, minute=2 * DAY)])
    with pytest.raises(InputError, match="more than one series"):
        read([*V1, sent("[PATCH 3/3] Three", "a3", to=to, minute=DAY, sender=REVIEWER)])


@pytest.mark.parametrize("to", ["a0", None])
def test_two_patches_with_one_number(to):
    thread = posting("a", ["One", "Two", "Three", "Four"])
    thread[3] = sent("[PATCH 2/4] Three", "a3", to=to)
    with pytest.raises(InputError, match=r'Two patches say 2/4, "Two" and "Three", and none .*3/4'):
        read(thread)


def test_other_patches_in_a_fetched_thread_are_named(notes, monkeypatch):
    thread = mbox([*V1, sent("[PATCH] Follow-up", "more", to="a2", minute=9)])
    fetched = Fetched(mboxrd=thread, origin="the archive", message_id="a0@example.org")
    monkeypatch.setattr(remote, "fetch", lambda text, refresh: fetched)
    assert names(read_series(["a0@example.org"])) == ["a1", "a2"]
    assert '"Follow-up" (--pick 2)' in notes[0]


@pytest.mark.parametrize("subject", ["Re: [PATCH v2 2/2] Two", "fixup! Two"])
def test_a_diff_in_a_reply_is_named(subject, notes):
    assert names(read([*V1, sent(subject, "fix", to="a2", minute=9)])) == ["a1", "a2"]
    assert "<fix@example.org>" in notes[0]


def test_a_patch_that_the_latest_revision_dropped_is_named(notes):
    assert names(read([*V1, sent("[PATCH v2] One", "b", minute=9)])) == ["b"]
    assert '"Two"' in notes[-1]


def test_a_diff_in_a_cover_letter_is_named_unless_it_is_an_interdiff(notes):
    read([sent("[PATCH 0/2] Widgets", "a0", f"Interdiff against v1:\n{change('x')}"), *V1[1:]])
    assert notes == []
    read([sent("[PATCH 0/2] Widgets", "a0"), *V1[1:]])
    assert "cover letter has a diff" in notes[0]


def test_an_attachment_beside_the_patch_is_named(notes):
    attachment = ("Content-Disposition: attachment\n", change("more", "y.c").encode())
    headers, body = multipart(("", change("a").encode()), attachment)
    assert len(read([sent("[PATCH] Fix", "a", body, headers=headers)]).patches) == 1
    assert "y.c" in notes[0]


def test_each_patch_below_scissors_is_taken():
    body = "Try both.\n" + "".join(f"-- >8 --\nSubject: {name}\n\n{change(name)}" for name in "AB")
    assert titles(save([sent("Two fixes", "a", body)])) == "AB"


LABELS = ("PATCH", "PATCH", "PATCH v2", "PATCH v3", "RFC", "PATCH RESEND", "PATCH net")
COUNTERS = ("", "", "", " 1/1", " 1/2", " 2/2", " 1/3", " 2/3", " 3/3")


def jumble(rng):
    """Mails with any labels, counters, senders, parents and dates, and each with its own title."""
    mails = {}
    for number in range(rng.randint(2, 4)):
        name, to = f"m{number}x", rng.choice([None, "c", *mails])
        subject = f"{rng.choice(['', '', '', 'Re: '])}[{rng.choice(LABELS)}{rng.choice(COUNTERS)}]"
        body = f"Why.\n---\n{change(name, rng.choice(['x.c', 'x.c', f'{name}.c']))}"
        sender, minute = rng.choice([AUTHOR, AUTHOR, REVIEWER]), rng.choice([number, number * DAY])
        mails[name] = sent(f"{subject} {name}", name, body, to=to, sender=sender, minute=minute)
    return mails


@pytest.mark.parametrize("form", ["thread.mbox", "s/{name}.eml", "s/{number:04}-{name}.patch"])
def test_any_jumble_of_patches_is_taken_named_or_refused(form, notes, tmp_path, monkeypatch):
    accepted = 0
    for seed in range(200):
        (place := tmp_path / str(seed)).mkdir()
        monkeypatch.chdir(place)
        rng = random.Random(seed)
        mails = jumble(rng)
        cover = sent(f"[{rng.choice(LABELS)} 0/{rng.randint(1, 3)}] Cover", "c", "Cover.\n")
        files = {"cover-letter": cover} | mails if rng.random() < 0.5 else mails
        for number, (name, data) in enumerate(files.items(), int(files is mails)):
            save(data if "{" in form else [*files.values()], form.format(name=name, number=number))
        notes.clear()
        try:
            taken = names(read_series([form.partition("/")[0]]))
        except InputError:
            continue
        accepted += 1
        said = " ".join(notes)
        assert [name for name in mails if name not in taken and name not in said] == [], seed
    assert accepted > 10
