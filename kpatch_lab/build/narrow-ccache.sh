#!/bin/sh
# Stands in for ccache during a shortcut. Each start of make asks the compiler
# about some thirty options, and a workspace never changes its compiler.
case " $* " in
*" -fplugin"* | *" -include "* | *" -I"* | *" @"*) ;;
*" -Werror "*" -c -x "*" /dev/null -o .tmp_"*"/tmp ")
	question="$*"
	question=${question% -o *}
	case $(grep -sxF -m1 -e "yes $question" -e "no $question" "$KPATCH_LAB_ANSWERS") in
	"yes "*) exit 0 ;;
	"no "*) exit 1 ;;
	esac
	said=$("$KPATCH_LAB_CCACHE" "$@" 2>&1)
	status=$?
	# A failure that names no option may be the host's, and is not kept.
	case $status:$said in
	0:*) answer=yes ;;
	1:*"unrecognized command-line option"*) answer=no ;;
	1:*"unknown warning option"*) answer=no ;;
	1:*"invalid '--param' name"*) answer=no ;;
	*) exit $status ;;
	esac
	printf '%s %s\n' $answer "$question" >>"$KPATCH_LAB_ANSWERS"
	exit $status
	;;
esac
exec "$KPATCH_LAB_CCACHE" "$@"
