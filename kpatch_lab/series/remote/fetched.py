"""What a fetch gives."""

import re
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Fetched:
    mboxrd: bytes = field(repr=False)
    origin: str
    message_id: str | None = None  # the mail that the user named, without angle brackets

    @property
    def mail_count(self) -> int:
        return len(re.findall(rb"^From ", self.mboxrd, re.M))
