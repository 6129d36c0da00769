# Shows the read-only share $1 at /suite, where a test may write.
set -e
mkdir -p /suite /run/suite/upper /run/suite/work /run/suite/lower
mount -o bind "$1" /run/suite/lower
mount -t overlay -o lowerdir=/run/suite/lower,upperdir=/run/suite/upper,workdir=/run/suite/work \
	overlay /suite
mount -t cgroup2 cgroup2 /sys/fs/cgroup || true
mount -t configfs configfs /sys/kernel/config || true
