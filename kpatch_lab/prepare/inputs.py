"""From what the user named to the series that is tested, with its prerequisites."""

import re
from dataclasses import replace
from pathlib import Path

from kpatch_lab.core import events
from kpatch_lab.core.errors import InputError, LabError
from kpatch_lab.core.escaping import is_message_id
from kpatch_lab.prepare.plan import Plan, RunPlan
from kpatch_lab.prepare.work_tree import with_work_tree
from kpatch_lab.series.gitrange import read_checkout
from kpatch_lab.series.mail.mbox import split_mbox
from kpatch_lab.series.mail.mime import headers_of
from kpatch_lab.series.model import Series
from kpatch_lab.series.prerequisites import resolve_prerequisites
from kpatch_lab.series.reader import read_series


def series_to_boot(plan: Plan, *, uncommitted: bool = True) -> Series:
    """Without names that is no patch at all, or with `uncommitted` the checkout of --tree."""
    if plan.stored_series:
        return plan.stored_series
    if plan.names:
        series = with_work_tree(read_series(plan.names, plan.selection))
    elif plan.revision is not None or plan.pick is not None:
        raise InputError("--revision and --pick choose within a SERIES, and none was given.")
    elif plan.tree and uncommitted:
        series = read_checkout(plan.tree, plan.base)
    else:
        series = Series(", ".join(path.resolve().name for path in plan.module) or "no series")
    return _with_prerequisites(series, plan)


def series_to_judge(plan: Plan) -> Series:
    if not (plan.stored_series or plan.names or plan.tree or plan.module):
        raise InputError(
            "Give a SERIES or a --module, or run this in a kernel checkout. "
            "--tree PATH --base REF names one elsewhere."
        )
    series = series_to_boot(plan)
    if not (plan.stored_series or plan.names or series.patches or plan.module):
        raise InputError(
            f"The files in {plan.tree} are those of {plan.base or 'HEAD'}, so there is "
            "nothing to compare. Name the commit that your work starts from with --base."
        )
    return series


def revision_to_compare(plan: RunPlan) -> Series | None:
    """--against is any input, or vN for that revision within the series' own input."""
    names, selection = plan.against, replace(plan.selection, revision=None, pick=None)
    if not names:
        return plan.stored_second
    number = re.fullmatch(r"[vV](\d{1,4})", names[0]) if len(names) == 1 else None
    if number and not Path(names[0]).exists():
        if not plan.names or "-" in plan.names:
            raise InputError(f"--against {names[0]} needs a SERIES that is a file or a thread.")
        names, selection = plan.names, replace(plan.selection, revision=int(number[1]))
    return _with_prerequisites(read_series(names, selection), plan)


def for_mail_from_b4(plan: RunPlan, mail: bytes) -> RunPlan:
    """b4 gives a checker one mail. That names the series, which is then fetched."""
    if plan.names or plan.pick is not None or plan.revision is not None:
        raise InputError("--b4 takes the series from b4: give no SERIES, --pick or --revision.")
    header = headers_of(next(split_mbox(mail), b"")).get("message-id", "").replace(" ", "")
    message_id = marked[1] if (marked := re.search(r"<([^<>]+)>", header)) else header
    if not is_message_id(message_id):
        raise InputError("--b4 needs a mail with a Message-ID on standard input.")
    # In this form it cannot be taken for a URL. It is also picked, because b4 files the answer
    # under this posting, even where the thread has a later one.
    return replace(plan, names=(f"Message-ID: <{message_id}>",), pick=message_id)


def _with_prerequisites(series: Series, plan: Plan) -> Series:
    selection = replace(plan.selection, revision=None, pick=None)
    given = [with_work_tree(read_series([name], selection)) for name in plan.requires]
    found = resolve_prerequisites(series, given, refresh=plan.refresh)
    if found.missing and not (plan.base or given):
        # Without them, a build error or a failing check would be blamed on the series.
        advice = "Give what it needs with --requires, or name a base that has it with --base."
        raise LabError("\n".join([*found.missing, advice]))
    for missing in found.missing:
        events.note(f"{missing} What you named with --base or --requires is taken to cover it.")
    return replace(series, requires=found.requires)
