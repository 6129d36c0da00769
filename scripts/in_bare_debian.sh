#!/bin/sh
# Runs a command in a clone of this repository, inside a Debian root that starts with nothing but
# make. It shows that setup.sh names all that the project needs. Run it as root:
#
#	scripts/in_bare_debian.sh DIRECTORY make demo
#
# DIRECTORY is made on the first use, and is yours to delete.
set -eu
if [ $# -lt 2 ]; then
	echo "usage: $0 DIRECTORY COMMAND..." >&2
	exit 2
fi
root=$(realpath -m "$1")
shift
project=$(realpath "$(dirname "$0")/..")

if [ ! -e "$root" ]; then
	debootstrap --variant=minbase --include=make bookworm "$root"
	# The host's way to its mirrors.
	cp /etc/hosts "$root/etc/hosts"
	cp /etc/ssl/certs/ca-certificates.crt "$root/etc/host-certificates.crt"
	git clone -q --no-hardlinks "$project" "$root/srv/kpatch_lab"
elif [ ! -d "$root/srv/kpatch_lab" ]; then
	echo "$root is not a root that this script made" >&2
	exit 2
fi

# Not chroot, within which the sandbox would get no user namespace.
exec unshare --mount sh -ec '
	mount --rbind "$0" "$0"
	cd "$0"
	for shared in dev proc sys; do mount --rbind /$shared $shared; done
	pivot_root . mnt
	umount --lazy /mnt
	cd /srv/kpatch_lab
	exec env -i HOME=/root PATH=/usr/sbin:/usr/bin PIP_CERT=/etc/host-certificates.crt "$@"
' "$root" "$@"
