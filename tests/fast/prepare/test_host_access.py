"""Who may open the host to a guest, and what is refused before any kernel is built."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from kpatch_lab.core.arch import arch_names, load_arch
from kpatch_lab.core.errors import InputError
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.guest.hardware.layout import lay_out
from kpatch_lab.guest.setup import plan_setup
from kpatch_lab.guest.shares import Share, parse_share, shares_of
from kpatch_lab.prepare.host_access import guest_settings, vet_markers
from kpatch_lab.prepare.host_setup import prepare_host
from kpatch_lab.prepare.plan import GatePlan, Plan
from kpatch_lab.prepare.trust import wants_sandbox
from kpatch_lab.series.model import Series
from kpatch_lab.series.reader import read_series

X86 = load_arch("x86_64")
OPENINGS = {
    'image = "host"': ({"image": "host"}, "--image host"),
    "net = true": ({"net": True}, "--net"),
    'share = ["data"]': ({"share": ("series/data",)}, "--share .*/series/data:rw"),
}


def series_with(guest):
    Path("series/data").mkdir(parents=True, exist_ok=True)
    Path("series/series.toml").write_text(f"[guest]\n{guest}\n")
    return read_series(["series"])


@pytest.mark.parametrize("line", OPENINGS)
def test_own_manifest_opens_the_host_as_the_command_line_does(line):
    declared = guest_settings(series_with(line), Plan())

    assert declared == guest_settings(Series("x"), Plan(guest=GuestSettings(**OPENINGS[line][0])))
    assert declared != GuestSettings()


@pytest.mark.parametrize("line", OPENINGS)
@pytest.mark.parametrize("how", ["gated", "fetched", "on a fetched one", "required", "compared"])
def test_only_the_command_line_opens_the_host_to_a_stranger(line, how):
    series, (typed, advice) = series_with(line), OPENINGS[line]
    mail = Series("mail", fetched=True)
    series = {
        "fetched": replace(series, fetched=True),
        "on a fetched one": replace(series, requires=(mail,)),
        "required": replace(mail, requires=(series,)),
    }.get(how, series)
    options = (GatePlan if how == "gated" else Plan)(no_sandbox=True)

    def admit(options):
        wants_sandbox(options, [series, mail] if how == "compared" else [series])
        return guest_settings(series, options)

    with pytest.raises(InputError, match=f"add {advice}$"):
        admit(options)
    assert admit(replace(options, guest=GuestSettings(**typed))) != GuestSettings()


@pytest.mark.parametrize("line", OPENINGS)
def test_a_local_directory_may_open_the_host_although_it_is_built_in_the_sandbox(line):
    series = series_with(line)
    assert wants_sandbox(Plan(), [series])
    assert guest_settings(series, Plan()) != GuestSettings()


def test_command_line_may_narrow_a_strangers_manifest():
    series = series_with('image = "host"\nshare = "data"')
    options = GatePlan(guest=GuestSettings(image="debian", share="series/data:ro"))
    settings = guest_settings(series, options)

    assert settings.image == "debian"
    assert shares_of(settings.share) == [Share(Path("series/data").absolute(), writable=False)]


def test_one_opening_does_not_allow_another():
    series = series_with('net = true\nshare = "data"')

    with pytest.raises(InputError, match=r"add --net$"):
        guest_settings(series, GatePlan(guest=GuestSettings(share="series/data")))


def test_host_image_is_refused_for_a_foreign_architecture():
    foreign = next(arch for arch in map(load_arch, arch_names()) if not arch.is_native)

    with pytest.raises(InputError, match=f"{foreign.name} cannot run.*--image debian"):
        prepare_host(foreign, Series("x"), Plan(guest=GuestSettings(image="host")), False)


def setup_for(config, settings):
    kernel = SimpleNamespace(config=config, external_modules=(), stand_ins=(), prebuilt=None)
    return plan_setup(kernel, settings, lay_out(X86, settings), 1)


def test_modules_are_loaded_and_missing_options_named(tmp_path):
    config = {"INET": "y", "VIRTIO_NET": "m", "NET_9P": "m"}
    steps = setup_for(config, GuestSettings(net=True)).before_saving

    assert [step.words for step in steps if step.words[0] == "modprobe"] == [
        ("modprobe", "virtio_net")
    ]
    with pytest.raises(InputError, match="--share needs CONFIG_NET_9P_VIRTIO, CONFIG_9P_FS,"):
        setup_for(config, GuestSettings(share=tmp_path))


def test_kernel_of_unknown_config_is_tried(tmp_path):
    guest_setup = setup_for({}, GuestSettings(share=tmp_path))

    assert "load 9pnet_virtio" in [step.purpose for step in guest_setup.before_saving]
    assert guest_setup.unverified == "CONFIG_NET_9P, CONFIG_NET_9P_VIRTIO, CONFIG_9P_FS"


@pytest.mark.parametrize(
    ("line", "typed", "advice"),
    [
        ('qemu_args = "-rtc base=utc"', {"qemu_args": "-rtc base=utc"}, "--qemu-args='-rtc base"),
        ('devices = "data/a.toml"', {"devices": "series/data/a.toml"}, "--device .*/data/a.toml"),
        ('disks = "image=../secret"', {"disks": "image=secret"}, "--disk image=/.*/secret"),
        ('disks = "image=data/link"', {"disks": "image=series/data/link"}, "--disk image=.*link"),
    ],
)
def test_under_gate_only_the_command_line_reaches_qemu_or_other_files(line, typed, advice):
    series = series_with(line)
    Path("series/data/link").symlink_to("../../secret")

    with pytest.raises(InputError, match=f"add {advice}"):
        guest_settings(series, GatePlan())
    granted = guest_settings(series, GatePlan(guest=GuestSettings(**typed)))
    assert granted == guest_settings(series, Plan())


def test_a_gated_series_may_bring_its_own_disk_image_but_no_marker_qemu_arguments():
    series = series_with('disks = "image=data/a.img"')
    assert guest_settings(series, GatePlan()).disk_images == (
        str(Path("series/data/a.img").absolute()),
    )
    stated = [GuestSettings(qemu_args="-s")]
    vet_markers(series, Plan(), stated)
    with pytest.raises(InputError, match=r"A guest marker .* add --qemu-args=-s"):
        vet_markers(series, GatePlan(), stated)


@pytest.mark.parametrize(
    ("text", "directory", "writable"),
    [
        ("a b,c", "a b,c", True),
        ("a b,c/:ro", "a b,c", False),
        ("x:ro/", "x:ro", True),
        ("x:ro:ro", "x:ro", False),
        ("~:rw", "home", True),
        ("home/..", "", True),
    ],
)
def test_share_syntax(tmp_path, text, directory, writable):
    (tmp_path / directory).mkdir(exist_ok=True)
    share = parse_share(text, tmp_path)

    assert share == Share(tmp_path / directory, writable) == parse_share(str(share))


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("absent", "No such file"),
        ("file", "Not a directory"),
        (":ro", "give a directory"),
        ("/", "hide the guest's own /"),
        ("//usr/", "hide the guest's own /usr"),
        ("/proc/sys", "hide the guest's own"),
        ("to-root", "hide the guest's own /"),
        ("\udcff", "not UTF-8"),
    ],
)
def test_unfit_share_is_refused(tmp_path, text, why):
    Path("file").touch()
    Path("to-root").symlink_to("/")

    with pytest.raises(InputError, match=why):
        parse_share(text, tmp_path)


def test_marker_share_must_be_absolute_and_adds_to_the_series(tmp_path):
    series = GuestSettings(share=tmp_path / "home")
    both = series.overridden_by(GuestSettings(share=[tmp_path]))

    assert [share.path for share in shares_of(both.share)] == [tmp_path, tmp_path / "home"]
    with pytest.raises(InputError, match="has to be absolute"):
        shares_of(["home"])
