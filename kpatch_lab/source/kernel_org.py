"""Downloads a release tarball from kernel.org and verifies its checksum and its signature."""

import os
import re
from functools import partial
from pathlib import Path

from kpatch_lab.core import events
from kpatch_lab.core.cache import file_sha256
from kpatch_lab.core.errors import LabError
from kpatch_lab.series.remote.client import Client, NotFound, connected
from kpatch_lab.source.signature import release_keys, verify
from kpatch_lab.source.version import Version

_DEFAULT_MIRROR = "https://cdn.kernel.org/pub/linux/kernel"
_LARGEST_SMALL_FILE = 4 << 20


def download_release(wanted: Version, into: Path, stage: events.Stage) -> Path:
    if wanted.candidate:
        raise LabError("release candidates have no published checksum")
    mirror = os.environ.get("KPATCH_LAB_KERNEL_MIRROR", _DEFAULT_MIRROR).rstrip("/")
    directory = f"{mirror}/v{wanted.major}.x"
    with connected() as client:
        sums = _small_file(client, f"{directory}/sha256sums.asc")
        if sums is None:
            raise LabError(f"{directory} has no sha256sums.asc")
        name, checksum = _newest_listed(wanted, sums.decode(errors="replace"), directory)
        url, tarball = f"{directory}/{name}", into / name
        signature = _small_file(client, f"{url.removesuffix('.xz')}.sign")
        if signature is None:
            raise LabError(f"{url} has no signature")
        keys = release_keys(partial(_small_file, client))
        try:
            client.download(url, tarball, stage)
        except NotFound as error:  # the mirror's fault, not the user's
            raise LabError(str(error)) from error
    if file_sha256(tarball) != checksum:
        raise LabError(f"{url} does not match its published SHA-256")
    verify(tarball, signature, keys)
    return tarball


def _small_file(client: Client, url: str) -> bytes | None:
    """None if the server does not have it."""
    content = bytearray()
    try:
        with client.stream("GET", url) as response:
            for block in response.iter_bytes():
                content += block
                if len(content) > _LARGEST_SMALL_FILE:
                    raise LabError(f"{url} is too large for a key, a signature or checksums")
    except NotFound:
        return None
    return bytes(content)


def _newest_listed(wanted: Version, sums: str, directory: str) -> tuple[str, str]:
    listed = []
    for checksum, name, number in re.findall(
        r"^([0-9a-f]{64}) +(linux-([\d.]+)\.tar\.xz)\s*$", sums, re.M
    ):
        version = Version.parse(f"v{number}")
        if version and wanted.accepts(version):
            listed.append((version.point or 0, name, checksum))
    if not listed:
        raise LabError(f"{directory}/sha256sums.asc lists no linux-{wanted}.tar.xz")
    return max(listed)[1:]
