"""What a booted guest is given: its network, another root, and the host's directories."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from kpatch_lab.build.config.request import Config
from kpatch_lab.core import events
from kpatch_lab.core.data import read_text
from kpatch_lab.core.errors import GuestFailure, InputError
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.guest.agent import FrameKind
from kpatch_lab.guest.guest import Guest
from kpatch_lab.guest.image.debian import NEW_ROOT
from kpatch_lab.guest.image.recipe import STEPS, Need, kernel_needs, read_recipe
from kpatch_lab.guest.shares import Share, shares_of

_TOOLS = "/run/kpatch-lab/tools"
_HOME = "/root"
_ROOT_TAG = "root"
_STEP_TIMEOUT = 30


@dataclass(frozen=True)
class SetupStep:
    purpose: str  # completes "The guest could not ..."
    words: tuple[str, ...]
    kind: FrameKind = FrameKind.RUN


_GO_HOME = SetupStep(f"change to {_HOME}", (_HOME,), FrameKind.CHDIR)


@dataclass(frozen=True)
class GuestSetup:
    """QEMU will not save a guest that has 9p mounted, so some steps wait for each restore."""

    exports: tuple[tuple[str, Share], ...]  # each with its 9p tag
    before_saving: tuple[SetupStep, ...]
    after_restoring: tuple[SetupStep, ...]
    unverified: str  # the options that a kernel of unknown config is hoped to have

    def prepare(self, guest: Guest) -> None:
        """The last part of the boot, so a kernel that stops here does not boot."""
        for step in self.before_saving:
            self._take(step, guest)

    def complete(self, guest: Guest) -> None:
        """No check has begun yet, so whatever goes wrong here must not count as its failure."""
        try:
            for step in self.after_restoring:
                self._take(step, guest)
            if self.exports:
                self._take(_GO_HOME, guest)
                self._enter_current_directory(guest)
        except GuestFailure as failure:
            why = f"The guest stopped while it mounted the host's files: {failure}"
            raise guest.lab_error(why) from failure

    def _enter_current_directory(self, guest: Guest) -> None:
        try:
            if directory := self._in_guest(Path.cwd()):
                timeout = _STEP_TIMEOUT * guest.timeout_scale
                guest.agent.request(FrameKind.CHDIR, str(directory), timeout)
        except OSError:
            events.note(f"The guest lacks the current directory, so commands start in {_HOME}.")

    def _take(self, step: SetupStep, guest: Guest) -> None:
        timeout = max(_STEP_TIMEOUT, guest.default_timeout or 0)
        if step.kind is FrameKind.RUN:
            done = guest.run(step.words, timeout=timeout)
            if not done.returncode:
                return
            why = done.stderr.strip() or f"status {done.returncode}"
        else:
            try:
                guest.agent.request(step.kind, step.words[0], timeout * guest.timeout_scale)
                return
            except OSError as error:
                why = str(error)
        if self.unverified:
            why += f"\nThis kernel's config is unknown. It needs {self.unverified}."
        raise guest.lab_error(
            f"The guest could not {step.purpose}: {why}\n"
            f"Its console ends with:\n{guest.machine.watch.tail}"
        )

    def _in_guest(self, directory: Path) -> Path | None:
        """`directory` has no links in its path, but a share may have been named through one."""
        for _, share in reversed(self.exports):
            if directory.is_relative_to(real := share.path.resolve()):
                return share.path / directory.relative_to(real)
        return None


def plan_setup(config: Config, settings: GuestSettings) -> GuestSetup:
    """Raises if a kernel with `config` cannot give what `settings` ask for.

    An empty config is that of a prebuilt kernel, and unknown. A setting that takes effect after
    the boot adds a step here: to `early`, which is part of the snapshot's key, or to `late`.
    """
    recipe = read_recipe(settings.image)
    shares = [(f"share{n}", share) for n, share in enumerate(shares_of(settings.share))]
    needs = list(kernel_needs(settings))
    early = _module_steps(config, needs) if config else _optional_module_steps(needs)
    if early or recipe.boots or shares or settings.net:
        early.append(_script("tools", "install its tools", shell="/bin/sh"))
    if settings.net:
        early.append(_script("network", "set up its network"))

    late: list[SetupStep] = []
    in_new_root = late if recipe.host_root else early
    if recipe.host_root:
        in_new_root += _change_root(_script("host-root", "mount the host's root", _ROOT_TAG))
    elif recipe.debian:
        in_new_root += _change_root(_script("unpacked-root", "mount its root"))
    if settings.net:
        in_new_root.append(_script("resolver", "write /etc/resolv.conf"))
    for tag, share in shares:
        late.append(_script("share", f"mount {share.path}", tag, str(share.path), share.mode))
    root = [(_ROOT_TAG, Share(Path("/"), writable=False))] if recipe.host_root else []
    unverified = "" if config else _options(needs)
    return GuestSetup((*root, *shares), tuple(early), tuple(late), unverified)


def _module_steps(config: Config, needs: list[Need]) -> list[SetupStep]:
    if lacking := [need for need in needs if config.get(need.option, "n") == "n"]:
        feature = lacking[0].feature
        options = _options(need for need in lacking if need.feature == feature)
        raise InputError(
            f"{feature} needs {options}, which this kernel is built without. The lab adds such "
            "options only to a kernel that it builds, when the command line or series.toml asks."
        )
    modular = {
        need.module: need.option for need in needs if need.module and config[need.option] == "m"
    }
    return [
        SetupStep(f"load {module}, the module of CONFIG_{option}", ("modprobe", module))
        for module, option in modular.items()
    ]


def _optional_module_steps(needs: list[Need]) -> list[SetupStep]:
    modules = dict.fromkeys(need.module for need in needs if need.module)
    attempt = ("sh", "-c", 'modprobe "$0" || true')
    return [SetupStep(f"load {module}", (*attempt, module)) for module in modules]


def _options(needs: Iterable[Need]) -> str:
    return ", ".join(dict.fromkeys(f"CONFIG_{need.option}" for need in needs))


def _change_root(mount: SetupStep) -> Iterable[SetupStep]:
    return (
        mount,
        _script("leave", "mount /proc, /sys and /dev in its new root"),
        SetupStep("change its root", (f"/{NEW_ROOT}",), FrameKind.SWITCH_ROOT),
        _script("arrive", "set up its new root"),
        _GO_HOME,
    )


def _script(name: str, purpose: str, *arguments: str, shell: str = f"{_TOOLS}/sh") -> SetupStep:
    text = f"PATH={_TOOLS}:$PATH\n" + read_text(STEPS / f"{name}.rc")
    return SetupStep(purpose, (shell, "-ec", text, name, *arguments))
