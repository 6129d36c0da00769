"""Where a base comes from: the cache, a package, a mirror of kernel.org or the user's tree."""

import hashlib
import io
import re
import shutil
import subprocess
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from kpatch_lab.core import apt
from kpatch_lab.core.errors import InputError, LabError
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.prepare.trees import prepare_trees
from kpatch_lab.series.model import Series
from kpatch_lab.series.reader import read_series
from kpatch_lab.source import signature
from kpatch_lab.source.apply import apply_patches
from kpatch_lab.source.base import find_release, import_user_tree
from tests.support.inputs import write
from tests.support.signing import new_keys

needs_apt = pytest.mark.skipif(not shutil.which("apt-get"), reason="this host has no apt")


def tarball(path, point, source):
    """Linux 6.12.`point`, with a file that says where it came from."""
    path.parent.mkdir(parents=True, exist_ok=True)
    files = {
        "Makefile": f"VERSION = 6\nPATCHLEVEL = 12\nSUBLEVEL = {point}\nEXTRAVERSION =\n",
        "from": source,
        ".gitignore": "*\n",
        'odd "name".sh': "#!/bin/sh\n",
    }
    with tarfile.open(path, "w:xz", preset=0) as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"linux/{name}")
            member.size, member.mode = len(text), 0o755 if name.endswith(".sh") else 0o644
            archive.addfile(member, io.BytesIO(text.encode()))
        link = tarfile.TarInfo("linux/link")
        link.type, link.linkname = tarfile.SYMTYPE, "from"
        archive.addfile(link)
    return path


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def install(point):
    return tarball(Path("usr-src/linux-source-6.12.tar.xz"), point, "installed")


def offer_by_apt(point):
    fields = f"Package: linux-source-6.12\nVersion: 6.12.{point}-1\nArchitecture: all\n"
    write("deb/DEBIAN/control", fields + "Maintainer: a\nDescription: b\n").parent.chmod(0o755)
    tarball(Path("deb/usr/src/linux-source-6.12.tar.xz"), point, "apt")
    deb = write("archive/source.deb", "")
    subprocess.run(["dpkg-deb", "-Znone", "--build", "deb", deb], check=True)
    listed = f"Filename: ./source.deb\nSize: {deb.stat().st_size}\nSHA256: {sha256(deb)}\n"
    write("archive/Packages", fields + listed)
    write("apt/etc/apt/sources.list", f"deb [trusted=yes] file:{deb.parent} ./\n")


def sign_suite(archive, suite, key):
    """A suite of a Debian mirror, which lists what `offer_by_apt` made if it is a backports one."""
    host = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
    listed = (archive / "Packages").read_text()
    if not suite.endswith("backports"):
        listed = listed.replace("linux-source-6.12", "something-else")
    index = write(archive / f"dists/{suite}/main/binary-{host}/Packages", listed)
    release = write(
        archive / f"dists/{suite}/Release",
        f"Origin: Debian\nLabel: Debian\nCodename: {suite}\nDate: Thu, 01 Jan 2026 00:00:00 UTC\n"
        f"Architectures: {host}\nComponents: main\nSHA256:\n"
        f" {sha256(index)} {index.stat().st_size} main/binary-{host}/Packages\n",
    )
    gpg("--local-user", key, "--clearsign", "--output", release.with_name("InRelease"), release)


def gpg(*args):
    subprocess.run(["gpg", "--batch", "--quiet", "--passphrase=", *args], check=True)


@needs_apt
@pytest.mark.parametrize("signer", ["archive", "stranger"])
def test_a_newer_suite_of_the_hosts_mirror_is_used_if_signed(store, tmp_path, monkeypatch, signer):
    offer_by_apt(7)
    archive, keyring = tmp_path / "archive", tmp_path / "keyring.gpg"
    try:
        for name in ("archive", "stranger"):
            gpg("--quick-generate-key", name, "ed25519")
        gpg("--export", "--output", keyring, "archive")
        for suite, key in (("old", "archive"), ("trixie", "archive"), ("trixie-backports", signer)):
            sign_suite(archive, suite, key)
    finally:
        subprocess.run(["gpgconf", "--kill", "gpg-agent"], check=True)
    write("apt/etc/apt/sources.list", f"deb [signed-by={keyring}] file:{archive} old main\n")
    write("apt/etc/apt/apt.conf.d/user", 'APT::Sandbox::User "root";\n')  # to read tmp_path
    monkeypatch.setattr(apt, "_DEBIAN_KEYRING", keyring)

    if signer == "archive":
        assert found(store, "6.12") == ("6.12.7", "apt")
    else:
        with pytest.raises(LabError, match="not signed"):
            find_release(store, "6.12")


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    with new_keys(tmp_path_factory.mktemp("gpg")) as made:
        yield made


