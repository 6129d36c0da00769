from pathlib import Path

import pytest

from kpatch_lab.core.cache import Cache, digest
from kpatch_lab.core.errors import LabError
from tests.support.inputs import write


def test_an_unknown_format_is_refused_and_left_alone():
    stamp = write("cache/format", "99\n")
    with pytest.raises(LabError, match=r"format '99'.*KPATCH_LAB_CACHE"):
        Cache.open()
    assert (list(stamp.parent.iterdir()), stamp.read_text()) == ([stamp], "99\n")


def test_a_file_in_place_of_the_cache_is_refused():
    write("cache", "")
    with pytest.raises(LabError, match=r"Cannot use .* as the cache: it is a file"):
        Cache.open()


def test_an_entry_that_was_not_finished_is_absent():
    def give_up(directory):
        (directory / "half").touch()
        raise KeyboardInterrupt

    cache = Cache.open()
    with pytest.raises(KeyboardInterrupt):
        cache.entry("things", "key", give_up)
    assert cache.find("things", "key") is None
    assert not list(Path("cache/things").iterdir())


def test_an_entry_that_lost_a_file_is_absent():
    cache = Cache.open()
    directory = cache.entry("things", "key", lambda into: (into / "file").write_text("x"))
    assert cache.find("things", "key") == directory
    (directory / "file").unlink()
    assert cache.find("things", "key") is None


def test_the_boundaries_between_the_parts_of_a_key_count():
    assert digest("ab", "c") != digest("a", "bc")
