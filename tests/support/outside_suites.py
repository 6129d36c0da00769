"""Three small suites, each laid out and reporting as the one that it stands in for."""

from pathlib import Path

XFSTESTS_CHECK = """#!/bin/bash
. "$HOST_OPTIONS"
mount -t "$FSTYP" "$TEST_DEV" "$TEST_DIR" || exit 1
mkdir -p "$RESULT_BASE"
"tests/$1" >"$RESULT_BASE/out" 2>&1
if [ $? = 77 ]; then
	printf '%s [not run] %s\\nRan: %s\\nNot run: %s\\n' "$1" "$(cat "$RESULT_BASE/out")" "$1" "$1"
elif ! diff -u "tests/$1.out" "$RESULT_BASE/out" >"$RESULT_BASE/diff"; then
	sed 's/^/    /' "$RESULT_BASE/diff"
	printf 'Ran: %s\\nFailures: %s\\nFailed 1 of 1 tests\\n' "$1" "$1"
	exit 1
else
	echo "Ran: $1"
fi
echo "Passed all 1 tests"
"""
BLKTESTS_CHECK = """#!/bin/bash
. "$2"
result=$4/$(basename "${TEST_DEVS[0]}")/$5
mkdir -p "${result%/*}"
TEST_DEV=${TEST_DEVS[0]} "tests/$5" >"$result.out"
if [ $? = 77 ]; then
	printf '%s [not run]\\n    %s\\n' "$5" "$(cat "$result.out")"
elif diff -u "tests/$5.out" "$result.out" >"$result.diff"; then
	printf 'status\\tpass\\n' >"$result"
else
	sed 's/^/    /' "$result.diff"
	printf 'status\\tfail\\n' >"$result"
	exit 1
fi
"""
TTL = "cat /proc/sys/net/ipv4/ip_default_ttl"


def _write(top, files):
    for name, text in files.items():
        path = Path(top, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755 if text.startswith("#!") else 0o644)
    return Path(top)


def _tests(directory, scripts):
    files = {}
    for number, (script, expected) in enumerate(scripts, 1):
        files[f"tests/{directory}/{number:03}"] = f"#!/bin/bash\n{script}\n"
        files[f"tests/{directory}/{number:03}.out"] = f"{expected}\n"
    return files


def xfstests(top):
    scripts = [
        (
            "mkfs -t $FSTYP -q $SCRATCH_DEV && findmnt -no FSTYPE $TEST_DIR; id -un fsgqa",
            "ext4\nfsgqa",
        ),
        (TTL, "64"),
        ("echo no reflink; exit 77", ""),
    ]
    groups = "# Made by make\n001 auto quick\n002 auto quick # slow\n\n003 auto clone\n"
    own = {"tests/xfs/group.list": "001 quick\n", **_tests("xfs", scripts[:1])}
    files = {"check": XFSTESTS_CHECK, "tests/generic/group.list": groups, **own}
    return _write(top, files | _tests("generic", scripts))


def blktests(top):
    scripts = [
        (
            "blockdev --getsize64 $TEST_DEV; modprobe null_blk && ls /dev/nullb0",
            f"{1 << 30}\n/dev/nullb0",
        ),
        (TTL, "64"),
        ("echo no zones; exit 77", ""),
    ]
    return _write(top, {"check": BLKTESTS_CHECK, **_tests("loop", scripts)})


def ltp(top):
    listed = (
        "#DESCRIPTION: x\ndisk01 disk01 -b\r\n\nttl01 ttl01\nconf01\tconf01\nabsent01 absent01\n"
    )
    scripts = {
        "disk/disk01": 'test "$1" $LTP_DEV && grep -q NET=y $KCONFIG_PATH',
        "bin/ttl01": f'[ $({TTL}) = 64 ] || ! echo "t.c:9: TFAIL: $({TTL})"',
        "bin/conf01": "echo 'c.c:3: TCONF: no swap'; exit 32",
    }
    files = {f"testcases/{name}": f"#!/bin/sh\n{script}\n" for name, script in scripts.items()}
    return _write(top, {"runtest/small": listed, "runtest/other": "disk01 disk01 -b\n", **files})
