"""Streams a source tarball into the git store, without unpacking it."""

import lzma
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kpatch_lab.core import events, process
from kpatch_lab.core.errors import LabError
from kpatch_lab.source.store import DATE, EMAIL, NAME, GitError, GitStore

_SCRATCH_REF = "refs/import"


def import_tarball(store: GitStore, tarball: Path, stage: events.Stage) -> str:
    """Commit the files below the tarball's top folder, and return the commit."""
    argv = [*store.command(), "fast-import", "--quiet", "--done", "--force", "--depth=0"]
    with tempfile.TemporaryFile() as said:
        with (
            suppress(BrokenPipeError),  # git gave up, and says why below
            process.started(argv, stdin=subprocess.PIPE, stdout=said) as importer,
        ):
            assert importer.stdin
            try:
                importer.stdin.writelines(_import_stream(tarball, stage))
            except (tarfile.TarError, lzma.LZMAError, EOFError) as error:
                raise LabError(f"{tarball} is damaged: {error}") from error
        said.seek(0)
        text = said.read().decode(errors="replace").strip()
    if importer.returncode != 0:
        raise GitError("fast-import", text)
    return text.splitlines()[0]


def _import_stream(tarball: Path, stage: events.Stage) -> Iterator[bytes]:
    yield f"commit {_SCRATCH_REF}\nmark :1\ncommitter {NAME} <{EMAIL}> {DATE}\n".encode()
    yield b"data 6\nLinux\n"
    megabytes = tarball.stat().st_size >> 20
    with tarball.open("rb") as raw, tarfile.open(fileobj=raw, mode="r:*") as archive:
        for count, member in enumerate(archive):
            path = member.name.removeprefix("./").partition("/")[2]
            if member.issym():
                mode, data = "120000", member.linkname.encode(errors="surrogateescape")
            elif content := archive.extractfile(member):
                mode, data = "100755" if member.mode & 0o100 else "100644", content.read()
            else:
                continue
            quoted = path.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
            yield f'M {mode} inline "{quoted}"\ndata {len(data)}\n'.encode(errors="surrogateescape")
            yield data
            if count % 1000 == 0:
                stage.progress(raw.tell() >> 20, megabytes, "MiB")
    # The caller names the commit once it knows its version, so no branch is left here.
    yield f"\nget-mark :1\nreset {_SCRATCH_REF}\n\ndone\n".encode()
