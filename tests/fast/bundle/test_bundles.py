"""Bundles, on a toy kernel whose run ends before any boot."""

import io
import json
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from kpatch_lab.bundle import replay
from kpatch_lab.bundle.format import Index, unpack_archive
from kpatch_lab.cli import main
from kpatch_lab.core.errors import InputError
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.prepare.user_files import files_of_checks
from kpatch_lab.report.files import read_result
from kpatch_lab.verdict.result import BaseInfo
from tests.support.inputs import FORMATS, mail, write

pytestmark = pytest.mark.builds


def lab(*args):
    return CliRunner().invoke(main, list(map(str, args)))


def archive(*members):
    with tarfile.open("b.tar.gz", "w:gz") as tar:
        for name, content in members:
            member = tarfile.TarInfo(name)
            if isinstance(content, Path):
                member.type, member.linkname, content = tarfile.SYMTYPE, str(content), b""
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return Path("b.tar.gz")


@pytest.fixture
def recorded(repo, monkeypatch):
    subprocess.run(["gcc", "-static", write("box.c", "int main(void) { return 0; }")], check=True)
    monkeypatch.setenv("KPATCH_LAB_BUSYBOX", str(Path("a.out").absolute()))
    write("s/0001-x.patch", mail("Fix what is not there"))
    write(
        "s/series.toml", 'config = "my.config"\n[guest]\ncpus = 1\n[policy]\nstale-caller = "off"'
    )
    write("s/my.config", "CONFIG_EXTRA=y\n")
    write("s/test_it.py", "def test_it(guest):\n    pass\n")
    done = lab("run", "s", "--tree", repo.path, "--base", "v6.12", "--bundle", "b.tar.gz")
    assert done.exit_code == 1, done.output
    return "b.tar.gz"


def test_a_replay_needs_nothing_but_the_bundle_and_the_base(recorded, repo, monkeypatch):
    Path("s").rename("gone")
    monkeypatch.setenv("KPATCH_LAB_CACHE", "another-cache")
    assert "--tree" in lab("replay", recorded).stderr

    done = lab("replay", recorded, "--tree", repo.path, "--json")
    result = json.loads(done.stdout)
    assert (done.exit_code, result["findings"][0]["kind"]) == (1, "apply")
    assert result["replay"] == {"agrees": True, "disagreements": [], "differences": []}
    assert result["policy"] == {"stale-caller": "off"}


def test_a_replay_says_what_differs_and_that_it_disagrees(recorded, repo):
    repo.commit("Add it", {"x.c": "old\n"})
    done = lab("replay", recorded, "--tree", repo.path, "--base", "HEAD", "--json")
    found = json.loads(done.stdout)["replay"]
    assert found["differences"][0].startswith("The base was Linux 6.12")
    assert "The finding apply in x.c of patch 1 was fail there" in str(found["disagreements"])
    assert "does not agree" in done.stderr


def members_of(bundle):
    with tarfile.open(bundle) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def test_a_bundle_that_was_changed_is_refused(recorded, repo):
    members, diff = members_of(recorded), "series/1/0001.diff"
    index = members["bundle.json"].replace(b'"repeat": 1', b'"repeat": 2')
    for changes, named in [
        ({diff: members[diff] + b"\n"}, diff),
        ({"bundle.json": index}, "bundle.json"),
        ({"series/1/files/conftest.py": b""}, "conftest.py"),
        ({"series/1/files/test_it.py": None}, "test_it.py"),
        ({"SHA256SUMS": None}, "SHA256SUMS"),
    ]:
        changed = [pair for pair in (members | changes).items() if pair[1] is not None]
        done = lab("replay", archive(*changed), "--tree", repo.path)
        assert (done.exit_code, named in done.stderr) == (2, True), done.stderr
    unpack_archive(archive(*members.items()), Path("in"))
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd="in", check=True)


def test_a_replay_has_the_profile_of_the_recorded_run(recorded, repo):
    def profile_in(members):
        root = Path(tempfile.mkdtemp(dir="."))
        index = unpack_archive(archive(*members.items()), root)
        base = read_result(root / "result.json").base
        plan = replay.stored_plan(index, root, base, Plan(tree=repo.path))
        return plan.chosen_profile(plan.stored_series)

    members = members_of(recorded)
    index = json.loads(members["bundle.json"])
    assert (index["options"]["profile"], profile_in(members)) == ("default", "default")

    del index["checksums"], members["SHA256SUMS"]  # as the first release wrote it
    for typed, declared, meant in [
        (None, None, "plain"),
        ("default", "debug", "plain"),
        (None, "default", "plain"),
        (None, "debug", "debug"),
    ]:
        index["options"]["profile"], index["series"][0]["profile"] = typed, declared
        assert profile_in(members | {"bundle.json": json.dumps(index).encode()}) == meant


