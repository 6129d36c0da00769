#!/bin/sh
# Installs what is missing: system packages, then .venv. With --test, that
# includes what the tests need; with --all, also what the other architectures
# and clang need; with --bench, what virtme-ng needs.
set -eu
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}

packages="bc bison bubblewrap ca-certificates ccache cpio flex gcc git gpg gpg-agent libc6-dev libelf-dev
	libssl-dev lz4 make perl python3 python3-venv qemu-system-x86 xz-utils zstd
	e2fsprogs squashfs-tools"
# The default guest is x86-64 on every host.
# drgn has a wheel only for that; elsewhere pip compiles it.
[ "$(uname -m)" = x86_64 ] || packages="$packages gcc-x86-64-linux-gnu libc6-dev-amd64-cross
	libdw-dev liblzma-dev libpcre2-dev pkgconf python3-dev zlib1g-dev"
for_tests="chromium linux-perf"
# Ubuntu's chromium is only another name for chromium-browser.
! grep -Eqs '^ID(_LIKE)?=.*ubuntu' /etc/os-release || for_tests="chromium-browser linux-tools-generic"
case "${1-}" in --test | --all) packages="$packages $for_tests distcc openssl public-inbox sparse" ;; esac
[ "${1-}" != --bench ] || packages="$packages busybox-static file kmod udev"
if [ "${1-}" = --all ]; then
	# The last line is for the net selftests.
	packages="$packages clang lld llvm qemu-system-arm qemu-system-misc qemu-system-ppc btrfs-progs
		gcc-s390x-linux-gnu libc6-dev-s390x-cross gcc-riscv64-linux-gnu libc6-dev-riscv64-cross
		gcc-powerpc64le-linux-gnu libc6-dev-ppc64el-cross gcc-i686-linux-gnu libc6-dev-i386-cross
		libcap-dev libmnl-dev libnuma-dev python3-jsonschema python3-yaml"
	[ "$(uname -m)" = aarch64 ] || packages="$packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross"
fi

install_with_apt() {
	missing=
	for package in $packages; do
		dpkg-query -W -f '${Status}\n' "$package" 2>/dev/null | grep -q 'ok installed' ||
			missing="$missing $package"
	done
	[ -n "$missing" ] || return 0
	sudo=
	if [ "$(id -u)" != 0 ]; then
		sudo=sudo
		if ! command -v sudo >/dev/null; then
			echo "As root, run: apt-get install$missing" >&2
			exit 1
		fi
	fi
	echo "Installing:$missing"
	# One unreachable source need not matter; the install says if it did.
	$sudo apt-get update -q || true
	$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends $missing
}

name_packages() {
	missing=
	for program in bc bison bwrap cpio flex gcc git gpg lz4 make perl qemu-system-x86_64 xz "$python"; do
		command -v "$program" >/dev/null || missing="$missing $program"
	done
	printf '#include <libelf.h>\nint main(void) { return 0; }\n' |
		gcc -x c - -static -o /dev/null 2>/dev/null || missing="$missing libelf.h-or-static-libc"
	[ -n "$missing" ] || return 0
	common="bc bison bubblewrap ccache cpio flex gcc git lz4 make perl xz zstd"
	cat >&2 <<-END
		Missing:$missing
		Install these packages, then run make again:
		  Fedora:   $common busybox elfutils-libelf-devel glibc-static gnupg2 openssl-devel python3 qemu-system-x86
		  Arch:     $common busybox gnupg libelf openssl python qemu-system-x86
		  openSUSE: $common busybox-static glibc-devel-static gpg2 libelf-devel libopenssl-devel python3 qemu-x86
	END
	[ "$(uname -m)" = x86_64 ] || cat >&2 <<-END
		Here pip compiles drgn, which also needs:
		  Fedora:   elfutils-devel pcre2-devel pkgconf python3-devel xz-devel
		  Arch:     pcre2 pkgconf
		  openSUSE: libdw-devel pcre2-devel pkgconf python3-devel xz-devel
	END
	exit 1
}

if command -v apt-get >/dev/null && command -v dpkg-query >/dev/null; then
	install_with_apt
else
	name_packages
fi

wanted=$({ pwd; cat pyproject.toml constraints.txt; } | cksum)
if [ "$(cat .venv/installed 2>/dev/null)" != "$wanted" ]; then
	if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
		echo "kpatch_lab needs Python 3.11 or later. Name one: make PYTHON=python3.12" >&2
		exit 1
	fi
	echo "Setting up .venv"
	"$python" -m venv .venv
	.venv/bin/python -m pip install -q -c constraints.txt -e '.[dev]'
	echo "$wanted" >.venv/installed
fi
# pip does this for a wheel, but not for a checkout.
.venv/bin/python -m compileall -q kpatch_lab
