"""Damage in a file that a patch adds. No tree can show it, since there is no context to match."""

import hashlib
import re

from kpatch_lab.series.diff import MAILER, Diff

_NEW_BLOB = re.compile(rb"index 0+\.\.([0-9a-f]{7,40})")
_USES_TABS = re.compile(rb"\.[chS]$|/(?:Makefile|Kbuild|Kconfig)[^/]*$")


def damage_in_new_files(diff: Diff) -> str:
    """People edit patches, so a wrong blob id counts only beside the signs of a mail client."""
    hunks = {hunk.start: hunk for hunk in diff.hunks}
    for header in diff.files:
        blob = _NEW_BLOB.fullmatch(diff.lines[header[-3]]) if len(header) > 3 else None
        if not blob or not (hunk := hunks.get(header[-1] + 1)):
            continue
        rows = diff.lines[hunk.start + 1 : hunk.stop]
        content = b"".join(row[1:] + b"\n" for row in rows if row.startswith(b"+"))
        if rows and rows[-1].startswith(b"\\"):
            content = content[:-1]
        name = diff.lines[header[-1]].removeprefix(b"+++ b/").rstrip()
        if b"\xc2\xa0" in content:
            how = "spaces were turned into no-break spaces (U+00A0)"
        elif _USES_TABS.search(b"/" + name) and b"\t" not in content and b"\n    " in content:
            how = "tabs were turned into spaces"
        else:
            continue
        digest = hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False)
        if not digest.hexdigest().startswith(blob[1].decode()):
            return (
                f"it is whitespace-damaged: in {name.decode(errors='replace')}, hunk 1, {how}, "
                f"and the file is not the one that its `index` line names. {MAILER}"
            )
    return ""
