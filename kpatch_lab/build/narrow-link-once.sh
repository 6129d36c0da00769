#!/bin/sh
# Stands in for the linker where vmlinux only has to show its errors. The later
# passes differ from the first in nothing but the table of symbols.
for word; do
	[ "$last" != -o ] || output=$word
	last=$word
done
case $output in
vmlinux | .tmp_vmlinux[2-9]) [ ! -e .tmp_vmlinux1 ] || exec cp .tmp_vmlinux1 "$output" ;;
esac
exec "$@"
