"""A mail that ends between two hunks is a valid patch. Only its diffstat knows better."""

import re
from bisect import bisect
from collections import Counter

from kpatch_lab.core.text import counted
from kpatch_lab.series.diff import Diff

ROW = re.compile(rb"^ (\S[^|\n]*+)\|( +)(?:(\d{1,9})(?: [-+]*)?|Bin.*)$", re.M)
_TOTALS = re.compile(
    rb"^ (\d{1,9}) files? changed(?:, (\d{1,9}) insertions?\(\+\))?"
    rb"(?:, (\d{1,9}) deletions?\(-\))?$",
    re.M,
)
_SUMMARY = re.compile(
    rb"^ (?:create mode|delete mode|mode change|rename|copy|rewrite) .*[\d%].*$", re.M
)
_ENDING = re.compile(rb"--\s*$|(?:base-commit|change-id|prerequisite-[a-z]+-id): ")


def without_diffstat(notes: bytes) -> bytes:
    return b"\n".join(
        line
        for line in notes.split(b"\n")
        if not any(pattern.match(line) for pattern in (ROW, _TOTALS, _SUMMARY))
    )


class Diffstat:
    """The one in `notes`, beside what the diff really has."""

    def __init__(self, notes: bytes, diff: Diff) -> None:
        self._diff = diff
        totals = _TOTALS.findall(notes) or [(0, 0, 0)]
        self._files, self._added, self._removed = (int(count or 0) for count in totals[-1])
        self._rows = ROW.findall(notes)[-self._files :]
        starts = [header[0] for header in diff.files]
        self._marks = [Counter[bytes]() for _ in starts]  # for each file
        for hunk in diff.hunks if self._files and starts else ():
            lines = diff.lines[hunk.start : hunk.stop]
            self._marks[bisect(starts, hunk.start) - 1].update([line[:1] for line in lines])
        self._counts = [marks[b"+"] + marks[b"-"] for marks in self._marks]

    @property
    def excess(self) -> str:
        """What it counts, if that is more than the diff has."""
        lines, files = sum(self._counts), len(self._counts)
        if files >= self._files and lines >= self._added + self._removed:
            return ""
        return (
            f"its diffstat counts {self._added + self._removed} changed lines in "
            f"{counted(self._files, 'file')}, and its diff has {lines} in {files}"
        )

    @property
    def shows_a_cut(self) -> bool:
        """Whether losing its end would leave this diff. If not, the diffstat is merely stale."""
        diff, counts = self._diff, self._counts
        after = diff.lines[diff.end :]
        if not self.excess or any(map(_ENDING.match, after)):
            return False
        if not counts:
            return True
        total = sum(self._marks, Counter[bytes]())
        if total[b"+"] > self._added or total[b"-"] > self._removed or len(counts) > self._files:
            return False
        header = [diff.lines[at] for at in diff.files[-1]]
        by_git = header[0].startswith(b"diff --git ")
        if len(self._rows) == self._files and not self._rows_allow_a_cut(header[0], by_git):
            return False
        # A cut leaves nothing after the last hunk. An mbox adds an empty line, but so do people,
        # who also drop the index line that they have made wrong.
        by_hand = after and not any(line.startswith(b"index ") for line in header)
        return len(counts) < self._files or not by_hand

    def _rows_allow_a_cut(self, last_header: bytes, by_git: bool) -> bool:
        *whole, last = self._counts
        # Only git's diffstat has the diff's order, and no padding before its widest number.
        if any(padding == b" " for _, padding, _ in self._rows):
            if not by_git:
                return False  # quilt has made the diff anew
            name = self._rows[-1][0].strip().removeprefix(b"...")
            if len(self._counts) < self._files and last_header.endswith(b" b/" + name):
                return False
        rows = Counter(int(count or 0) for _, _, count in self._rows)
        rows.subtract(whole)
        return min(rows.values()) >= 0 and max(+rows, default=0) >= last
