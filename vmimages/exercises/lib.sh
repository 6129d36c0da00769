# Each exercise's command follows this. Its arguments are the modules that the series changes.
set -ex

skip() {
	set +x
	echo "$*"
	exit 4
}

# For a step that a sound kernel may refuse.
try() {
	"$@" || true
}

# try_each COMMAND: once for each line of the input, with that line's words.
try_each() {
	while read -r words; do try "$@" $words </dev/null; done
}

# put FILE=VALUE...: the kernel may refuse any of them.
put() {
	for setting; do echo "${setting#*=}" >>"${setting%%=*}" || true; done
}

# new_cgroup CONTROLLER: /run/cgroup/own, in which `inside` runs a command.
new_cgroup() {
	mkdir /run/cgroup
	mount -t cgroup2 none /run/cgroup
	put "/run/cgroup/cgroup.subtree_control=+$1"
	mkdir /run/cgroup/own
}

inside() {
	sh -c 'echo $$ >/run/cgroup/own/cgroup.procs; exec "$@"' sh "$@"
}

# The guest itself is 192.0.2.1 on `near`, and the namespace `far` is 192.0.2.2 on `far`.
two_hosts() {
	ip netns add far
	ip link add near type veth peer name far netns far
	ip -batch - <<-END
		address add 192.0.2.1/24 dev near
		address add 2001:db8::1/64 dev near nodad
		link set near up
	END
	ip -n far -batch - <<-END
		address add 192.0.2.2/24 dev far
		address add 2001:db8::2/64 dev far nodad
		link set far up
		link set lo up
	END
}

# both COMMAND: on each host. LOWER stands for its veth, and HERE and THERE for 1 and 2.
both() {
	try sh -c "$(echo "$1" | sed 's/LOWER/near/g; s/THERE/2/g; s/HERE/1/g')"
	try ip netns exec far sh -c "$(echo "$1" | sed 's/LOWER/far/g; s/THERE/1/g; s/HERE/2/g')"
}

# traffic ADDRESS...: ICMP, UDP and TCP, none of which has to arrive.
traffic() {
	for address; do
		try ping -c 2 -i 0.2 -s 2000 -M dont -W 1 "$address"
		case $address in *:*) address="[$address]" ;; esac
		echo text | try socat -u - "UDP:$address:9"
		try socat -u /dev/null "TCP:$address:9,connect-timeout=1"
	done
}

# reach ADDRESS: it has to answer.
reach() {
	ping -c 1 -w 20 "$1"
}

# transfer ADDRESS KIB [SOCAT-OPTIONS]: over TCP to `far`, where it has to arrive whole.
transfer() {
	head -c "$2k" /dev/urandom >/tmp/sent
	ip netns exec far timeout 100 socat -u TCP6-LISTEN:7000,reuseaddr CREATE:/tmp/received &
	timeout 90 socat -u /tmp/sent "TCP:$1:7000,retry=100,interval=0.2${3:+,$3}"
	wait $!
	cmp /tmp/sent /tmp/received
}

# block_io DEVICE: what is written has to come back.
block_io() {
	head -c 2M /dev/urandom >/tmp/data
	dd if=/tmp/data of="$1" bs=64k oflag=direct conv=fsync &
	dd if=/tmp/data of="$1" bs=4k seek=1024 conv=fsync
	wait $!
	dd if="$1" bs=128k count=16 iflag=direct | cmp - /tmp/data
	try blkdiscard -f -l 1M "$1"
	try blkdiscard -f -z -l 1M "$1"
	try grep -rs . "/sys/block/$(basename "$(realpath "$1")")/queue" >/dev/null
}

# Less than file_operations, and quicker.
some_files() {
	head -c 1M /dev/urandom >/tmp/data
	mkdir -p /mnt/a /mnt/calls
	cp /tmp/data /mnt/a/large
	for number in $(seq 40); do echo "$number" >"/mnt/a/a-file-with-a-rather-long-name-$number"; done
	(cd /mnt/calls && file_calls)
}

# In /mnt, with file_calls.c. It leaves a/large there, as a copy of /tmp/data.
file_operations() {
	cd /mnt
	head -c 3M /dev/urandom >/tmp/data
	mkdir -p a/b/c many calls
	cp /tmp/data a/large
	for number in $(seq 150); do echo "$number" >"many/$number-is-a-file-with-a-rather-long-name"; done
	dd if=/tmp/data of=a/b/synced bs=60k conv=fsync
	try dd if=/tmp/data of=direct bs=256k oflag=direct
	try dd if=direct of=/dev/null bs=256k iflag=direct
	dd if=/tmp/data of=sparse bs=4k count=8 seek=500 conv=fdatasync
	try cp --reflink=auto --sparse=always sparse a/large a/b/c
	for how in "-l 1M" "-p -o 8k -l 20k" "-z -o 64k -l 64k" "-c -o 128k -l 64k" "-i -o 128k -l 64k"; do
		try fallocate $how a/b/synced
	done
	truncate -s 5000 sparse
	try ln a/large hard
	try ln -s "a/$(printf %0100d 0)" soft
	try mkfifo fifo
	try chmod 600 sparse old/file
	try chown 1:1 sparse
	try cp /bin/true program
	try ./program
	mv a/b/c moved
	mv -f sparse a/b/synced
	{ rm -r many/*1* a/b/synced; try rm -r old; } <a/b/synced
	try rmdir a/b
	(cd calls && file_calls)
	ls -lRi . >/dev/null
	df .
	cd /
}
