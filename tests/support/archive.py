"""A real public-inbox archive on loopback."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass

from kpatch_lab.core import process

_LIST = "list@example.org"
# One process for many mails, since public-inbox-mda takes one and is slow to start.
_DELIVER = """
use PublicInbox::Config; use PublicInbox::InboxWritable; use PublicInbox::Eml;
my $inbox = PublicInbox::Config->new->lookup_name('all');
my $importer = PublicInbox::InboxWritable->new($inbox)->importer(0);
$importer->add(PublicInbox::Eml->new($_)) or die for split /\\0/, join "", <STDIN>;
$importer->done;
"""
# public-inbox takes a listening socket as descriptor 3, in the manner of systemd.
_LISTEN = (
    "import os, sys; os.dup2(0, 3); os.environ.update(LISTEN_FDS='1', LISTEN_PID=str(os.getpid()));"
    "os.execvp(sys.argv[1], sys.argv[1:])"
)


@dataclass
class Archive:
    site: str
    env: dict

    @property
    def url(self):
        return f"{self.site}/all"

    def deliver(self, *mails):
        argv = ["perl", "-e", _DELIVER]
        subprocess.run(argv, input=b"\0".join(mails), env=self.env, check=True, timeout=120)


@contextmanager
def running_archive(directory, *mails):
    httpd = process.require("public-inbox-httpd", "public-inbox")
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(directory),
        "PI_CONFIG": str(directory / "config"),
    }
    with socket.create_server(("127.0.0.1", 0)) as listener, (directory / "log").open("wb") as log:
        archive = Archive(f"http://127.0.0.1:{listener.getsockname()[1]}", env)
        init = ["public-inbox-init", "-V2", "-j1", "all", directory / "all", archive.url, _LIST]
        process.output(init, env=env)
        archive.deliver(*mails)
        argv = [sys.executable, "-c", _LISTEN, httpd, "-W0"]
        with process.started(argv, env=env, stdin=listener.fileno(), stdout=log) as server:
            yield archive
            server.kill()
