# Builds one kselftest target. Run from the object folder as: FOLDER TARGET MAKE-ARGUMENT...
#
# Many targets write beside their sources, which are read-only. So FOLDER becomes a tree of links
# to the source, with a real copy of the selftests. It already holds the kernel's usr/include.
set -e
top=$PWD/$1 target=$2
shift 2
source=$(dirname "$PWD")
selftests=$top/tools/testing/selftests

mkdir -p "$selftests"
# Network tests build these libraries, which write beside their sources too.
case $target in net | net/* | drivers/net*) uses_net=true ;; *) uses_net=false ;; esac
! $uses_net || cp -RL "$source/tools/net" "$top/tools/"
for folder in . tools tools/testing; do
	for path in "$source/$folder"/*; do
		[ -e "$top/$folder/${path##*/}" ] || ln -s "$path" "$top/$folder/"
	done
done
# A link that leads nowhere matters only to the target that has it, whose make then fails.
cp -RL "$source/tools/testing/selftests/." "$selftests" || [ -f "$selftests/$target/Makefile" ]
if $uses_net && [ -d "$selftests/net/lib" ]; then
	# As `make install` has it, since their Python looks for that.
	cp -RL "$source/tools/net/ynl" "$source/Documentation/netlink/specs" "$selftests/net/lib/" || true
	touch "$selftests/kselftest-list.txt"
fi
touch "$top/started"

status=0
make -k "$@" -C "$selftests" TARGETS="$target" SKIP_TARGETS= FORCE_TARGETS=1 || status=1

set -- -s --no-print-directory "$@" -C "$selftests/$target" OUTPUT="$selftests/$target"
make "$@" COLLECTION="$target" emit_tests >"$top/list" || status=1
make "$@" --eval 'lab-includes: ; @echo $(TEST_INCLUDES)' lab-includes >"$top/includes" || status=1
exit $status
