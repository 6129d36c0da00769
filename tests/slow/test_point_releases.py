"""Hosts get different point releases, so a shipped series must not depend on the newest."""

import shutil

import pytest

from kpatch_lab.core import apt, events, process
from kpatch_lab.core.cache import Cache
from kpatch_lab.series.reader import read_mutants, read_series
from kpatch_lab.series.survey import shipped_names
from kpatch_lab.source.apply import apply_patches
from kpatch_lab.source.store import GitStore
from kpatch_lab.source.tarball import import_tarball

ON_6_12 = [name for name in shipped_names() if read_series([name]).base == "6.12"]


@pytest.fixture(scope="module")
def fallback(tmp_path_factory):
    """The source that a host gets whose own apt sources have none."""
    directory = tmp_path_factory.mktemp("fallback")
    mirror = apt._debian_mirror(directory / "apt")
    if mirror is None:
        pytest.skip("this host has no Debian mirror")
    package, absent = apt.Package("linux-source-6.12"), apt.PackageUnavailable("not asked")
    apt._download_from_newer_suites(directory / "apt", mirror, package, directory, absent)
    process.output(["dpkg-deb", "--extract", *directory.glob("*.deb"), directory / "deb"])
    store = GitStore(Cache.open(directory / "cache"))
    with events.stage("source", "import") as stage:
        commit = import_tarball(store, directory / "deb/usr/src/linux-source-6.12.tar.xz", stage)
    yield store, store.source(commit)
    shutil.rmtree(directory)


@pytest.mark.parametrize("name", ON_6_12)
def test_a_shipped_series_and_its_mutants_apply_to_the_fallback(fallback, name):
    store, base = fallback
    series = read_series([name])
    patches = [patch for part in (*series.requires, series) for patch in part.patches]
    patched = apply_patches(store, base, patches)[-1]
    assert patched.tree != base.tree
    for mutant in read_mutants(series):
        assert apply_patches(store, patched, mutant.patches)[-1].tree != patched.tree
