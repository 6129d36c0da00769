"""--each and --patchwork, as far as series get that do not apply to the toy kernel."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from kpatch_lab.core import capacity
from tests.support.command import lab
from tests.support.faults import Pause, processes_with, wait_for
from tests.support.inputs import mail, write
from tests.support.loopback import posted
from tests.support.patchwork_fake import running_patchwork

pytestmark = pytest.mark.builds


def each(*args):
    done = lab("run", *map(str, args), "--json")
    return done, [json.loads(line) for line in done.stdout.splitlines()]


@pytest.fixture
def on_toy(repo, toy_guest):
    return "--tree", repo.path, "--base", "v6.12"


def test_each_series_gets_its_result_whatever_became_of_the_others(on_toy, shim):
    write("a/x.patch", mail("[PATCH] <script>alert(1)</script>"))
    write("b/x.patch", mail("[PATCH] Other"))
    write("killed/x.patch", mail("[PATCH] Killed"))
    write("killed/test_x.py", "import os\nos.kill(os.getppid(), 9)\n")
    names = ["killed", "missing.patch", "a/x.patch", "b/x.patch"]
    done, results = each("--each", *names, "b/x.patch", *on_toy, "--jobs", "2", "--out", "out")

    assert done.exit_code == 1
    assert [
        (result["input"], result["verdict"], result["findings"][0]["kind"]) for result in results
    ] == [
        ("killed", "inconclusive", "lab"),
        ("missing.patch", "inconclusive", "input"),
        ("a/x.patch", "fail", "apply"),
        ("b/x.patch", "fail", "apply"),
    ]
    assert "signal 9" in results[0]["cause"]
    page = Path("out/index.html").read_text()
    links = re.findall(r'href="(.*?)"', page)
    assert [Path("out", link).resolve().parent for link in links] == [
        Path(result["folder"]) for result in results
    ]
    assert all(Path("out", link).is_file() for link in links)
    assert "4 series: 2 fail, 2 inconclusive" in page and "<script>" not in page
    assert each("--each", "missing.patch")[0].exit_code == 2


def test_an_earlier_index_never_stands_for_a_batch_that_could_not_start(on_toy, closed_port):
    write("x.patch", mail("[PATCH] Fix"))
    queue = ("--patchwork", closed_port, "--project", "netdev", "--since", "1d")
    for words, status in [(queue, 3), (("--each", "x.patch", "--scheduler", "nowhere"), 2)]:
        assert each("--each", "x.patch", *on_toy, "--out", "out")[0].exit_code == 1
        assert "1 fail" in Path("out/index.html").read_text()
        assert each(*words, *on_toy, "--out", "out")[0].exit_code == status
        assert not Path("out/index.html").exists()
    write("site/index.html", "mine")
    each(*queue, "--out", "site")
    assert Path("site/index.html").read_text() == "mine"


def test_a_directory_of_mails_with_something_else_in_it_is_refused(on_toy):
    write("in/good.mbox", mail("[PATCH] Fix"))
    write("in/other.mbox", "<html>Not found</html>")
    done, (result,) = each("--each", "in", *on_toy)
    assert done.exit_code == 2
    assert "other.mbox holds no mail" in result["cause"]


def test_a_stored_verdict_stands_only_while_what_the_checks_read_does(on_toy, repo):
    repo.commit("Break it", {"Makefile": "$(error broken)\n"})
    on_toy = (*on_toy, "--config", "CONFIG_NEW=y")  # so the series fails before the toy must boot
    write("s/0001-x.patch", repo.git("format-patch", "--stdout", "-1") + "\n")
    write("test_x.py", "import re, helper\ndef test_x(guest): pass\n")

    def is_reused(helper):
        write("helper.py", helper)
        done, (result,) = each("--each", "s", "--checks", "test_x.py", *on_toy, "--out", "out")
        assert (result["verdict"], result["findings"][0]["kind"]) == ("fail", "build")
        assert {"result.json", "report.html"} <= set(os.listdir(result["folder"]))
        return "from an earlier run" in done.stderr

    roaming = "import os\nos.system('true')\n"
    helpers = ("A = 1\n", "A = 1\n", "A = 2\n", roaming, roaming)
    assert list(map(is_reused, helpers)) == [False, True, False, False, False]


def test_jobs_keep_within_cores_and_memory(monkeypatch):
    monkeypatch.setattr(capacity, "cores", lambda: 8)
    for free, jobs, at_once in [(64, [], 4), (64, ["--jobs=99"], 8), (3, ["--jobs=5"], 3)]:
        monkeypatch.setattr(capacity, "memory", lambda free=free: free << 30)
        assert f"{at_once} at a time" in each("--each", "missing", *jobs)[0].stderr


def test_patchwork_gives_the_series_that_were_completed_since(on_toy):
    with running_patchwork("/pw") as site:
        site.add_series(posted("old@example.org", "[PATCH] old"), total=1)
        late = site.add_series(posted("l1@example.org", "[PATCH 1/2] late"), total=2)
        since = site.add_series(posted("h@example.org", "[PATCH 1/2] half"), total=2)["date"]
        site.add_series(posted("e@example.org", "[PATCH] elsewhere"), total=1, project="bpf")
        site.add_series(posted("new@example.org", "[PATCH] new"), total=1)
        site.receive(late, posted("l2@example.org", "[PATCH 2/2] end", parent="l1@example.org"))

        def ask(project, since):
            return each("--patchwork", site.url, "--project", project, "--since", since, *on_toy)

        results = ask("netdev", since)[1]
        assert [result["series"]["patches"][0]["subject"] for result in results] == ["new", "late"]
        for project, since, status, said in [
            ("netdev", "1h", 3, "No series of netdev was completed since"),
            ("netdevv", "1h", 2, "has no project 'netdevv'"),
            ("netdev", "yesterday", 2, "no time such as"),
        ]:
            done = ask(project, since)[0]
            assert (done.exit_code, said in done.stderr) == (status, True)


@pytest.mark.parametrize(
    "words",
    [
        "--each",
        "--each -",
        "x --jobs 2",
        "x --each --bundle b",
        "x --each --format junit",
        "--patchwork http://127.0.0.1:1 --since 1d",
        "--patchwork nowhere --project x --since 1d",
    ],
)
def test_wrong_usage(words):
    assert lab("run", *words.split()).exit_code == 2


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_a_batch(tmp_path, on_toy, shim, signum):
    names = [write(f"{name}.patch", mail(f"[PATCH] {name}")) for name in "abc"]
    assert each("--each", *names, *on_toy, "--out", "out")[0].exit_code == 1
    pause = Pause(tmp_path)
    pause.armed.touch()
    shim("git", f'case "$*" in *" apply "*) {pause.shell}; esac; exec "$real" "$@"')
    with subprocess.Popen(
        [sys.executable, "-m", "kpatch_lab", "run", "--each", *names, *on_toy, "--out", "out"],
        env={**os.environ, "BATCH": str(tmp_path)},
        stderr=subprocess.PIPE,
    ) as batch:
        wait_for(pause.reached.exists, "the first series", 60)
        batch.send_signal(signum)
        assert b"Traceback" not in batch.communicate(timeout=60)[1]
    wait_for(lambda: not processes_with(f"BATCH={tmp_path}"), "its processes to end", 30)

    assert batch.returncode == (130 if signum == signal.SIGINT else -signum)
    assert not [*Path("out").glob("*/result.json"), *Path("out").glob("*/report.html")]
    state = "interrupted" if signum == signal.SIGINT else "pending"
    assert f"3 series: 3 {state}" in Path("out/index.html").read_text()
