"""The edits and patches that the lab and its peer are timed on."""

import random
import re
import secrets
from dataclasses import dataclass
from itertools import islice

from drawn_changes import between_releases

from kpatch_lab.build.kernel import Kernel

OLDER = "6.12.107"
PATCHES = 20
_HEADER, _LAST_LINE = "include/net/dst.h", "#endif /* _NET_DST_H */\n"


@dataclass(frozen=True)
class Edit:
    """It makes the kernel show a word that no cache has seen."""

    work: str
    path: str
    old: str
    new: str  # with {word}
    command: str

    def applied(self, text: str) -> tuple[str, str]:
        if text.count(self.old) != 1:
            raise SystemExit(f"{self.path} has not one {self.old}")
        word = secrets.token_hex(6)
        return word, text.replace(self.old, self.new.format(word=word))


IN_A_MODULE = Edit(
    "an edit of a file system, to a check's result",
    "fs/ext4/sysfs.c",
    '"supported\\n"',
    '"supported {word}\\n"',
    "cat /sys/fs/ext4/features/lazy_itable_init",
)
BUILT_IN = Edit(
    "an edit of a built-in file, to a check's result",
    "kernel/ksysfs.c",
    '"%d\\n", file_caps_enabled',
    '"%d {word}\\n", file_caps_enabled',
    "cat /sys/kernel/fscaps",
)


def unseen(text: str) -> str:
    """So that no cache has the object."""
    return f'{text}static const char bench[] __used = "{secrets.token_hex(6)}";\n'


def real_changes(newer: str, kernel: Kernel, builds, seed: int) -> dict[str, str]:
    """Files of the older release, each from another directory that `kernel` has.

    `builds` says whether the newer release builds with that file alone put back.
    """
    seen: set[str] = set()

    def drawn():
        for change in between_releases(OLDER, newer, seed):
            path, directory = change.name, "/".join(change.name.split("/")[:-1][:2])
            is_new = path in kernel.compiled_files and directory not in seen
            if is_new and builds(path, text := change.old[path]):
                seen.add(directory)
                yield path, text

    return dict(islice(drawn(), PATCHES))


def with_declaration(read, at_the_end: bool) -> tuple[str, str]:
    """A header, and its text with a new prototype: at its end, or beside another of them."""
    text, new = read(_HEADER), f"void dst_{secrets.token_hex(4)}(struct dst_entry *dst);\n"
    if at_the_end:
        return _HEADER, text.replace(_LAST_LINE, new + _LAST_LINE)
    ends = [found.end() for found in re.finditer(r"^(?:void|int) \w+\(.*\);\n", text, re.M)]
    at = random.Random(0).choice(ends)
    return _HEADER, text[:at] + new + text[at:]
