"""The `pmu` marker and fixture, for every series that requires this one."""

import pytest
from pmu_model import CPU_OF_PROFILE, Pmu

from kpatch_lab import GuestSettings


def pytest_configure(config):
    config.addinivalue_line("markers", "pmu(*profiles): run once on each of these PMU profiles")


def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker("pmu")
    profiles = marker.args if marker else ()
    if "pmu" in metafunc.fixturenames or marker:
        if not profiles or not set(profiles) <= set(CPU_OF_PROFILE):
            known = ", ".join(CPU_OF_PROFILE)
            pytest.fail(f"{metafunc.definition.name}: pytest.mark.pmu needs some of {known}", False)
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
