echo hello >/proc/motd
cat /proc/motd &
echo goodbye >/proc/motd
wait
