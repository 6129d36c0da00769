"""Measurements and function sizes in words."""

from statistics import fmean

from kpatch_lab.report.summary import architectures, counted
from kpatch_lab.verdict.result import Cost, Measurement, Result, SizeChange

COLUMNS = ("measurement", "unit", "base", "patched", "change")
_MOST_FUNCTIONS = 20


def cost_rows(result: Result) -> list[tuple[str, ...]]:
    several = len(architectures(result)) > 1
    return [
        (
            f"{it.label} ({it.arch})" if several else it.label,
            f"{it.unit} per {it.per}" if it.per else it.unit,
            _mean(it.base),
            _mean(it.patched),
            _change(it),
        )
        for it in result.measurements
    ]


def cost_lines(result: Result) -> list[str]:
    return ["{2} -> {3} {1}, {4}: {0}".format(*row) for row in cost_rows(result)]


def size_lines(result: Result, *, whole: bool = False) -> list[str]:
    lines = []
    for arch in dict.fromkeys(it.arch for it in result.sizes):
        own = [it for it in result.sizes if it.arch == arch]
        shown = own if whole else own[:_MOST_FUNCTIONS]
        total = f"{sum(map(_growth, own)):+} bytes in {counted(len(own), 'function')} ({arch})"
        lines.append(total + (f"; the largest {len(shown)}:" if shown != own else ":"))
        lines += [f"{_growth(it):+6}  {it.function}  ({_sizes(it)})" for it in shown]
    return lines


def _growth(change: SizeChange) -> int:
    return (change.after or 0) - (change.before or 0)


def _sizes(change: SizeChange) -> str:
    if change.before is None or change.after is None:
        return "new" if change.before is None else "gone"
    return f"{change.before} -> {change.after}"


def _mean(values: tuple[float, ...]) -> str:
    if not values:
        return "-"
    mean = fmean(values)
    return f"{mean:,.0f}" if abs(mean) >= 1e5 else f"{mean:,.1f}" if mean >= 100 else f"{mean:.4g}"


def _change(measured: Measurement) -> str:
    if measured.interval is None:
        return "not compared"
    span = "{:+.2f}% to {:+.2f}%".format(*measured.interval)
    said = measured.outcome is Cost.NO_DIFFERENCE
    return f"no difference shown ({span})" if said else f"{measured.percent:+.2f}% ({span})"
