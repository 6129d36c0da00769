"""The files in formats/ stand for what users have on disk, so they are never edited."""

import json
import tomllib
from importlib.resources import files
from typing import get_args

import jsonschema
import pytest

from kpatch_lab.bundle.cache_archive import ArchiveIndex
from kpatch_lab.bundle.format import Index
from kpatch_lab.core.data import Model
from kpatch_lab.series.manifest import Manifest
from kpatch_lab.series.reader import read_series
from kpatch_lab.source.worktree import WorkTreeState
from kpatch_lab.verdict.investigation import BisectResult, ReproResult
from kpatch_lab.verdict.result import Result
from tests.support.inputs import FORMATS, mail, write
from tests.support.results import lab

SCHEMA = json.loads((files("kpatch_lab.verdict") / "result.schema.json").read_text())
SAMPLE = json.loads((FORMATS / "result-1.json").read_text())
RESULTS = {
    "result-1.json": Result,
    "result-1-gate.json": Result,
    "result-1-coverage.json": Result,
    "result-1-mutants.json": Result,
    "result-1-repro.json": ReproResult,
    "result-1-bisect.json": BisectResult,
    "result-1-repro-races.json": ReproResult,
    "result-1-bisect-races.json": BisectResult,
    "result-1-bisect-fixed.json": BisectResult,
}
MODELS = RESULTS | {
    "series-1.toml": Manifest,
    "series-1-in-tree.toml": Manifest,
    "series-1-gate.toml": Manifest,
    "series-1-accept.toml": Manifest,
    "series-1-machine.toml": Manifest,
    "bundle-1-suites.json": Index,
    "bundle-1.json": Index,
    "bundle-1-checksums.json": Index,
    "bundle-1-mutants.json": Index,
    "bundle-1-guest.json": Index,
    "bundle-1-exercises.json": Index,
    "bundle-1-shortcuts.json": Index,
    "bundle-1-races.json": Index,
    "bundle-1-fixed.json": Index,
    "worktree-1.json": WorkTreeState,
    "cache-archive-1.json": ArchiveIndex,
}


def stored_in(name):
    return (tomllib if name.endswith(".toml") else json).loads((FORMATS / name).read_text())


def test_the_shipped_schema_is_current():
    current = Result.model_json_schema(by_alias=True, mode="serialization")
    assert current == SCHEMA, "run `make docs`"


def keys_of_type(kind):
    """Each key that a value of this type may hold, at any depth."""
    if isinstance(kind, type) and issubclass(kind, Model):
        for name, field in kind.model_fields.items():
            yield declared(kind, name)
            yield from keys_of_type(field.annotation)
    for inner in get_args(kind):
        yield from keys_of_type(inner)


def keys_of_value(value):
    if isinstance(value, Model):
        assert not value.model_extra, "a stored key is no longer known"
        for name in value.model_fields_set:
            yield declared(type(value), name)
            yield from keys_of_value(getattr(value, name))
    elif isinstance(value, dict | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from keys_of_value(inner)


def declared(model, name):
    owner = next(base for base in model.__mro__ if name in base.__annotations__)
    return f"{owner.__name__}.{name}"


def test_the_samples_hold_every_key_and_no_other():
    assert sorted(MODELS) == sorted(path.name for path in FORMATS.iterdir())
    loaded = tuple(model.model_validate(stored_in(name)) for name, model in MODELS.items())
    known = {key for model in MODELS.values() for key in keys_of_type(model)}
    assert set(keys_of_value(loaded)) == known, "a new key needs a new sample"


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_of_format_1_loads_whole_and_validates(name):
    stored = stored_in(name)
    loaded = RESULTS[name].model_validate(stored)
    assert loaded.model_dump(mode="json", by_alias=True, exclude_unset=True) == stored
    jsonschema.validate(stored, SCHEMA)
    jsonschema.validate(json.loads(loaded.to_json()), SCHEMA)


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_of_format_1_is_reported(name):
    done = lab("report", FORMATS / name, "--format", "markdown")
    assert done.exit_code == 0, done.stderr
    first = "fixed" if "first_fixed" in stored_in(name) else "bad"
    said = {ReproResult: "reproduced", BisectResult: f"first {first} commit found"}
    assert f"Verdict: {said.get(RESULTS[name], stored_in(name)['verdict'])}" in done.stdout


def test_a_policy_of_format_1_loads_whole():
    write("s/series.toml", (FORMATS / "series-1-gate.toml").read_text())
    write("s/0001-x.patch", mail("Fix"))
    series = read_series(["s"])
    policy = series.policy.model_dump(by_alias=True, exclude_unset=True)
    assert policy == stored_in("series-1-gate.toml")["policy"]
    assert (len(series.guest.share), series.guest.net) == (1, True)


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
