"""A struct's change of layout in words."""

from kpatch_lab.verdict.result import StructChange

MEASURES = {
    "size": "size",
    "holes": "holes",
    "hole_bytes": "bytes in holes",
    "padding": "padding",
    "cache_lines": "cache lines",
}


def measure(change: StructChange, key: str) -> tuple[int, ...]:
    """Its values before and after, or the one value that it has."""
    sides = (side for side in (change.before, change.after) if side)
    return tuple(dict.fromkeys(getattr(side, key) for side in sides))


def fate(change: StructChange) -> str:
    return "new" if not change.before else "gone" if not change.after else ""


def struct_line(change: StructChange) -> str:
    where = change.arch + (f", patch {change.patch}" if change.patch else "")
    said = [fate(change)] if fate(change) else []
    for key, name in MEASURES.items():
        values = measure(change, key)
        if len(values) > 1 or (values and key == "size"):
            said.append(f"{name} {' -> '.join(map(str, values))}")
    return f"{change.name} ({where}): {', '.join(said)}"
