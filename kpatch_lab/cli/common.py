"""Options that commands share."""

import math
import os
import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click

from kpatch_lab.cli.completion import described_in
from kpatch_lab.cli.piped import rereadable

F = TypeVar("F", bound=Callable[..., object])


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """One decorator for several options, which `--help` lists in this order."""

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


class WithGuestCommand(click.Command):
    """Passes what follows `--` as `script`. click itself would drop the `--`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        words = args[end + 1 :]
        rest = super().parse_args(ctx, args[:end])
        ctx.params["script"] = words[0] if len(words) == 1 else shlex.join(words) or None
        return rest


class _InputFile(click.Path):
    """It may be a pipe."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        return Path(_kept(ctx, os.fsdecode(super().convert(value, param, ctx))))


def _kept(ctx: click.Context | None, name: str) -> str:
    is_completing = ctx and ctx.resilient_parsing
    return name if is_completing else rereadable(name)


INPUT_FILE = _InputFile(exists=True, dir_okay=False)


def _finite(_: click.Context, __: click.Parameter, value: float | None) -> float | None:
    if value is not None and not (math.isfinite(value) and 0 < value <= 1e7):
        raise click.BadParameter("it must be a number of seconds above 0")
    return value


tree_option = partial(
    click.option,
    "--tree",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Take the base from this git repository, which is only read.",
)
arch_option = partial(
    click.option, "--arch", metavar="ARCH", shell_complete=described_in("arch"), multiple=True
)
net_option = click.option(
    "--net", is_flag=True, help="Let the guest reach the network through this host."
)
# With `net_option`, all that a bundle cannot carry.
machine_options = together(
    click.option(
        "--disk",
        "disks",
        metavar="[BUS,][KEY=VALUE,...]",
        multiple=True,
        help="Add a virtio, nvme, scsi or usb disk, as in nvme,size=2G,format=ext4 or image=FILE. "
        "They become /dev/disk0 and so on.",
    ),
    click.option(
        "--device",
        "devices",
        metavar="NAME|FILE",
        multiple=True,
        shell_complete=described_in("devices"),
        help="Add an emulated device, such as e1000e or iommu. May be repeated.",
    ),
    click.option("--qemu-args", metavar="WORDS", multiple=True, help="Add these to QEMU's own."),
    click.option(
        "--module",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        multiple=True,
        help="Build this out-of-tree module against each kernel, and load it. May be repeated.",
    ),
)
suite_directory_options = together(
    *(
        click.option(
            f"--{suite.lower()}-dir",
            type=click.Path(exists=True, file_okay=False, path_type=Path),
            help=f"Where you have built {suite}.  [default: $KPATCH_LAB_{suite.upper()}_DIR]",
        )
        for suite in ("xfstests", "blktests", "LTP")
    )
)
# The fields of `prepare.plan.Plan`.
kernel_options = together(
    click.option(
        "--base",
        metavar="VERSION|REF",
        help="Kernel version: 6.12 is the newest 6.12.y at hand; 6.12.122 and v6.12 are exact. "
        "With --tree, a git ref.",
    ),
    tree_option(),
    arch_option(help="Guest architecture, such as x86_64, arm64 or riscv64. `run` takes several."),
    click.option("--llvm", is_flag=True, help="Build the kernel with clang and the LLVM tools."),
    click.option(
        "--config",
        metavar="FILE|CONFIG_X=y",
        multiple=True,
        callback=lambda ctx, _, values: tuple(_kept(ctx, value) for value in values),
        help="Add a fragment or one option, with its dependencies. May be repeated.",
    ),
    click.option(
        "--base-config",
        type=INPUT_FILE,
        help="Start from this whole .config instead of one of the lab's.",
    ),
    click.option(
        "--defconfig",
        type=click.Choice(["small", "standard"], case_sensitive=False),
        help="The lab's config to start from.  [default: the smallest that serves the series]",
    ),
    click.option(
        "--profile",
        shell_complete=described_in("profiles"),
        metavar="NAME",
        help="The kernel's detectors: `default` has KASAN and lockdep, `plain` none, and `debug` "
        "more of UBSAN.  [default: plain for bench]",
    ),
    click.option(
        "--no-derive",
        is_flag=True,
        help="Do not enable the options that the changed code needs to be compiled.",
    ),
    click.option(
        "--no-shortcuts",
        is_flag=True,
        help="Build each kernel with a plain make, in a tree of its own, and boot each by itself.",
    ),
    click.option(
        "--guest",
        metavar="NAME=VALUE",
        multiple=True,
        help="Set a key of series.toml's [guest], as in cpus=4. May be repeated.",
    ),
    click.option(
        "--image",
        shell_complete=described_in("images"),
        metavar="NAME",
        help="Guest user space: busybox, debian[:RELEASE], or host for this machine's.  "
        "[default: busybox]",
    ),
    click.option(
        "--package",
        "packages",
        metavar="NAME",
        multiple=True,
        help="Give the guest a Debian root with this package. May be repeated.",
    ),
    machine_options,
    click.option(
        "--peer",
        type=click.Choice(["same", "base"], case_sensitive=False),
        help="Link the guest to a second one, which runs the same kernel or the base.",
    ),
    click.option(
        "--share",
        metavar="DIR",
        multiple=True,
        help="Mount a directory at the same path in the guest; DIR:ro to read. May be repeated.",
    ),
    net_option,
    click.option(
        "--timeout",
        type=float,
        callback=_finite,
        metavar="SECONDS",
        help="Limit for each command in the guest.  [default: 30; 120 under emulation]",
    ),
    click.option(
        "--no-sandbox",
        is_flag=True,
        help="Build and boot the series outside bubblewrap, with all your rights.",
    ),
)
prebuilt_option = click.option(
    "--kernel",
    type=click.Path(exists=True, path_type=Path),
    multiple=True,
    help="Boot a kernel that is built already: a build directory, or in turn an image, its vmlinux "
    "and its modules, or a Debian package and its debug package.",
)
failure_options = together(
    click.option(
        "--keep-dump", is_flag=True, help="Save a vmcore of a guest that crashed or hung."
    ),
    click.option(
        "--on-failure",
        type=click.Choice(["inspect", "shell"]),
        help="Stop at a failure, with drgn or a shell on its guest.",
    ),
)
check_options = together(
    click.option(
        "--checks",
        type=click.Path(exists=True, path_type=Path),
        multiple=True,
        help="pytest file or directory to run instead of the series' own checks. May be repeated.",
    ),
    click.option("-k", "keyword", metavar="EXPRESSION", help="Run only the checks that match."),
)


def a_number(_: click.Context, __: click.Parameter, value: float) -> float:
    if math.isnan(value):
        raise click.BadParameter("it is not a number")
    return value