def sign(keys, path, signer="maintainer"):
    path.with_suffix(".sign").write_bytes(keys.signature(path.read_bytes(), signer))


@pytest.fixture
def publish(tmp_path, monkeypatch, keys):
    """Adds a release to a mirror of kernel.org on the loopback interface."""
    listed = keys.gpg("--with-colons", "--list-keys", "maintainer").decode()
    fingerprint = re.search(r"^fpr:+(\w+)", listed, re.M)[1]
    # Whoever controls the server can add a key of their own.
    write(f"mirror/keys/{fingerprint[-16:]}.asc", keys.gpg("--armor", "--export").decode())
    monkeypatch.delenv("KPATCH_LAB_KERNEL_KEYRING")
    monkeypatch.setattr(signature, "SIGNERS", ("0" * 40, fingerprint))
    sums = write("mirror/v6.x/sha256sums.asc", "-----BEGIN PGP SIGNED MESSAGE-----\n\n")

    def add(point):
        name = f"linux-6.12.{point}.tar.xz" if point else "linux-6.12.tar.xz"
        path = tarball(sums.parent / name, point, "mirror")
        sums.write_text(f"{sums.read_text()}{sha256(path)}  {name}\n")
        sign(keys, path)
        return path

    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "mirror")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        monkeypatch.setenv("KPATCH_LAB_KERNEL_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(signature, "KEY_SERVER", f"http://127.0.0.1:{server.server_port}/keys")
        yield add
        server.shutdown()
        thread.join()


def found(store, name):
    base = find_release(store, name)
    return str(base.version), store.git("show", f"{base.source.tree}:from")


@needs_apt
def test_the_order_is_cache_installed_package_apt_mirror(store, publish):
    install(5)
    offer_by_apt(7)
    for point in (5, 7, 9):
        publish(point)
    assert found(store, "6.12") == ("6.12.5", "installed")
    install(6)
    assert found(store, "6.12") == ("6.12.5", "installed")
    assert found(store, "6.12.7") == ("6.12.7", "apt")
    assert found(store, "6.12.9") == ("6.12.9", "mirror")


def test_a_line_means_its_newest_release_and_a_tag_is_exact(store, publish):
    for point in (0, 10, 9):
        publish(point)
    assert found(store, "6.12") == ("6.12.10", "mirror")
    assert found(store, "v6.12") == ("6.12", "mirror")
    assert found(store, "6.12.9") == ("6.12.9", "mirror")
    assert found(store, "6.12") == ("6.12.10", "mirror")


def test_a_tarball_keeps_modes_links_and_ignored_files(store):
    install(5)
    rows = store.git("ls-tree", "-z", find_release(store, "6.12").source.tree).split("\0")[:-1]
    assert {row.partition("\t")[2]: row[:6] for row in rows} == {
        **dict.fromkeys(("Makefile", "from", ".gitignore"), "100644"),
        'odd "name".sh': "100755",
        "link": "120000",
    }


def test_a_tarball_with_the_wrong_checksum_is_not_used(store, publish):
    tarball(publish(9), 9, "somewhere else")
    with pytest.raises(LabError, match=r"6\.12\.9\.tar\.xz does not match its published SHA-256"):
        find_release(store, "6.12")
    assert store.git("for-each-ref") == ""


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("missing", "has no signature"),
        ("garbage", "bad signature"),
        ("of another file", "bad signature"),
        ("not detached", "bad signature"),
        ("by a stranger", "unknown key"),
        ("revoked", "bad signature"),
        ("no keys", "has no signer's key"),
    ],
)
def test_a_tarball_without_a_good_signature_is_refused(store, publish, keys, fault, said):
    path = publish(9)
    signed, (key,) = path.with_suffix(".sign"), Path("mirror/keys").iterdir()
    if fault == "missing":
        signed.unlink()
    elif fault == "garbage":
        signed.write_text("<html>")
    elif fault == "of another file":
        publish(8).with_suffix(".sign").replace(signed)
    elif fault == "not detached":
        signed.write_bytes(keys.gpg("-u", "maintainer", "--sign", given=b"Hello."))
    elif fault == "by a stranger":
        sign(keys, path, "stranger")
    elif fault == "revoked":
        (certificate,) = keys.home.glob(f"openpgp-revocs.d/*{key.stem}.rev")
        revocation = write("revocation", certificate.read_text().replace(":-----", "-----"))
        gpg("--no-autostart", "--import", key, revocation)
        gpg("--no-autostart", "--yes", "--output", key, "--export")
    else:
        key.unlink()
    with pytest.raises(LabError, match=said):
        find_release(store, "6.12")
    assert store.git("for-each-ref") == ""


