"""`run` and `gate` on many series, and on many hosts."""

import json
from typing import Any

import click

from kpatch_lab.cli.common import together
from kpatch_lab.cli.inputs import make_plan
from kpatch_lab.core.errors import ExitStatus, LabError
from kpatch_lab.core.finding_kind import FindingKind

many_options = together(
    click.option("--each", is_flag=True, help="Judge each SERIES apart, and write an index page."),
    click.option(
        "--patchwork", metavar="URL", help="As --each, for the series of a Patchwork project."
    ),
    click.option("--project", metavar="NAME", help="That project, as in its URL."),
    click.option(
        "--since", metavar="WHEN", help="Take those that were complete since 12h, 2d or a date."
    ),
    click.option(
        "--jobs",
        type=click.IntRange(1),
        metavar="N",
        help="Judge N series at once, as far as cores and memory allow.  "
        "[default: half the cores, or the cluster's slots]",
    ),
    click.option(
        "--scheduler", metavar="ADDRESS", help="Build and boot on the workers of this Dask cluster."
    ),
)
_FOR_ONE_SERIES = {
    "form": "--format",
    "b4": "--b4",
    "bundle": "--bundle",
    "on_failure": "--on-failure",
    "pick": "--pick",
}


def asks_for_many(given: dict[str, Any]) -> bool:
    queue = [given.get(name) is not None for name in ("patchwork", "project", "since")]
    many = given.get("each") or any(queue)
    if any(queue) and not all(queue):
        raise click.UsageError("--patchwork, --project and --since go together.")
    if given.get("jobs") and not many:
        raise click.UsageError("--jobs goes with --each or --patchwork.")
    if many and not (given["series"] or any(queue)):
        raise click.UsageError("--each needs at least one SERIES.")
    if many and (named := [flag for name, flag in _FOR_ONE_SERIES.items() if given.get(name)]):
        raise click.UsageError(f"{named[0]} is for one series, and does not go with many.")
    return bool(many)


def judge_many(command: str, given: dict[str, Any]) -> ExitStatus:
    from kpatch_lab.batch.schedule import Batch, forget_index
    from kpatch_lab.core.escaping import plain
    from kpatch_lab.prepare.plan import PLANS
    from kpatch_lab.report import index

    entries, statuses = [], set()
    forget_index(given["out"])
    plan = make_plan(PLANS[command], given | {"series": (*given["series"], *_queued(given))})
    source = f"{given['patchwork']} {given['project']}" if given["patchwork"] else ""
    batch = Batch.of(plan, source)
    for entry in batch.run(given["jobs"]):
        assert entry.result
        entries.append(entry)
        refused = any(finding.kind is FindingKind.INPUT for finding in entry.result.findings)
        statuses.add(ExitStatus.BAD_INPUT if refused else entry.result.verdict.exit_status)
        text = index.line(entry).encode(errors="backslashreplace")
        click.echo(text, err=given["as_json"])
        if given["as_json"]:
            place = {"input": entry.name, "folder": str(batch.directory / entry.directory)}
            click.echo(json.dumps(entry.result.model_dump(mode="json", by_alias=True) | place))
    click.echo(plain(f"\n{index.tally(entries)}\n{batch.index_page}"), err=given["as_json"])
    return min(statuses - {ExitStatus.PASS}, default=ExitStatus.PASS)


def _queued(given: dict[str, Any]) -> list[str]:
    if given["patchwork"] is None:
        return []
    from kpatch_lab.series.remote.patchwork_queue import completed_series, parse_since

    since = parse_since(given["since"])
    found = completed_series(given["patchwork"], given["project"], since)
    if not found and not given["series"]:
        raise LabError(f"No series of {given['project']} was completed since {since:%F %R} UTC.")
    return found
