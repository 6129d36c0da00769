"""Which exercises a diff gets, and the files that describe them."""

import re
import subprocess

import pytest

from kpatch_lab.core.errors import InputError
from kpatch_lab.exercise.catalogue import listed_names, make_exercise, read_catalogue
from kpatch_lab.prepare.exercises import choose_exercises
from kpatch_lab.prepare.plan import RunPlan
from tests.support.inputs import write
from tests.support.toy_builds import ARCH, kernels

FUNCTION = "int pond(void)\n{\n\treturn 1;\n}\n"
SHOW = "static ssize_t depth_show(void)\n{\n\treturn 1;\n}\n"


def chosen(repo, files, before=None, **given):
    if before:
        repo.commit("Prepare", before)
        repo.git("tag", "-f", "v6.12")
    repo.commit("Change", files)
    return choose_exercises(RunPlan(**{"budget": 1} | given), kernels(repo).trees, ARCH)


@pytest.mark.parametrize(
    ("path", "text", "first"),
    [
        ("net/sched/sch_x.c", 'struct Qdisc_ops o = {\n.next = 0,\n.id = "x",\n};', "qdisc:x"),
        ("net/sched/sch_api.c", "", "qdisc:htb"),
        ("net/ipv4/tcp_x.c", 'struct tcp_congestion_ops o __ro = {\n.name = "x",\n};', "tcp:x"),
        ("net/ipv4/tcp_input.c", "", "tcp:reno"),
        ("fs/xfs/libxfs/xfs_ag.c", "", "fs:xfs"),
        ("drivers/md/dm-crypt.c", "", "dm:crypt"),
        ("fs/nfsd/nfs3proc.c", "", "nfs:v3"),
        ("net/ipv6/netfilter/nft_x.c", "", "netfilter"),
        ("net/sched/act_nat.c", "", "tc:nat"),
        ("net/tls/tls_sw.c", "", "sockets:tls"),
        ("fs/btrfs/tree-log.c", "", "recovery:btrfs"),
        ("fs/qnx6/inode.c", 'struct file_system_type t = {\n.name = "qnx6",\n};', "mount:qnx6"),
        ("kernel/futex/core.c", "", "syscalls:scheduler"),
        ("kernel/pond.c", 'void f(void)\n{\n\tproc_create("pond", 0, 0, 0);\n}', "files"),
    ],
)
def test_the_likeliest_comes_first(repo, path, text, first):
    assert chosen(repo, {path: f"{FUNCTION}{text}\n"})[0].name == first


def test_a_star_stays_in_its_directory(repo):
    found = chosen(repo, {"fs/pond/inode.c": FUNCTION, "fs/reed.c": SHOW})

    assert found[0].name == "syscalls:files"
    assert {own.chosen_for for own in found} == {frozenset({"fs/reed.c"})}


def test_one_that_only_may_fit_comes_later(repo):
    found = [own.name for own in chosen(repo, {"fs/btrfs/inode.c": FUNCTION})]

    assert found == ["fs:btrfs", "manage:btrfs", "manage:btrfs-disks"]


def test_a_library_is_reached_through_its_callers(repo):
    before = {"fs/btrfs/x.c": "int f(void)\n{\n\treturn pond();\n}\n", "lib/pond.c": FUNCTION}
    found = chosen(repo, {"lib/pond.c": FUNCTION.replace("1", "2")}, before)

    assert (found[0].name, found[0].chosen_for) == ("fs:btrfs", {"lib/pond.c"})


def test_each_knows_the_files_that_it_is_for(repo):
    found = chosen(repo, {"fs/xfs/x.c": FUNCTION, "net/netfilter/x.c": FUNCTION})
    files = {exercise.name: exercise.chosen_for for exercise in found}

    assert (files["fs:xfs"], files["netfilter"]) == ({"fs/xfs/x.c"}, {"net/netfilter/x.c"})


def test_the_file_of_a_changed_function_is_read_first(repo):
    text = f"static DEVICE_ATTR_RW(width);\n{SHOW}static DEVICE_ATTR_RO(depth);\n"
    (files,) = chosen(repo, {"sound/x.c": text.replace("1", "2")}, {"sound/x.c": text})

    assert "FILES='depth width'\n" in files.script
    assert "BELOW='/sys /sys/kernel/slab/kmalloc-64/'\n" in files.script


@pytest.mark.parametrize("given", [{"budget": 0}, {"keyword": "x"}])
def test_none_is_chosen_unless_wanted(repo, given):
    assert chosen(repo, {"fs/xfs/x.c": FUNCTION}, **given) == []


