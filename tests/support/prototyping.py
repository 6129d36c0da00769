"""What the tests of new, edit and export share."""

import shutil
from pathlib import Path

from click.testing import CliRunner

from kpatch_lab.cli import main
from kpatch_lab.core.cache import Cache
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.prepare.trees import prepare_trees
from kpatch_lab.prepare.work_tree import with_work_tree
from kpatch_lab.series.reader import read_series
from kpatch_lab.source.base import import_user_tree
from tests.support.inputs import Repository, write


def lab(*args, status=0):
    done = CliRunner().invoke(main, [str(arg) for arg in args], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def publish(store, repo):
    """Makes HEAD the release 6.12 of the cache."""
    source = import_user_tree(store, repo.path, "HEAD").source
    store.remember("refs/bases/6.12/distribution", source.commit)


def series_of(repo, *options, name="s", count=2):
    """A directory of patches that git wrote, each of which adds a file."""
    start = repo.git("rev-parse", "HEAD")
    for number in range(1, count + 1):
        repo.commit(f"Add {name}{number}\n\nWhy.", {f"{name}{number}.c": f"int x{number};\n"})
    write(f"{name}/series.toml", 'base = "6.12"\n')
    for path in repo.patch_files(*options, since=start):
        shutil.move(path, name)
    repo.git("reset", "-q", "--hard", start)


def edit(*options, name="s"):
    return Repository(Path(lab("edit", name, *options).stdout.strip()))


def trees_of(name="s"):
    """What `run` would build."""
    return prepare_trees(Cache.open(), with_work_tree(read_series([name])), Plan())


def tree_id(repo, commit="HEAD"):
    return repo.git("rev-parse", f"{commit}^{{tree}}")


def patches_in(directory="s"):
    return {path.name: path.read_bytes() for path in sorted(Path(directory).glob("*.patch"))}


def contents(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}
