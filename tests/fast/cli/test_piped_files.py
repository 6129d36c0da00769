"""A file that comes through a pipe reaches all who read it, in other processes too."""

import os
import subprocess
import threading
from pathlib import Path

import pytest

from kpatch_lab.build.config.request import config_request
from kpatch_lab.cli import main
from kpatch_lab.core.arch import load_arch
from kpatch_lab.core.errors import InputError
from tests.support.inputs import write


def pipe_of(text):
    reading, writing = os.pipe()
    os.write(writing, text.encode())
    os.close(writing)
    return f"/dev/fd/{reading}"


def parsed(command, *args):
    return main.commands[command].make_context(command, list(args)).params


def test_each_architecture_gets_a_piped_fragment():
    given = parsed("run", "--config", pipe_of("CONFIG_A=y\n"), "--config", "CONFIG_B=m")
    for arch in ("x86_64", "arm64"):
        required = config_request(load_arch(arch), given["config"]).required
        assert (required.get("A"), required.get("B")) == ("y", "m")


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("run --base-config", "base_config"),
        ("gate --policy", "policy"),
        ("bench --policy", "policy"),
        ("repro /bin/true --report", "report"),
        ("repro", "reproducer"),
    ],
)
def test_another_process_can_read_it_again_and_again(words, name):
    path = parsed(*words.split(), pipe_of("text\n"))[name]
    assert subprocess.run(["cat", path, path], capture_output=True).stdout == b"text\ntext\n"


def test_a_descriptor_of_a_plain_file_is_of_no_use_to_another_process_either():
    with write("whole.config", "CONFIG_A=y\n").open() as file:
        path = parsed("run", "--base-config", f"/dev/fd/{file.fileno()}")["base_config"]
        assert subprocess.run(["cat", path], capture_output=True).stdout == b"CONFIG_A=y\n"


def test_a_named_pipe_keeps_its_name_and_the_same_text_gets_the_same_path():
    os.mkfifo("crash.c")

    def through_the_pipe(text):
        threading.Thread(target=Path("crash.c").write_text, args=[text], daemon=True).start()
        return parsed("repro", "crash.c")["reproducer"]

    first, again, other = map(through_the_pipe, ("one", "one", "two"))
    assert first == again != other
    assert (first.name, first.read_text(), other.read_text()) == ("crash.c", "one", "two")


def test_plain_files_and_options_stay_as_they_were_typed():
    write("my.config", "CONFIG_A=y\n")
    given = parsed("run", "--config", "my.config", "--config", "nope", "--base-config", "my.config")
    assert (given["config"], given["base_config"]) == (("my.config", "nope"), Path("my.config"))


def test_an_error_names_the_pipe():
    pipe = pipe_of("CONFIG_A=y\nnonsense\n")
    with pytest.raises(InputError, match=f"{pipe}, line 2"):
        config_request(load_arch("x86_64"), parsed("run", "--config", pipe)["config"])


def test_a_stream_without_an_end_is_refused(capsys):
    with pytest.raises(SystemExit) as ended:
        main(["run", "--config", "/dev/zero"])
    assert (ended.value.code, "/dev/zero gives over 64 MiB" in capsys.readouterr().err) == (2, True)
