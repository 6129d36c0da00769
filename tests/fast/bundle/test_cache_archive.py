"""A base that one cache exports is not compiled again in another."""

import json
import os
import shutil
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from kpatch_lab.core.cache import Cache
from kpatch_lab.prepare.pipeline import prepare_kernels
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.series.model import Series
from tests.support.command import lab
from tests.support.inputs import TOY
from tests.support.toy_builds import change_answer, kernels, says

pytestmark = pytest.mark.builds

EXPORT = ("cache", "--export", "base.zip", "--defconfig", "small", "--profile", "plain")


@pytest.fixture
def exported(toy_guest, monkeypatch):
    """Of a release that is gone afterwards, as is the cache."""
    Path("usr-src").mkdir()
    with tarfile.open("usr-src/linux-source-6.12.tar.xz", "w:xz") as archive:
        archive.add(TOY, "linux-source-6.12")
    done = lab(*EXPORT, "--base", "6.12")
    assert done.exit_code == 0, done.output
    shutil.rmtree("usr-src")
    monkeypatch.setenv("KPATCH_LAB_CACHE", str(Path("other").absolute()))
    return Path("base.zip")


def rewritten(file, change):
    with zipfile.ZipFile(file) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    index = json.loads(files.pop("index.json"))
    change(index, files)
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in {"index.json": json.dumps(index), **files}.items():
            archive.writestr(name, content)


def test_the_other_cache_needs_neither_the_source_nor_a_compile(exported, monkeypatch, shim):
    assert "Imported Linux 6.12" in lab("cache", "--import", str(exported)).stdout
    shim("only-link", 'case " $* " in *" -c "*) exit 1 ;; esac; exec "$@"')
    monkeypatch.setenv("CCACHE_PREFIX", "only-link")  # ccache runs it for a miss
    plan = Plan(base="6.12", profile="plain", no_sandbox=True)

    assert says(prepare_kernels(Series("none"), plan, "base").base) == "42 slow"


def test_it_serves_another_config_too(repo, toy_guest, monkeypatch, shim):
    plan = Plan(base="v6.12", tree=repo.path, profile="plain", no_sandbox=True)
    assert says(prepare_kernels(Series("none"), plan, "base").base) == "42 slow"
    assert lab(*EXPORT, "--tree", str(repo.path), "--base", "v6.12").exit_code == 0
    monkeypatch.setenv("KPATCH_LAB_CACHE", str(Path("other").absolute()))
    assert lab("cache", "--import", "base.zip").exit_code == 0
    shim("only-speed", 'case " $* " in *main.c* | *answer.c*) exit 1 ;; esac; exec "$@"')
    monkeypatch.setenv("CCACHE_PREFIX", "only-speed")
    other = replace(plan, config=("CONFIG_FAST=y",))

    assert says(prepare_kernels(Series("none"), other, "base").base) == "42 fast"


def test_it_holds_nothing_of_another_build(repo, toy_guest):
    def files():
        assert lab(*EXPORT, "--tree", str(repo.path), "--base", "v6.12").exit_code == 0
        return zipfile.ZipFile("base.zip").namelist()

    change_answer(repo)
    assert says(kernels(repo).patched) == "43 slow"
    for path in Path("cache/ccache").rglob("*"):
        os.utime(path, (0, 0))
    beside_a_series = files()
    shutil.rmtree("cache")

    assert sorted(beside_a_series) == sorted(files())
    assert "source.pack" not in beside_a_series


def test_an_unpublished_base_is_refused(repo, toy_guest):
    change_answer(repo)
    done = lab(*EXPORT, "--tree", str(repo.path), "--base", "HEAD")

    assert (done.exit_code, "no release tag" in done.stderr) == (2, True)
    assert not Path("base.zip").exists()


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda _, files: files.update({max(files): b"other"}), "another SHA-256"),
        (lambda _, files: files.update({min(files): b"other"}), "another SHA-256"),
        (lambda _, files: files.pop(min(files)), "There is no item"),
        (lambda index, _: index["sha256"].update({"../escaped": ""}), "index is not valid"),
        (lambda index, _: index["release"].update(commit="1" * 40), "git says"),
        (lambda index, _: index.update(format=2), "this release knows"),
    ],
)
def test_a_damaged_one_adds_nothing(exported, change, why):
    rewritten(exported, change)
    done = lab("cache", "--import", str(exported))

    assert (done.exit_code, why in done.stderr) == (2, True), done.stderr
    root = Cache.open().root
    assert not [*root.glob("ccache/*"), *root.glob("git/refs/bases/*"), *root.glob("downloads/*")]


def test_so_does_one_that_is_cut_short(exported):
    exported.write_bytes(exported.read_bytes()[:2000])

    assert "is damaged" in lab("cache", "--import", str(exported)).stderr


def test_another_compiler_is_named(exported):
    rewritten(exported, lambda index, _: index["compilers"][0].update(description="gcc 1.0"))

    assert "made by gcc 1.0" in lab("cache", "--import", str(exported)).stderr
