#!/bin/sh
# Stands in for make during a shortcut. kbuild descends by calling make once
# for each directory, and this answers for those that are known to be current.
case " $* " in
*" need-builtin="*)
	for word; do
		case $word in
		obj=*) directory=${word#obj=} ;;
		esac
	done
	case " $KPATCH_LAB_DIRECTORIES " in
	*" ${directory#./} "*) ;;
	*) exit 0 ;;
	esac
	;;
*"/Makefile.${KPATCH_LAB_LEAN:-none}"*)
	linker="$LD --strip-debug"
	case " $* " in
	*"/Makefile.vmlinux "*)
		rm -f .tmp_vmlinux1
		# Older trees cannot make a table of no symbols.
		if grep -qs kallsyms0 ../scripts/link-vmlinux.sh; then
			linker="link-once $linker"
			set -- "$@" NM=true
		fi
		;;
	esac
	set -- "$@" "LD=$linker"
	;;
esac
exec "$KPATCH_LAB_MAKE" MAKE=make --assume-old=prepare --assume-old=headers "$@"
