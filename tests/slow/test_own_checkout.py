"""An uncommitted edit in a real kernel checkout, with no argument at all."""

import subprocess

from kpatch_lab.core.cache import Cache
from kpatch_lab.source.base import find_release
from kpatch_lab.source.store import GitStore
from tests.support.lab import lab


def test_an_uncommitted_edit_reaches_a_verdict(tmp_path):
    cache, tree = Cache.open(), tmp_path / "linux"
    commit = find_release(GitStore(cache), "6.12").source.commit
    subprocess.run(["git", "init", "-q", tree], check=True)
    (tree / ".git/objects/info/alternates").write_text(f"{cache.root}/git/objects\n")
    for command in (("checkout", "-qb", "work", commit), ("tag", "v6.12.1")):
        subprocess.run(["git", *command], cwd=tree, check=True)
    path, anchor = tree / "kernel/ksysfs.c", "\tkernel_kobj = kobject_create_and_add("
    text = path.read_text()

    path.write_text(text.replace(anchor, f'\tpr_info("my edit\\n");\n{anchor}'))
    done = lab("run", cwd=tree / "kernel")
    assert done.returncode == 0, done.stdout + done.stderr
    assert lab("exec", "--", "dmesg | grep -c 'my edit'", cwd=tree).stdout == "1\n"

    path.write_text(text.replace(anchor, f"\tWARN_ON(1);\n{anchor}"))
    done = lab("run", cwd=tree)
    assert done.returncode == 1
    assert "WARNING in ksysfs_init" in done.stdout