@pytest.mark.parametrize("command", [("repro", "r.sh", "--series"), ("bisect",)])
def test_an_investigation_is_replayed_with_its_detectors_and_its_guest(recorded, repo, command):
    write("r.sh", "true\n")
    argv = ("--tree", repo.path, "--base", "v6.12", "--guest", "cpus=3", "--bundle", recorded)
    assert lab(*command, "s", *argv, "--net").exit_code == 3
    index = unpack_archive(Path(recorded), Path("in"))
    base = read_result(Path("in/result.json")).base
    plan = replay.stored_plan(index, Path("in"), base, Plan(tree=repo.path))
    assert (plan.profile, plan.guest.cpus, plan.guest.net) == ("default", 3, False)


def test_a_bundle_cannot_open_the_host_to_its_guest(repo):
    stored = json.loads((FORMATS / "bundle-1-guest.json").read_text())
    stored["options"]["guest"] |= {"net": True, "share": ["/srv"]}
    base, here = BaseInfo(declared=None), Plan(tree=repo.path)
    guest = replay.stored_plan(Index.model_validate(stored), Path(), base, here).guest
    assert (guest.cpus, guest.net, guest.share) == (4, False, ())

    stored["options"]["guest"]["image"] = "host"
    with pytest.raises(InputError, match="--image host"):
        replay.stored_plan(Index.model_validate(stored), Path(), base, here)


def test_a_bundle_has_what_the_checks_read_or_says_that_it_lacks_it(recorded, repo):
    write("c/test_a.py", "import re, helper\nopen('da' + 'ta'), open('.env')\ndef test_a(): pass\n")
    for name in ("helper.py", "data", ".env", "diary"):
        write(f"c/{name}", "")
    argv = ("--tree", repo.path, "--base", "v6.12", "--checks", "c/test_a.py", "--bundle", recorded)
    done = lab("run", "s", *argv)
    members = members_of(recorded)
    taken = {name.removeprefix("checks/") for name in members if name.startswith("checks/")}
    assert taken == {"test_a.py", "helper.py", "data"}
    assert json.loads(members["bundle.json"])["left_out"] == [".env"]
    assert ".env" in done.stderr


def test_a_bundle_of_format_1_loads_whole(tmp_path):
    stored = (FORMATS / "bundle-1.json").read_bytes()
    files = [(name, b"") for name in Index.model_validate_json(stored).members()]
    with pytest.raises(InputError, match="it lacks report/mail"):
        unpack_archive(archive(("bundle.json", stored), *files[:-1]), tmp_path / "in")

    index = unpack_archive(archive(("bundle.json", stored), *files), tmp_path / "in")
    assert index.model_dump(mode="json", by_alias=True, exclude_unset=True) == json.loads(stored)


@pytest.mark.parametrize(
    ("members", "said"),
    [
        ([("../escaped", b"x")], "leads out"),
        ([("link", Path("..")), ("link/escaped", b"x")], "no plain file"),
        ([("a", b""), ("a/b", b"")], "twice"),
        ([("other", b"")], "no bundle.json"),
        ([("bundle.json", b'{"format": 2}')], "has format 2"),
    ],
)
def test_an_unsound_bundle_is_refused(members, said, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    done = lab("replay", archive(*members))
    assert (done.exit_code, said in done.stderr) == (2, True)
    assert not (tmp_path / "escaped").exists()


def test_a_bundle_cannot_name_a_file_of_this_host():
    index = json.loads((FORMATS / "bundle-1.json").read_text())
    index["options"] |= {"reproducer": "/etc/hostname", "config": ["/etc/hostname"]}
    said = lab("replay", archive(("bundle.json", json.dumps(index).encode()))).stderr
    assert "options.reproducer" in said
    assert "options.config" in said


def test_a_users_file_is_not_overwritten():
    patch = write("1.patch", mail("Fix"))
    assert lab("run", patch, "--bundle", patch).exit_code == 2
    assert patch.read_text() == mail("Fix")


def test_beside_a_check_only_what_it_names_is_taken():
    check = write("d/test_a.py", 'import helper\nguest.workload("c/load.c")\nopen(".env")\n')
    write("d/c/load.c", '#include "load.h"\n')
    for name in ("helper.py", "conftest.py", "c/load.h", "diary.txt", ".env"):
        write(f"d/{name}", "")
    names = [str(path.relative_to(check.parent)) for path in files_of_checks([check])]
    assert names == ["c/load.c", "c/load.h", "conftest.py", "helper.py", "test_a.py"]
