#!/usr/bin/env bash
# Starts systemd as the first process of new namespaces inside a throwaway host. It gets no console,
# and may not change the kernel's settings, modules or clock, which are the real machine's.
set -euo pipefail
[ $$ = 1 ] || { echo "This must be the first process of new namespaces." >&2 && exit 1; }
mount -t tmpfs -o mode=755 run /run
mount -t cgroup2 cgroup /sys/fs/cgroup
mount --bind -o ro /proc/sys /proc/sys
# Unless /dev is a mount already, systemd mounts the kernel's own there, which is the real machine's.
mount --rbind /dev /dev
mount --bind /dev/null /dev/console
export container=gpussl-test
exec setpriv --bounding-set=-sys_module,-sys_time,-sys_boot,-sys_rawio,-syslog,-audit_control \
  /lib/systemd/systemd --unit=multi-user.target --log-target=journal --show-status=no
