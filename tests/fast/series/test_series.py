"""Reading patch files, directories and series.toml."""

from pathlib import Path

import pytest

from kpatch_lab.core.errors import InputError
from kpatch_lab.series.reader import read_mutants, read_series
from kpatch_lab.series.survey import shipped_names
from tests.support.inputs import DIFF, mail, write


def directory(name, manifest=""):
    write(f"{name}/0001-x.patch", mail(f"[PATCH] {name}"))
    write(f"{name}/series.toml", manifest)
    return name


def only_patch(text):
    Path("x.patch").write_bytes(text if isinstance(text, bytes) else text.encode())
    (patch,) = read_series(["x.patch"]).patches
    return patch


def test_patches_are_ordered_by_their_numbers_without_the_cover_letter():
    write("s/0000-cover-letter.patch", mail("[PATCH v2 0/2] Cover", diff=""))
    write("s/a.patch", mail("[PATCH v2 2/2] mm: second"))
    write("s/b.patch", mail("[RFC][PATCH v2 1/2] mm: first [of\n 1/9]"))
    check = write("s/test_it.py", "")
    series = read_series(["s"])
    numbered = [(patch.number, patch.subject) for patch in series.patches]
    assert numbered == [(1, "mm: first [of 1/9]"), (2, "mm: second")]
    assert series.checks == (check,)


def test_a_message_line_that_starts_with_from_splits_nothing():
    message = "Why.\n\nFrom the start, this was wrong.\nFrom now on: right."
    write("all.mbox", mail("[PATCH 1/2] One", message) + mail("[PATCH 2/2] Two"))
    first, second = read_series(["all.mbox"]).patches
    assert (first.message, second.subject) == (message, "Two")


def test_a_diff_quoted_in_the_message_is_not_applied():
    patch = only_patch(mail("Fix", "I tried:\n\n" + DIFF.replace("new", "tried")))
    assert patch.diff.startswith(DIFF.encode())
    assert "+tried" in patch.message


