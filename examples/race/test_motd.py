import pytest


@pytest.mark.proves
def test_a_reader_outlasts_a_writer(guest, hold):
    guest.run("echo hello >/proc/motd", check=True)
    reader = hold("motd_show", statement="text[0]", command="cat /proc/motd")
    writer = guest.start("echo goodbye >/proc/motd")
    reader.let_run(writer)
    reader.release()

    assert reader.process.wait().stdout == "hello\n"
    assert writer.wait().returncode == 0
