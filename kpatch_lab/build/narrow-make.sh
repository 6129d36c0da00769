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
	set -- "$@" "LD=$LD --strip-debug"
	;;
esac
exec "$KPATCH_LAB_MAKE" MAKE=make --assume-old=prepare --assume-old=headers "$@"
