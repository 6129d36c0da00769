"""A syzbot dashboard and a git server on loopback."""

import json
import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.loopback import Reply, serving

EXTID = "0123456789abcdef0123"
CREDIT = f"syzbot+{EXTID}@example.org"
CONFIG = "CONFIG_X86_64=y\nCONFIG_HAVE_X=y\n"
REPORT = """BUG: kernel NULL pointer dereference, address: 0000000000000000
Oops: Oops: 0002 [#1] SMP KASAN
CPU: 0 UID: 0 PID: 5012 Comm: syz-executor Not tainted 6.12.0-syzkaller #0
RIP: 0010:pond_write+0x31/0x80 drivers/misc/pond.c:15
Call Trace:
 <TASK>
 vfs_write+0x1c2/0x9a0 fs/read_write.c:681
 ksys_write+0x12b/0x250 fs/read_write.c:736
 do_syscall_x64 arch/x86/entry/common.c:52 [inline]
 do_syscall_64+0xcd/0x250 arch/x86/entry/common.c:83
 entry_SYSCALL_64_after_hwframe+0x77/0x7f
 </TASK>
"""
_FIELDS = {
    "c": "c-reproducer",
    "syz": "syz-reproducer",
    "config": "kernel-config",
    "report": "crash-report-link",
}


@dataclass
class Dashboard:
    url: str
    requests: list
    repository: Path | None
    files: dict = field(default_factory=dict)
    crashes: list = field(default_factory=list)
    rows: list = field(default_factory=list)
    more: dict = field(default_factory=dict)  # of the JSON

    @property
    def link(self):
        return f"{self.url}/bug?extid={EXTID}"

    def add_crash(self, commit, assets=None, manager="ci-upstream", stale=False, **texts):
        """`texts` are c, syz, config and report."""
        texts = {"config": CONFIG, "report": REPORT} | texts
        links = {name: f"/text?tag={name}&x={len(self.crashes)}" for name in texts}
        self.files |= {links[name]: text.encode() for name, text in texts.items()}
        crash = {"kernel-source-git": f"{self.url}/linux.git", "kernel-source-commit": commit}
        self.crashes.append(crash | {_FIELDS[name]: link for name, link in links.items()})
        cells = [f'<a href="{link.replace("&", "&amp;")}">x</a>' for link in links.values()]
        for name, content in (assets or {}).items():
            self.files[path := f"/assets/{len(self.files)}.xz"] = content
            cells.append(f'[<a href="{self.url}{path}">{name}</a>]')
        kind = "repro stale_repro" if stale else "repro"
        row = f'<td class="{kind}">{"".join(cells)}</td><td class="manager">{manager}</td>'
        self.rows.append(f"<tr>{row}</tr>")

    def answer(self, request):
        if request.target.startswith("/linux.git/"):
            return self._git(request)
        if request.target == f"/bug?extid={EXTID}&json=1":
            return Reply(body=json.dumps({"crashes": self.crashes} | self.more).encode())
        if request.target == f"/bug?extid={EXTID}":
            credit = CREDIT.replace("+", "&#43;")
            return Reply(body=f"<html>Reported-by: {credit}<br>{''.join(self.rows)}".encode())
        found = self.files.get(request.target)
        return Reply(404) if found is None else Reply(body=found)

    def _git(self, request):
        target = urlsplit(request.target)
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.repository),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "PATH_INFO": target.path.removeprefix("/linux.git"),
            "QUERY_STRING": target.query,
            "REQUEST_METHOD": request.method,
        }
        argv = ["git", "-c", "pack.window=0", "http-backend"]
        done = subprocess.run(argv, env=env, input=request.body, stdout=subprocess.PIPE)
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        return Reply(
            body=body, headers=dict(row.split(": ") for row in head.decode().split("\r\n"))
        )


@contextmanager
def dashboard(repository=None):
    with serving(None) as server:
        board = Dashboard(server.url, server.requests, repository)
        server.answer = board.answer
        yield board
