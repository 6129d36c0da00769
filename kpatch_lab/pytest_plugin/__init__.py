"""The fixtures and markers of checks.

pytest loads this in every project that shares the lab's environment, so the rest is imported
only once the lab runs pytest or pytest meets a series.
"""

from pathlib import Path

import pytest

_MARKERS = (
    "proves: must fail on the base and pass with the series",
    "guest(**settings): the guest for this check, with the keys of [guest] in series.toml",
    "needs(*features, reason): skip without kvm, CONFIG_X or host-cpu:FLAG",
    "arch(*names): the check exists only on these architectures",
    "tools(*names): programs of tools/ that the guest gets, built from its kernel's tree",
    "enters(function, file): with the series, the check has to get to that kernel function",
    "evidence(kind): real or modelled",
)
_NAME = "kpatch-lab-session"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kpatch-lab")
    group.addoption(
        "--kernel-side",
        choices=("base", "patched"),
        default="patched",
        help="the kernel that a series' checks run on",
    )
    group.addoption("--kernel-arch", help="its architecture; by default the series' first")
    group.addoption(
        "--kernel",
        action="append",
        type=Path,
        metavar="PATH",
        help="run every test as a check on this prebuilt kernel; may be repeated for its parts",
    )
    group.addoption(
        "--kernel-no-sandbox",
        action="store_true",
        help="build and boot outside bubblewrap, with all your rights",
    )
    group.addoption("--kpatch-lab-channel", help="internal")


def pytest_configure(config: pytest.Config) -> None:
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)
    if config.getoption("--kernel-no-sandbox"):
        from kpatch_lab.core.confined import set_confining

        set_confining(False)
    if channel := config.getoption("--kpatch-lab-channel"):
        from kpatch_lab.pytest_plugin.sessions import LabSession

        config.pluginmanager.register(LabSession(config, channel), _NAME)
    elif config.getoption("--kernel"):
        from kpatch_lab.pytest_plugin.prebuilt import PrebuiltSession

        config.pluginmanager.register(PrebuiltSession(config), _NAME)


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    """The tests in a series' work tree are the kernel's, not the series' checks."""
    beside = collection_path.parent / "series.toml"
    return True if collection_path.name == "linux" and beside.is_file() else None


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> None:
    config = parent.config
    if config.getoption("--kpatch-lab-channel") or file_path.suffix != ".py":
        return
    directory = next((up for up in file_path.parents if (up / "series.toml").is_file()), None)
    if directory:
        from kpatch_lab.pytest_plugin.sessions import PlainSession

        session = config.pluginmanager.get_plugin(_NAME)
        if not isinstance(session, PlainSession):
            session = PlainSession(config)
            config.pluginmanager.register(session, _NAME)
        session.add_series(directory)
