"""The files in formats/ stand for what users have on disk, so they are never edited."""

import json
from importlib.resources import files

import jsonschema
import pytest

from kpatch_lab.series.reader import read_series
from kpatch_lab.verdict.result import Part, Result

from .support import FORMATS, mail, sample_result, write

SCHEMA = json.loads((files("kpatch_lab.verdict") / "result.schema.json").read_text())
SAMPLE = json.loads((FORMATS / "result-1.json").read_text())


def test_the_shipped_schema_is_current():
    current = Result.model_json_schema(by_alias=True, mode="serialization")
    fresh = write("result.schema.json", json.dumps(current, indent=2) + "\n")
    assert current == SCHEMA, f"cp {fresh} kpatch_lab/verdict/"


def assert_kept(stored, loaded):
    """Each stored value is in a field that the model still knows."""
    if isinstance(loaded, Part):
        assert not loaded.model_extra
        for key, value in stored.items():
            assert_kept(value, getattr(loaded, "schema_version" if key == "schema" else key))
    elif isinstance(stored, list):
        for pair in zip(stored, loaded, strict=True):
            assert_kept(*pair)
    else:
        assert stored == loaded


def test_a_result_of_format_1_loads_whole_and_validates():
    assert_kept(SAMPLE, sample_result())
    jsonschema.validate(SAMPLE, SCHEMA)
    jsonschema.validate(json.loads(sample_result().to_json()), SCHEMA)


@pytest.mark.parametrize("change", [{"schema": 2}, {"verdict": "ok"}, {"checks": [{"id": "x"}]}])
def test_what_is_no_result_of_format_1_is_refused(change):
    assert not jsonschema.Draft202012Validator(SCHEMA).is_valid(SAMPLE | change)
    with pytest.raises(ValueError, match=next(iter(change))):
        Result.model_validate(SAMPLE | change)


def test_a_manifest_of_format_1_loads_whole(tmp_path):
    write("s/series.toml", (FORMATS / "series-1.toml").read_text())
    write("beneath/series.toml", "")
    for name in ("s", "beneath"):
        write(f"{name}/0001-x.patch", mail("Fix"))
    series = read_series(["s"])
    assert (series.title, series.base, series.arch) == ("mm: count something", "6.12", ("x86_64",))
    assert series.config == ("CONFIG_USERFAULTFD=y", str(tmp_path / "s/debug.config"))
    assert [required.title for required in series.requires] == ["beneath"]
    assert series.links == ("https://example.org/thread",)
    assert series.guest.model_dump(exclude_unset=True) == {
        "cpu": "max",
        "cpus": 4,
        "memory": 512,
        "cmdline": "nosmap",
        "image": "busybox",
        "timeout": 90,
    }
