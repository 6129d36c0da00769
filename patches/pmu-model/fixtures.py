"""The `pmu` marker and fixture, for every series that requires this one."""

import pytest
from pmu_model import CPU_OF_PROFILE, Pmu

from kpatch_lab import GuestSettings


def pytest_configure(config):
    config.addinivalue_line("markers", "pmu(*profiles): run once on each of these PMU profiles")


def pytest_generate_tests(metafunc):
    markers = list(metafunc.definition.iter_markers("pmu"))
    if not markers and "pmu" not in metafunc.fixturenames:
        return
    profiles = list(dict.fromkeys(profile for marker in markers for profile in marker.args))
    unknown = [repr(profile) for profile in profiles if profile not in CPU_OF_PROFILE]
    if unknown or not profiles:
        problem = f"no profile is called {unknown[0]}" if unknown else "it lacks a pmu marker"
        known = ", ".join(CPU_OF_PROFILE)
        pytest.fail(f"{metafunc.definition.name}: {problem}. The profiles are {known}.", False)
    metafunc.parametrize("pmu_profile", [_parameter(profile) for profile in profiles])


def _parameter(profile):
    evidence = "real" if profile == "passthrough" else "modelled"
    return pytest.param(profile, marks=pytest.mark.evidence(evidence))


@pytest.fixture
def pmu_profile():
    """Without the marker, the guest has whatever PMU the host gives it."""
    return "passthrough"


@pytest.fixture
def guest_settings(guest_settings, pmu_profile):
    cpu = guest_settings.cpu or CPU_OF_PROFILE[pmu_profile]
    return guest_settings.overridden_by(GuestSettings(cpu=cpu, cmdline=f"pmu_model={pmu_profile}"))


@pytest.fixture
def pmu(guest, prog, pmu_profile):
    return Pmu(guest, prog, pmu_profile)