@pytest.mark.parametrize("prefix", ["[PATCH 6.1/6.6]", "[PATCH 5.15/6.1 1/1]"])
def test_stable_versions_in_a_subject_are_no_counter(prefix):
    assert only_patch(mail(f"{prefix} Fix")).subject == "Fix"


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\x1b[33m" + text.replace(" ", "\xa0", 1),
        lambda text: "\ufeff" + text,
        lambda text: "\n\n" + text,
        lambda text: text.partition("\n")[2],
        lambda text: "\n" + text.partition("\n")[2],
    ],
    ids=[
        "crlf",
        "cr",
        "copied",
        "bom",
        "blank-lines",
        "no-separator",
        "blank-line-for-separator",
    ],
)
def test_a_patch_is_read_however_it_was_saved(saved):
    patch = only_patch(saved(mail("[PATCH] Fix", "Why.")))
    assert (patch.subject, patch.message, patch.author_name) == ("Fix", "Why.", "A Tester")
    assert patch.diff.startswith(DIFF.encode())


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "is empty"),
        (mail("[PATCH] Fix").encode("utf-16"), "is UTF-16. Save it as UTF-8"),
        ("<html>Not found</html>", "holds no diff"),
        (bytes(range(256)), "holds no diff"),
        (mail("[PATCH 0/2] Cover", diff=""), "is a cover letter"),
        (
            mail("[PATCH 2/4] B") + mail("[PATCH 3/4] C"),
            "incomplete: of 4 patches, it lacks number 1, 4",
        ),
        (mail("[PATCH 1/1] A") + mail("[PATCH 1/1] B"), "more than one series"),
        (mail("[PATCH 1/2] A") + mail("[PATCH 2/3] B"), "more than one series"),
        (mail("Edited by hand", diff=DIFF + "+one more\n"), r"more lines than .*'\+one more'"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_refused_patch_files(text, said):
    with pytest.raises(InputError, match=said):
        only_patch(text)


@pytest.mark.parametrize(
    ("manifest", "said"),
    [
        ('titel = "x"', r"unknown key titel\. Did you mean title\?"),
        ("[guest]\nmemroy = 512", r"Did you mean guest\.memory\?"),
        ("base = 6.10", "write it in quotes"),
        ("format = 2", "reads format 1, not 2"),
        ("[guest]\ncpus = 0", r"guest\.cpus"),
        ("[guest]\ncpus = true", r"guest\.cpus"),
        ("title = ", "is not valid TOML"),
        ('requires = ["nowhere"]', "'nowhere' is no file, directory or shipped series"),
        ('requires = ["s"]', "leads back to this series"),
    ],
)
def test_refused_manifests(manifest, said):
    with pytest.raises(InputError, match=said):
        read_series([directory("s", manifest)])


def test_required_series_are_applied_once_each_and_in_order():
    directory("ground")
    directory("left", 'requires = "ground"')
    directory("right", 'requires = ["../ground"]')
    fixtures = write("ground/fixtures.py", "")
    series = read_series([directory("top", 'requires = ["left", "right"]')])
    assert [part.title for part in series.stack] == ["ground", "left", "right", "top"]
    assert series.fixtures == (fixtures,)


def test_fragments_are_relative_to_the_manifest(tmp_path):
    directory("s", 'config = ["debug.config", "CONFIG_A=y"]')
    config = read_series(["s/series.toml"]).config
    assert config == (str(tmp_path / "s/debug.config"), "CONFIG_A=y")


def test_a_directory_is_not_joined_with_other_input():
    with pytest.raises(InputError, match="cannot be joined"):
        read_series([directory("s"), "s/0001-x.patch"])


def test_a_mutant_names_the_checks_that_must_catch_it():
    series = read_series([directory("s")])
    assert read_mutants(series) == ()
    write("s/mutants/off-by-one.patch", mail("Wrong", "Caught-by: test_a\nCaught-by: test_b[x]"))
    (mutant,) = read_mutants(series)
    assert (mutant.name, mutant.expected_catchers) == ("off-by-one", ("test_a", "test_b[x]"))
    assert len(read_series(["s"]).patches) == 1
    write("s/mutants/silent.patch", mail("Wrong"))
    with pytest.raises(InputError, match=r"silent\.patch names no check"):
        read_mutants(series)


def test_a_shipped_series_is_found_by_name():
    assert "fault-events" in shipped_names()
    series = read_series(["fault-events"])
    assert series.checks
    assert len(read_mutants(series)) >= 3
    with pytest.raises(InputError, match=r"Did you mean fault-events\?"):
        read_series(["fault_events"])


def test_checks_are_found_where_pytest_would_find_them():
    found = ["a_test.py", "sub/test_c.py", "test_b.py"]
    for name in (*found, "helper.py", ".git/test_x.py", "env/test_x.py", "env/pyvenv.cfg"):
        write(f"s/{name}", "")
    series = read_series([directory("s")])
    assert [str(path.relative_to(series.directory)) for path in series.checks] == found


@pytest.mark.parametrize("ending", ["diff --git a/b.c", "@@ -17,"])
def test_a_mail_that_ends_between_two_hunks_is_refused(repo, ending):
    rows = "".join(f"row {number}\n" for number in range(20))
    repo.commit("Start", {"a.c": rows, "b.c": rows})
    repo.commit("Change", dict.fromkeys(["a.c", "b.c"], f"first\n{rows}last\n".replace("19", "x")))
    whole = Path(repo.patch_files(since="HEAD~")[0]).read_text()
    cut = whole[: whole.rindex(ending)]

    with pytest.raises(InputError, match="cut short: its diffstat counts 8 changed lines in 2"):
        read_series([str(write("cut.patch", cut))])
    assert read_series([str(write("edited.patch", cut + "-- \n2.39.5\n"))]).patches
    assert read_series([str(write("unsigned.patch", whole.partition("-- \n")[0]))]).patches