def test_the_users_keyring_takes_the_place_of_the_signers(store, publish, keys, monkeypatch):
    Path("mine.gpg").write_bytes(keys.gpg("--export", "stranger"))
    monkeypatch.setenv("KPATCH_LAB_KERNEL_KEYRING", "mine.gpg")
    path = publish(9)
    with pytest.raises(LabError, match="unknown key"):
        find_release(store, "6.12")
    sign(keys, path, "stranger")
    assert found(store, "6.12") == ("6.12.9", "mirror")


def test_a_truncated_package_is_passed_over(store, publish):
    path = install(5)
    path.write_bytes(path.read_bytes()[:-80])
    publish(9)
    assert found(store, "6.12") == ("6.12.9", "mirror")


@needs_apt
def test_every_place_that_was_tried_is_listed(store, publish):
    install(5)
    offer_by_apt(7)
    publish(9)
    with pytest.raises(LabError) as failed:
        find_release(store, "6.12.8")
    _, cache, installed, by_apt, mirror, advice = str(failed.value).splitlines()
    assert cache.endswith("the cache: not there")
    assert installed.endswith("it holds 6.12.5")
    assert by_apt.endswith("only as 6.12.7-1")
    assert mirror.endswith("lists no linux-6.12.8.tar.xz")
    assert "--tree" in advice


def test_a_ref_needs_a_tree(store):
    with pytest.raises(InputError, match="--tree"):
        find_release(store, "origin/master")


def contents(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


@pytest.mark.parametrize("under_a_hook", [False, True])
def test_the_users_tree_is_only_read(repo, request, monkeypatch, under_a_hook):
    repo.commit("Raise the answer", {"include/answer.h": "#define ANSWER 43\n"})
    patches = read_series(repo.patch_files()).patches
    trees = repo.git("rev-parse", "v6.12^{tree}", "HEAD^{tree}").split()
    write(repo.path / "staged", "staged")
    repo.git("add", "staged")
    write(repo.path / "include/answer.h", "not staged")
    before = contents(repo.path)
    if under_a_hook:
        monkeypatch.setenv("GIT_DIR", str(repo.path / ".git"))
        monkeypatch.setenv("GIT_INDEX_FILE", str(repo.path / ".git/index"))
        monkeypatch.setenv("GIT_OBJECT_DIRECTORY", str(repo.path / ".git/objects"))
        monkeypatch.setenv("GIT_WORK_TREE", str(repo.path))
    store = request.getfixturevalue("store")
    base = import_user_tree(store, repo.path, "6.12")
    (patched,) = apply_patches(store, base.source, patches)
    assert [base.source.tree, patched.tree] == trees
    assert contents(repo.path) == before


def test_a_wrong_ref_or_tree_is_bad_input(store, repo):
    with pytest.raises(InputError, match="has no commit 'nowhere'"):
        import_user_tree(store, repo.path, "nowhere")
    repo.commit("Not Linux", {"Makefile": "all:\n"})
    with pytest.raises(InputError, match="is no Linux tree"):
        import_user_tree(store, repo.path, "HEAD")


def test_a_base_before_6_1_is_refused_before_it_is_fetched_or_copied(store, repo):
    for name in ("5.15", "v6.0", "4.19.300"):
        with pytest.raises(InputError, match=r"too old: the oldest base .* is 6\.1\."):
            find_release(store, name)
    repo.edit("Makefile", "PATCHLEVEL = 12", "PATCHLEVEL = 0")
    repo.commit("Linux 6.0")
    with pytest.raises(InputError, match=r"\(Linux 6\.0\) is too old"):
        prepare_trees(store.cache, Series("none"), Plan(tree=repo.path))
    assert store.git("for-each-ref") == ""

    repo.edit("Makefile", "PATCHLEVEL = 0", "PATCHLEVEL = 1")
    repo.commit("Linux 6.1")
    assert import_user_tree(store, repo.path, "HEAD").version.line == "6.1"
