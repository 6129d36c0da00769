# Runs the test $1, and prints the status of each of its variants.
echo "TEST_DEVS=($(readlink -f /dev/disk0)) NORMAL_USER=nobody" >/tmp/lab.config
./check --config /tmp/lab.config --output /tmp/results "$1"
status=$?
for result in /tmp/results/*/"$1"; do
	variant=${result#/tmp/results/}
	[ ! -f "$result" ] || sed -n "s|^status\t|kpatch-lab: ${variant%%/*}: |p" "$result"
done
exit $status
