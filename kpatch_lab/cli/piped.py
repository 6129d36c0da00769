"""Files that come through a pipe, which gives its text only once and only to this process."""

import os
import re
from pathlib import Path

from kpatch_lab.core.errors import InputError

_DESCRIPTOR = re.compile(r"/dev/stdin|/(dev|proc/[\w-]+)/fd/\d+")
_MOST_MIB = 64


def rereadable(name: str) -> str:
    """`name`, or for a pipe a copy in the cache, whose path ends as the pipe's does."""
    whole = os.path.abspath(name)
    is_plain = os.path.isfile(name) and not _DESCRIPTOR.fullmatch(whole)
    if is_plain or os.path.isdir(name) or not os.path.exists(name):
        return name
    from kpatch_lab.core.cache import Cache, digest

    try:
        with open(name, "rb") as pipe:
            data = pipe.read((_MOST_MIB << 20) + 1)
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from error
    if len(data) > _MOST_MIB << 20:
        raise InputError(f"{name} gives over {_MOST_MIB} MiB. Save it as a file, and name that.")
    below = whole.lstrip("/")

    def fill(entry: Path) -> None:
        (entry / below).parent.mkdir(parents=True, exist_ok=True)
        (entry / below).write_bytes(data)

    # Stored verdicts and bisections go by their inputs' paths, so the same text gets the same one.
    return str(Cache.open().entry("piped", digest(below, data), fill) / below)
