"""Faults in the stages that need no guest, on the toy kernel."""

import hashlib
import io
import sys
import tarfile

import pytest

from tests.support.faults import FAULTS, Pause, contents, small_host
from tests.support.inputs import TOY
from tests.support.loopback import Reply, serving
from tests.support.signing import new_keys

pytestmark = pytest.mark.builds

RUN = (sys.executable, TOY.with_name("toy_run.py"))
RIGHT = "42 slow\n43 slow\n"
# For each stage: the program, and what it does before the real one runs.
SHIMS = {
    "import": (
        "git",
        'case "$*" in *fast-import*) { dd bs=1 count=900 status=none; PAUSE; cat; } '
        '| "$real" "$@"; exit; esac',
    ),
    "apply": ("git", 'case "$*" in *" apply "*) PAUSE; esac'),
    "check out": ("git", 'case "$*" in *"read-tree -u"*) PAUSE; esac'),
    "config": ("awk", "PAUSE"),
    # Where the series could get the blame, with half an object written.
    "build": (
        "gcc",
        'case "$*" in *"-o kernel/answer.o"*) if grep -q 43 ../include/answer.h; then '
        "echo half >kernel/answer.o; PAUSE; fi; esac",
    ),
}


@pytest.fixture
def host(monkeypatch):
    with small_host() as host:
        monkeypatch.setenv("KPATCH_LAB_CACHE", str(host.disk / "cache"))
        yield host


@pytest.fixture
def pause(tmp_path):
    return Pause(tmp_path)


@pytest.fixture
def mirror(tmp_path, tmp_path_factory, pause, monkeypatch):
    """Serves the toy as Linux 6.12, and pauses halfway."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:xz") as archive:
        archive.add(TOY, "linux-6.12")
    data = packed.getvalue()

    with new_keys(tmp_path_factory.mktemp("gpg")) as keys:
        signature = keys.signature(data)
        (tmp_path / "keyring").write_bytes(keys.gpg("--export"))
    monkeypatch.setenv("KPATCH_LAB_KERNEL_KEYRING", str(tmp_path / "keyring"))

    def halves():
        yield data[:500]
        if server.pauses:
            pause.here()
        yield data[500:]

    def answer(request):
        if request.target.endswith(".sign"):
            return Reply(body=signature)
        sums = f"{hashlib.sha256(data).hexdigest()}  linux-6.12.tar.xz\n".encode()
        return Reply(body=sums if request.target.endswith(".asc") else halves())

    with serving(answer) as server:
        server.pauses = False
        monkeypatch.setenv("KPATCH_LAB_KERNEL_MIRROR", server.url)
        yield server


@pytest.fixture
def patch(repo):
    repo.commit("Raise the answer", {"include/answer.h": "#define ANSWER 43\n"})
    (repo.path / "notes").write_text("Not committed.\n")
    return repo.patch_files()[0]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("stage", ["download", *SHIMS])
def test_a_fault_blames_nobody_and_the_next_run_succeeds(
    stage, fault, host, pause, mirror, repo, patch, shim
):
    mirror.pauses = stage == "download"
    if stage in SHIMS:
        program, script = SHIMS[stage]
        shim(program, script.replace("PAUSE", pause.shell) + '\nexec "$real" "$@"')
    given = patch if stage in ("download", "import") else repo.path
    before = contents(repo.path)

    hit = host.run_into(fault, pause, *RUN, given)
    assert RIGHT.startswith(hit.stdout)
    if fault == "full disk":
        assert hit.returncode == 3, hit.stderr
        assert "No space left on device" in hit.stderr or "host could not finish" in hit.stderr

    again = host.run(*RUN, given)
    assert (again.returncode, again.stdout) == (0, RIGHT), again.stderr
    assert contents(repo.path) == before
    assert host.leftovers(host.disk / "cache") == []


def test_four_runs_share_one_empty_cache(host, mirror, patch):
    runs = [host.finish(run) for run in [host.start(*RUN, patch) for _ in range(4)]]

    assert [(run.returncode, run.stdout) for run in runs] == [(0, RIGHT)] * 4
    assert sum(request.target.endswith(".xz") for request in mirror.requests) == 1
    said = "".join(run.stderr for run in runs)
    assert said.count("build the base kernel (x86_64): 3 objects") == 1
    assert host.leftovers(host.disk / "cache") == []


def test_a_run_keeps_to_the_cap_and_the_next_makes_all_again(host, repo, patch):
    for _ in range(2):
        done = host.run(*RUN, repo.path, KPATCH_LAB_CACHE_MAX="20K")
        assert (done.stdout, "3 objects" in done.stderr) == (RIGHT, True)
        assert "to keep it within 20.0 KiB" in done.stderr
        assert sum(map(len, contents(host.seen(host.disk / "cache")).values())) < 20 << 10
