"""The smallest config that serves."""

import pytest

from kpatch_lab.build.config.request import config_request
from kpatch_lab.core.arch import load_arch
from kpatch_lab.core.errors import InputError
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.prepare.config.defconfig import request_for_guests
from kpatch_lab.prepare.pipeline import prepare_kernels
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.series.reader import read_series
from tests.support.toy_builds import toy_host

X86 = load_arch("x86_64")
SMALL = config_request(X86, [])


def request(*config, defconfig=None, **settings):
    asked = config_request(X86, config)
    return request_for_guests(asked, X86, [GuestSettings(**settings)], defconfig)


@pytest.mark.parametrize(
    "settings",
    [
        {"image": "host"},
        {"net": True},
        {"share": "/srv"},
        {"packages": "fio"},
        {"disks": "virtio", "peer": "base", "numa": 2, "devices": "iommu"},
    ],
)
def test_these_need_the_standard_kernel_and_no_third(settings):
    assert request(**settings) == SMALL.as_standard(X86)


def test_other_guests_keep_the_small_one_which_has_objects_of_its_own():
    assert request() == request(image="debian", cpus=4) == SMALL
    assert SMALL.flavour != request(net=True).flavour


def test_a_device_adds_its_driver():
    added = request(disks="nvme,format=xfs").required.keys() - SMALL.required.keys()
    assert added == {"BLK_DEV_NVME", "XFS_FS"}


def test_the_users_choice_is_kept_or_the_clash_is_named():
    assert request("CONFIG_OVERLAY_FS=m", image="host").required["OVERLAY_FS"] == "m"
    for small in (request(net=True, defconfig="small"), request("CONFIG_IPV6=n", net=True)):
        assert (small.standard, small.required["VIRTIO_NET"]) == (False, "y")
    with pytest.raises(InputError, match="--image host needs CONFIG_OVERLAY_FS"):
        request("CONFIG_OVERLAY_FS=n", image="host")


@pytest.mark.parametrize(("option", "standard"), [("CUBIC", True), ("POND", False)])
def test_an_option_that_needs_a_subsystem_takes_the_standard_config(repo, option, standard):
    kconfig = (repo.path / "Kconfig").read_text() + "".join(
        f'\nconfig {name}\n\tbool "{name}"\n{more}'
        for name, more in {"NET": "", "CUBIC": "\tdepends on NET\n", "POND": ""}.items()
    )
    repo.commit("Add options", {"Kconfig": kconfig})
    repo.git("tag", "base")
    repo.commit("Say more", {"README": "More.\n"})
    host = toy_host(config_request(X86, [f"CONFIG_{option}=y"]))
    series, plan = read_series(repo.patch_files(since="base")), Plan(base="base", tree=repo.path)
    kernels = prepare_kernels(series, plan, host=host)

    assert kernels.host.request.standard == standard
    assert kernels.patched_config[option] == "y"