def test_one_that_is_named_is_the_only_one(repo):
    found = chosen(repo, {"fs/xfs/x.c": FUNCTION}, budget=0, exercise=("LOOP", "tcp:bbr"))

    assert [exercise.name for exercise in found] == ["loop", "tcp:bbr"]


def test_each_shipped_script_is_valid_shell():
    catalogue = read_catalogue()
    for name, family in catalogue.items():
        for variant in family.variants or ["x" * bool(family.each)]:
            script = make_exercise(catalogue, f"{name}:{variant}").script
            assert subprocess.run(["sh", "-n"], input=script.encode()).returncode == 0, name


@pytest.mark.parametrize("program", ["file_calls", "netlink", "sockets"])
def test_each_shipped_script_has_the_programs_that_it_calls(program):
    catalogue = read_catalogue()
    through = "|file_operations|some_files" * (program == "file_calls")
    for name in listed_names(catalogue):
        exercise = make_exercise(catalogue, name)
        own = re.split(r"\nNAME=.*", exercise.script, maxsplit=1)[1]
        if re.search(rf"(^|[\s=])({program}{through})( [\"w]|$)", own, re.M):
            assert f"{program}.c" in [path.name for path in exercise.programs], name


def test_the_users_own_file_and_its_values_stay_text(monkeypatch):
    text = 'needs = "config_pond=M"\ncommand = \'echo "$NAME $A"\'\nenv.A = "$(id)"\n'
    write("own/Pond.TOML", (text + "each = { paths = [], pattern = '' }\n").replace("\n", "\r\n"))
    monkeypatch.setenv("KPATCH_LAB_EXERCISES", "own")
    exercise = make_exercise(read_catalogue(), "pond:`id`")
    done = subprocess.run(["sh", "-c", exercise.script], capture_output=True, text=True)

    assert (done.stdout, exercise.config) == ("`id` $(id)\n", {"POND": "m"})


@pytest.mark.parametrize(
    ("text", "name", "said"),
    [
        ("", "fs", "There is fs:ext4, fs:ext2"),
        ("", "fs:ext9", "There is fs:ext4"),
        ("", "netfliter", "Did you mean netfilter"),
        ("", "loop:x", "There is loop"),
        ("guest.share = '/'", "x", "no image, share, network or file of the host"),
        ("programs = 'socket.c'", "x", "'socket.c', which is not beside it. Did you mean sockets"),
        ("programs = '../own/x.toml'", "x", "which is not beside it"),
        ("needs = 'A B'", "x", "is no kernel option"),
        ("each = { paths = 'a', pattern = '(' }", "x", "each.pattern"),
        ("env = { 'A;' = 'b' }", "x", "env.A;"),
    ],
)
def test_what_is_wrong_is_named(monkeypatch, text, name, said):
    write("own/x.toml", f"command = 'true'\n{text}\n")
    monkeypatch.setenv("KPATCH_LAB_EXERCISES", "own")
    with pytest.raises(InputError, match=said):
        make_exercise(read_catalogue(), name)


def test_a_kunit_test_that_calls_the_function_becomes_a_module(repo):
    suite = 'int f(void)\n{\n\treturn CALL();\n}\nstatic struct kunit_suite s = { .name = "s" };\n'
    makefile = "obj-$(CONFIG_POND_KUNIT_TEST) += pond_test.o\nobj-$(CONFIG_TEST_REED) += reed.o\n"
    before = {
        "Kbuild": "obj-y += lib/ gpu/\n",
        "gpu/Makefile": makefile,
        "gpu/pond_test.c": suite.replace("CALL", "pond"),
        "lib/Makefile": makefile,
        "lib/pond.c": FUNCTION,
        "lib/pond_test.c": suite.replace("CALL", "pond"),
        "lib/reed.c": suite.replace("CALL", "pond_weed"),
    }
    found = chosen(repo, {"lib/pond.c": FUNCTION.replace("1", "2")}, before)

    assert [own.name for own in found if "kunit" in own.name] == ["kunit:lib/pond_test.c"]
    assert found[0].config == {"KUNIT": "y", "POND_KUNIT_TEST": "m"}


def test_the_users_program_takes_the_place_of_a_shipped_one(monkeypatch):
    shipped = make_exercise(read_catalogue(), "perf")
    source = write("own/perf_calls.c", "int main(void) { return 0; }\n")
    monkeypatch.setenv("KPATCH_LAB_EXERCISES", "own")
    own = make_exercise(read_catalogue(), "perf")
    keys = [shipped.key, own.key]
    write("own/pond.h", "")

    assert [path.resolve() for path in own.programs] == [source.resolve()]
    assert len({*keys, own.key}) == 3
