"""Words for a guest that warned, crashed or hung."""

from collections.abc import Sequence

from kpatch_lab.core.errors import GuestCrashed, GuestFailure
from kpatch_lab.crash.model import Crash, titled
from kpatch_lab.crash.reports import read_reports
from kpatch_lab.crash.text import crash_detail, crash_text

_MOST_TOLD = 3
_LONGEST_DETAIL = 16_000

Told = tuple[str, str]  # a one-line message and its detail


def describe_stop(failure: GuestFailure, console: str) -> Told:
    """From the console alone, for a guest that has gone."""
    crashes = [titled(it.kind, it.function, it.excerpt) for it in read_reports(console)]
    return describe(crashes, failure, f"The console ends with:\n{failure.console_tail}")


def describe(crashes: Sequence[Crash], failure: GuestFailure | None, post_mortem: str = "") -> Told:
    titles = list(dict.fromkeys(crash.title for crash in crashes))
    if failure is None:
        message = f"the kernel reported: {'; '.join(titles)}"
    else:
        hangs = (crash for crash in crashes if crash.is_a_hang)
        ending = next(reversed(crashes) if isinstance(failure, GuestCrashed) else hangs, None)
        message = f"{ending.title} ({failure.cause})" if ending else failure.cause
        if ending and ending not in crashes[:_MOST_TOLD]:  # warnings must not crowd it out
            crashes = [*crashes[: _MOST_TOLD - 1], ending]
    tell = crash_detail if len(crashes) == 1 and titles[0] in message else crash_text
    blocks = [tell(it.model_copy(update={"post_mortem": ""})) for it in crashes[:_MOST_TOLD]]
    blocks.append(crashes[0].post_mortem if crashes else post_mortem)
    return message, "\n\n".join(filter(None, blocks))[:_LONGEST_DETAIL]
