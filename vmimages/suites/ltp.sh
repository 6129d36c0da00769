# Runs the command line $1, with the directories $2 first on its PATH.
export LTPROOT=$PWD PATH=$2:$PATH TMPDIR=/tmp KCONFIG_PATH=/run/kernel.config
export LTP_DEV=$(readlink -f /dev/disk0) LTP_DEV_FS_TYPE=ext4 LTP_COLORIZE_OUTPUT=0
# The lab's own timeout decides what hangs.
export LTP_TIMEOUT_MUL=100
cd "${2%%:*}" && exec sh -c "$1"
