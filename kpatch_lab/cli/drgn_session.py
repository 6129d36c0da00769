"""Runs the user's drgn code, or a prompt, on a guest."""

import traceback
from types import CodeType

import drgn.cli

from kpatch_lab.core.errors import InputError, KpatchLabError
from kpatch_lab.guest.guest import Guest
from kpatch_lab.probe.attach import attached


def compiled(code: str, name: str) -> CodeType:
    try:
        return compile(code, name, "exec")
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{name} is not valid Python: {error}") from error


def inspect_guest(guest: Guest, program: CodeType | None) -> int:
    with attached(guest) as prog:
        if program is None:
            drgn.cli.run_interactive(prog, globals_func=lambda names: names | {"guest": guest})
            return 0
        names = drgn.cli.default_globals(prog) | {"guest": guest, "__name__": "__main__"}
        try:
            exec(program, names)
        except KpatchLabError:
            raise
        except Exception as error:
            users_frames = error.__traceback__.tb_next if error.__traceback__ else None
            traceback.print_exception(type(error), error, users_frames)
            return 1
    return 0
