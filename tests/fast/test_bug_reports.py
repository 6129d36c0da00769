"""What `repro` reads: reports in the forms that they arrive in, and reproducers."""

import quopri
from pathlib import Path

import pytest

from kpatch_lab.checks.reproducer import refuse_unfit
from kpatch_lab.core.errors import InputError
from kpatch_lab.crash.bug_report import read_bug_report

TITLE = "KASAN: slab-use-after-free in lab_read"
TRACE = """\
BUG: KASAN: slab-use-after-free in lab_peek fs/lab.c:10 [inline]
BUG: KASAN: slab-use-after-free in lab_read+0x41/0x90 fs/lab.c:31
Read of size 8 at addr ffff888012345678 by task repro/77

CPU: 1 UID: 0 PID: 77 Comm: repro Not tainted 6.12.0-rc5-00005-g0123456789ab #0
Call Trace:
 <TASK>
 lab_read+0x41/0x90 fs/lab.c:31
 </TASK>
"""


def bot_mail(commit, links=""):
    return (
        "From bot Thu Jan  1 00:00:00 2026\nFrom: bot <bot@example.org>\nSubject: [bot] a crash\n\n"
        f"HEAD commit:    {commit} Merge tag 'x'\ngit tree:       upstream\n"
        f"kernel config:  https://example.org/x/.config?x=1a\n{links}userspace arch: i386\n"
        f"Reported-by: bot+1@example.org\n\n{TRACE}\n"
    )


def read(data):
    Path("report").write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_bug_report(Path("report"))


@pytest.mark.parametrize(
    "form",
    [
        TRACE,
        TRACE.replace("\n", "\r\n").encode("utf-8-sig"),
        TRACE.encode("utf-16"),
        TRACE.replace(" ", "\xa0"),
        "I saw this:\n" + "".join(f"> {line}" for line in TRACE.splitlines(True)),
        b"From: a@example.org\nContent-Transfer-Encoding: quoted-printable\n\n"
        + quopri.encodestring(TRACE.encode()),
    ],
)
def test_a_trace_in_any_form(form):
    report = read(form)
    assert (report.title, report.commit) == (TITLE, "0123456789ab")


def test_the_follow_up_that_brings_the_reproducer_counts():
    links = (
        "syz repro:      [OBSOLETE] https://example.org/x/repro.syz?x=2\n"
        "C reproducer:   https://example.org/x/repro.c?x=3\n"
    )
    report = read(bot_mail("a" * 12) + bot_mail("b" * 12, links) + bot_mail("c" * 12))
    assert (report.title, report.commit, report.git_tree) == (TITLE, "b" * 12, "upstream")
    assert (report.user_arch, report.reported_by) == ("i386", "bot+1@example.org")
    assert report.links == {
        "kernel config": "https://example.org/x/.config?x=1a",
        "C reproducer": "https://example.org/x/repro.c?x=3",
    }


def test_text_without_a_trace_is_refused():
    with pytest.raises(InputError, match="holds no kernel report"):
        read("It crashes on my laptop.\n")


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [("r.c", " \n", "empty"), ("r.syz", "open()", "syz-prog2c"), ("r.c", "<html>", "web page")],
)
def test_what_is_no_reproducer(name, text, said):
    Path(name).write_text(text)
    with pytest.raises(InputError, match=said):
        refuse_unfit(Path(name))
