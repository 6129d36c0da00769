"""Resolves a config with the tree's own kconfig, and explains an option that did not survive."""

import re
from pathlib import Path

from kpatch_lab.build.config.request import Config, ConfigRequest, format_options
from kpatch_lab.build.failure import BuildFailed
from kpatch_lab.build.workspace import Workspace
from kpatch_lab.core.cache import digest
from kpatch_lab.core.errors import suggestion
from kpatch_lab.source.c.files import grep
from kpatch_lab.source.store import GitStore, Source

# Resolving happens beside .config, whose time would otherwise set off a rebuild.
_SCRATCH = ".config.lab"
_PROBE = "KPATCH_LAB_PROBE"


def resolve(workspace: Workspace, request: ConfigRequest, start: Config | None) -> str:
    """The .config for the checked-out tree, from `start` or else from the profile.

    Options that become visible, or that a series adds, get their defaults, as on a user's
    machine.
    """
    scratch = workspace.objects / _SCRATCH
    if start is None:
        (workspace.objects / ".profile").write_text(format_options(request.profile))
        _conf(workspace, "KCONFIG_ALLCONFIG=.profile", "allnoconfig")
        text = scratch.read_text(encoding="utf-8")
    else:
        text = format_options(start)
    # kconfig takes the last mention of an option, and of a choice.
    scratch.write_text(text + format_options(request.required), encoding="utf-8")
    _conf(workspace, "olddefconfig")
    return scratch.read_text(encoding="utf-8")


def defined_options(store: GitStore, source: Source) -> set[str]:
    return _options(store, source, r"^\s*(menu)?config\s", r"config\s+(\w+)")


def tristate_options(store: GitStore, source: Source) -> set[str]:
    lines = r"^\s*((menu)?config\s|(def_)?tristate\b)"
    return _options(store, source, lines, r"config\s+(\w+).*\n\s*(?:def_)?tristate")


def _options(store: GitStore, source: Source, lines: str, name: str) -> set[str]:
    """What the pattern `name` finds among the Kconfig lines that match `lines`."""

    def find(into: Path) -> None:
        names = re.findall(name, _grep(store, source, "-E", lines), re.A)
        (into / "names").write_text("\n".join(names))

    directory = store.cache.entry("options", digest(source.tree, name), find)
    return set((directory / "names").read_text().split())


def explain(workspace: Workspace, source: Source, name: str, wanted: str, config: Config) -> str:
    """Why the checked-out tree, configured as `config`, does not give `name` its value."""
    store = workspace.store
    found = config.get(name, "n")
    heading = f"CONFIG_{name}={wanted} did not survive olddefconfig"
    definitions = _grep(store, source, "-A25", "-E", rf"^\s*(menu)?config\s+{name}\s*$")
    if not definitions:
        known = defined_options(store, source)
        nearest = suggestion(f"CONFIG_{name}", (f"CONFIG_{option}" for option in known))
        return f"{heading}: this tree has no such option.{nearest}"
    if wanted != "n" and (unmet := _unmet_dependency(workspace, source, name, config)):
        return f"{heading}: it depends on {unmet}"
    turned_on = wanted in ("n", "m") and found == "y"
    if turned_on and (selecting := _selected_by(store, source, name, config)):
        return f"{heading}: it is selected by {', '.join(selecting)}"
    entry = re.split(r"\n(?:\s*help\s*\n|\n|--\n)", definitions)[0]
    prompt = re.search(r"^\s*(bool|tristate|int|hex|string|prompt)\s+[\"']", entry, re.M)
    hint = "" if prompt else " It has no prompt, so only other options can set it."
    return f"{heading}: it became {found}.{hint} Its definition is:\n{entry}"


def _unmet_dependency(
    workspace: Workspace, source: Source, name: str, config: Config
) -> str | None:
    """kconfig prints an option's whole dependency, with values, when it is wrongly selected."""
    top = workspace.store.read(source, "Kconfig").decode(errors="replace")
    probe = workspace.objects / "Kconfig.lab"
    probe.write_text(f"{top}\nconfig {_PROBE}\n\tdef_bool y\n\tselect {name}\n", encoding="utf-8")
    (workspace.objects / _SCRATCH).write_text(format_options(config), encoding="utf-8")
    said = workspace.make(
        f"KCONFIG_CONFIG={_SCRATCH}", f"KBUILD_KCONFIG={probe.name}", "olddefconfig"
    ).log
    unmet = re.search(rf"dependencies detected for {name}\n\s*Depends on \[[nm]\]: (.*)", said)
    return unmet[1] if unmet else None


def _selected_by(store: GitStore, source: Source, name: str, config: Config) -> list[str]:
    selecting = []
    owner = ""
    pattern = rf"^\s*((menu)?config\s|select\s+{name}(\s|$))"
    for line in _grep(store, source, "-E", pattern).splitlines():
        keyword, _, rest = " ".join(line.split()).partition(" ")
        if keyword != "select":
            owner = rest
        elif config.get(owner, "n") != "n":
            selecting.append(f"CONFIG_{owner}")
    return sorted(set(selecting))


def _grep(store: GitStore, source: Source, *args: str) -> str:
    return grep(store, source, ["-h", *args], ["*Kconfig*", ":!Documentation", ":!scripts/kconfig"])


def _conf(workspace: Workspace, *args: str) -> None:
    result = workspace.make(f"KCONFIG_CONFIG={_SCRATCH}", *args)
    if result.returncode:
        raise BuildFailed(result.log)
