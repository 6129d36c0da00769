"""Fetching a bug, from a dashboard on loopback."""

import gzip
from dataclasses import replace

import pytest

from kpatch_lab.core.cache import Cache
from kpatch_lab.core.errors import InputError, LabError
from kpatch_lab.crash.bug_report import read_bug_report
from kpatch_lab.prepare.plan import Plan, ReproPlan
from kpatch_lab.prepare.trees import prepare_trees
from kpatch_lab.repro.regression import guilty_commit, reply, trailers
from kpatch_lab.repro.syzbot import bug_files, reported_commit, reported_history, with_its_machine
from kpatch_lab.series.model import Series
from kpatch_lab.series.remote.syzbot import fetching
from kpatch_lab.series.remote.syzbot.address import bug_address
from kpatch_lab.series.remote.syzbot.listing import ListedCrash
from kpatch_lab.series.userrepo import UserRepository
from kpatch_lab.verdict.trials import Trial, tally
from tests.support.command import lab
from tests.support.inputs import write
from tests.support.loopback import noting
from tests.support.syzbot import CREDIT, EXTID, REPORT, dashboard

COMMIT, OLDER = "a" * 40, "b" * 40
C = "#include <stdio.h>\nint main(void) { return 0; }\n"


@pytest.fixture
def board(repo, monkeypatch):
    monkeypatch.setattr(fetching, "PAUSE", 0)
    with dashboard(repo.path / ".git") as board:
        monkeypatch.setenv("KPATCH_LAB_SYZBOT", board.url)
        yield board


def fetched(name, refresh=False):
    return bug_files(bug_address(name), None, refresh).syzbot


def mail(board, host=None):
    host = host or board.url
    return (
        "From: syzbot <syzbot@example.org>\nTo: list@example.org\nMessage-ID: <1@example.org>\n"
        'CC: "Pond, The" <pond@example.org>,\n\tlist@example.org\n'
        f"Subject: [syzbot] a crash\n\nHEAD commit:    {OLDER[:12]} Merge\n"
        f"dashboard link: {board.link}\nkernel config:  {host}/text?tag=config&x=1\n"
        f"C reproducer:   {host}/text?tag=c&x=1\nkernel image: {host}/assets/image.xz\n"
        f"Reported-by: {CREDIT}\n\n{REPORT}"
    )


@pytest.mark.parametrize(
    "form",
    ["{link}", " <{link}#top>\n", "{id}", "{ID}", "syzbot+{id}@syzkaller.appspotmail.com"],
)
def test_each_way_to_name_a_bug(board, form):
    assert bug_address(form.format(link=board.link, id=EXTID, ID=EXTID.upper())).link == board.link


def test_the_best_crash_is_taken_and_kept(board):
    board.add_crash("c" * 40)
    board.add_crash("d" * 40, c="stale", stale=True)
    board.add_crash("e" * 40, syz="getpid()")
    board.add_crash(COMMIT, {"kernel image": b"x"}, "ci-gce-386", c=C)
    board.more = {"cause-commit": {"hash": OLDER, "title": "pond: x"}, "later-key": 1}
    bug = fetched(EXTID)

    assert (bug.commit, bug.reproducer.read_text(), bug.cause) == (COMMIT, C, (OLDER, "pond: x"))
    assert fetching.fetch_asset("image", bug.assets["kernel image"]).read_bytes() == b"x"
    report = read_bug_report(bug.report)
    assert (report.function, report.user_arch, report.reported_by) == ("pond_write", "i386", CREDIT)
    assert {own.headers["User-Agent"].partition("/")[0] for own in board.requests} == {"kpatch_lab"}

    board.requests.clear()
    board.crashes.pop()
    assert (fetched(board.link), board.requests) == (bug, [])
    assert fetched(board.link, refresh=True).reproducer.name == "repro.syz"


def test_requests_keep_a_second_apart(board, monkeypatch):
    pauses = []
    monkeypatch.setattr(fetching, "PAUSE", 1000)
    monkeypatch.setattr(fetching.time, "sleep", pauses.append)
    board.add_crash(COMMIT, c=C)
    fetched(EXTID)

    assert [pause > 900 for pause in pauses] == [False] + [True] * (len(board.requests) - 1)


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_a_mail_means_its_own_crash(board, saved):
    board.add_crash(COMMIT, c="newer")
    board.add_crash(OLDER, c=C)
    files = bug_files(path := write("mail.eml", saved(mail(board))), None, False)

    assert (files.syzbot.commit, files.reproducer.read_text(), files.report) == (OLDER, C, path)
    assert files.syzbot.assets == {"kernel image": f"{board.url}/assets/image.xz"}

    tags = trailers(read_bug_report(path), (COMMIT, 'pond: "x"'))
    draft = reply(ReproPlan(report=path), "x", "Linux", tally([Trial(titles=("x",))], "x"), tags)
    assert b"Subject: Re: [syzbot] a crash\n" in draft
    assert b"In-Reply-To: <1@example.org>\n" in draft
    assert b"Cc: list@example.org, pond@example.org\n" in draft
    assert draft.decode().endswith(f'{board.link}\nFixes: aaaaaaaaaaaa ("pond: "x"")\n')


