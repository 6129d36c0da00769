"""A Debian root, made by the real apt from a repository in a directory."""

import hashlib
import os
import subprocess
from pathlib import Path

import pytest

from kpatch_lab.core.arch import load_arch
from kpatch_lab.core.cache import Cache
from kpatch_lab.core.errors import InputError, LabError
from kpatch_lab.guest.image.debian import debian_archive, debian_disk
from kpatch_lab.guest.image.recipe import DebianRoot


@pytest.fixture
def publish(tmp_path):
    """Adds a package. A file's value is its content, or ("link" or "hard", its target)."""
    pool = tmp_path / "pool"
    pool.mkdir()
    (tmp_path / "apt/etc/apt/sources.list").write_text(f"deb [trusted=yes] file:{pool} ./\n")

    def add(name, arch, files, fields=""):
        tree, deb = tmp_path / f"{name}-{arch}", pool / f"{name}_1_{arch}.deb"
        control = f"Package: {name}\nVersion: 1\nArchitecture: {arch}\n{fields}"
        control += "Maintainer: Lab <lab@example.org>\nDescription: for a test\n"
        for path, value in {"DEBIAN/control": control, **files}.items():
            file = tree / path
            file.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(value, str):
                file.write_text(value)
                file.chmod(0o755)
            elif value[0] == "link":
                file.symlink_to(value[1])
            else:
                file.hardlink_to(tree / value[1])
        subprocess.run(["dpkg-deb", "-Znone", "--build", tree, deb], check=True, umask=0o22)
        data = deb.read_bytes()
        with (pool / "Packages").open("a") as index:
            index.write(f"{control}Filename: ./{deb.name}\nSize: {len(data)}\n")
            index.write(f"SHA256: {hashlib.sha256(data).hexdigest()}\n\n")

    return add


def unpacked(arch, root):
    archive = debian_archive(Cache.open(), load_arch(arch), root)
    subprocess.run(["cpio", "--quiet", "-i"], input=archive.read_bytes(), check=True)
    return Path("newroot")


def test_root_has_the_packages_of_its_architecture_and_their_dependencies(publish):
    for arch in ("amd64", "s390x"):
        publish("tool", arch, {"bin/tool": arch}, "Depends: library\nRecommends: extra\n")
        publish("library", arch, {"usr/lib/lib.so": arch, "usr/share/doc/library/news": "long"})
    publish("extra", "all", {"usr/bin/extra": ""})
    recipe = DebianRoot(
        packages=("tool",), leave_out=("usr/share/doc",), links={"usr/bin/alias": "tool"}
    )
    root = unpacked("s390x", recipe)

    names = ("bin/tool", "usr/bin/tool", "bin/alias", "lib/lib.so")
    assert [(root / name).read_text() for name in names] == ["s390x"] * 4
    assert os.access(root / "bin/tool", os.X_OK)
    assert not (root / "usr/share/doc").exists()
    assert not (root / "usr/bin/extra").exists()


def test_links_survive_the_merging_of_usr(publish):
    files = {"bin/a": "a", "usr/bin/a": ("link", "/bin/a"), "bin/b": ("hard", "bin/a")}
    publish(
        "tool", "amd64", {**files, "usr/sbin/c": ("link", "../bin/a"), "sbin": ("link", "usr/sbin")}
    )
    root = unpacked("x86_64", DebianRoot(packages=("tool",)))

    assert not (root / "usr/bin/a").is_symlink()
    assert [(root / name).read_text() for name in ("bin/a", "bin/b", "sbin/c")] == ["a"] * 3


def test_architecture_that_the_sources_lack_is_named(publish):
    publish("tool", "amd64", {"bin/tool": ""})

    with pytest.raises(LabError, match=r"(?s)no root for arm64.*tool"):
        unpacked("arm64", DebianRoot(packages=("tool",)))


def test_a_misspelt_package_is_the_users_to_fix(publish):
    for name in ("base-files", "iproute2"):
        publish(name, "amd64", {f"bin/{name}": ""})

    with pytest.raises(InputError, match=r"no package iprout2 for amd64. Did you mean iproute2"):
        unpacked("x86_64", DebianRoot(packages=("base-files", "iprout2")))
    with pytest.raises(InputError, match=r"no package iprou.e2"):  # no regular expression
        unpacked("x86_64", DebianRoot(packages=("base-files", "iprou.e2")))


def test_a_root_on_a_disk_has_the_links_of_the_alternatives(publish):
    script = """#!/bin/sh
    update-alternatives --install /sbin/wall wall /sbin/wall-new 20 \\
        --slave /sbin/wall-save wall-save /sbin/wall-new-save
    update-alternatives --quiet --install /sbin/wall wall /sbin/wall-old 10
    """
    publish("wall", "amd64", {"DEBIAN/postinst": script, "sbin/wall-new": "new"})
    disk = debian_disk(Cache.open(), load_arch("x86_64"), DebianRoot(packages=("wall",)))
    subprocess.run(["unsquashfs", "-q", "-d", "root", disk], check=True)

    assert Path("root/sbin/wall-new").read_text() == "new"
    links = [os.readlink(f"root/usr/sbin/{name}") for name in ("wall", "wall-save")]
    assert links == ["/sbin/wall-new", "/sbin/wall-new-save"]
