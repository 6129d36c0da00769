# Runs the test $1 on the file system $2.
mkdir -p /mnt/test /mnt/scratch /home/fsgqa
id=1000
for user in fsgqa fsgqa2 123456-fsgqa; do
	echo "$user:x:$id:$id::/home/fsgqa:/bin/bash" >>/etc/passwd
	echo "$user:x:$id:" >>/etc/group
	id=$((id + 1))
done
# In the place of the checkout's local.config, which names the host's disks.
cat >/tmp/lab.config <<END
export FSTYP=$2 TEST_DIR=/mnt/test SCRATCH_MNT=/mnt/scratch
export TEST_DEV=$(readlink -f /dev/disk0) SCRATCH_DEV=$(readlink -f /dev/disk1)
END
HOST_OPTIONS=/tmp/lab.config RESULT_BASE=/tmp/results DIFF_LENGTH=0 exec ./check "$1"