def test_a_mail_cannot_send_the_lab_to_another_host(board, monkeypatch):
    board.add_crash(OLDER, c=C)
    with dashboard() as other:
        with pytest.raises(InputError, match="not syzbot's"):
            bug_files(write("mail.eml", mail(board, other.url)), None, False)
        with pytest.raises(InputError, match="KPATCH_LAB_SYZBOT"):
            bug_files(write("mail.eml", mail(other)), None, False)
        assert other.requests == []


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        ({}, "has no reproducer"),
        ({"c": C, "config": 'CONFIG_LOCALVERSION="$(shell id)"\n'}, "holds a command"),
        ({"c": C, "config": "CONFIG_MIPS=y\n"}, "no architecture"),
        ({"c": C, "report": "nothing\n"}, "holds no kernel report"),
        ({"syz": "getpid()\n"}, "--syz-execprog"),
    ],
)
def test_what_cannot_be_run_is_refused_with_its_cause(board, texts, cause):
    board.add_crash(COMMIT, **texts)
    done = lab("repro", board.link)

    assert (done.exit_code, cause in done.stderr) == (2, True), done.stderr


def test_a_wrong_name_is_refused(board):
    assert "There is no bug at" in lab("repro", "f" * 20).stderr
    assert "/bug?extid=" in lab("repro", f"{board.url}/upstream").stderr


def test_the_config_says_which_guest_it_is(board):
    board.add_crash(COMMIT, c=C, config="CONFIG_ARM64=y\n")
    plan = ReproPlan(syzbot=fetched(EXTID))

    with noting() as said:
        assert with_its_machine(plan).arch == ("arm64",)
        assert with_its_machine(replace(plan, arch=("arm64",))).arch == ("arm64",)
        assert with_its_machine(replace(plan, arch=("s390x",))).arch == ("s390x",)
    assert said == ["syzbot saw this on arm64, so it may not show on s390x."]


@pytest.mark.parametrize(
    "listed",
    ["git://git.kernel.org/x.git", f"https://git.kernel.org/x.git/log/?id={COMMIT}"],
)
def test_the_repository_of_a_crash(listed):
    assert ListedCrash(git=listed).repository == "https://git.kernel.org/x.git"


def test_the_commit_is_fetched_alone_and_its_history_when_needed(board, repo):
    for number in range(3):
        repo.commit(f"step {number}", {"step": str(number)})
    board.add_crash(repo.git("rev-parse", "HEAD^"), c=C)
    bug = fetched(EXTID)
    board.requests.clear()
    assert (reported_commit(bug, repo.path), board.requests) == (bug.commit, [])

    trees = prepare_trees(Cache.open(), Series(""), Plan(base=reported_commit(bug, None)))
    assert (trees.store.read(trees.base, "step"), trees.found.is_trusted) == (b"1", False)

    clone, commits = reported_history(bug, None, "6.12")
    assert UserRepository(clone).text("log", "--format=%s", commits) == "step 1\nstep 0"
    assert UserRepository(clone).text("tag") == ""


def test_the_guilty_commit_must_lead_to_the_base(repo):
    for subject in ("bug", "fix"):
        repo.commit(subject, {"step": subject})
    plan = ReproPlan(base="HEAD^", fixes="HEAD^")

    assert guilty_commit(plan, [repo.path]) == (repo.git("rev-parse", "HEAD^"), "bug")
    with pytest.raises(InputError, match="not in the history"):
        guilty_commit(replace(plan, fixes="HEAD"), [repo.path])


@pytest.mark.parametrize(
    ("saved", "cause"),
    [(gzip.compress(b"From x", mtime=0), "gunzip"), ("From x".encode("utf-16"), "UTF-8")],
)
def test_a_mail_that_is_no_text_is_refused_at_once(tmp_path, saved, cause):
    (tmp_path / "mail").write_bytes(saved)

    assert cause in lab("repro", "mail").stderr


def test_only_the_network_is_fetched_from(board, repo):
    board.add_crash(repo.git("rev-parse", "HEAD"), c=C)
    board.crashes[0]["kernel-source-git"] = str(repo.path)

    with pytest.raises(LabError, match="not allowed"):
        reported_commit(fetched(EXTID), None)
