#!/usr/bin/env bash
# boot.sh ROOT SCRATCH is the first process of a throwaway host; host.py gives it its namespaces.
# Whatever is written there goes to memory, and everything ends when standard input does.
set -euo pipefail
[ $$ = 1 ] || { echo "This must be the first process of new namespaces." >&2 && exit 1; }
mount -t tmpfs scratch "$2"
cd "$2"
mkdir base changes work root
mount --bind "$1" base
mount -t overlay overlay -o lowerdir=base,upperdir=changes,workdir=work root
cd root
mount -t proc proc proc
mount -t sysfs -o ro sysfs sys
mount -t tmpfs shm dev/shm
pivot_root . mnt
cd /
hash -r
umount --lazy /mnt
ip link set lo up
hostname localhost
: >/etc/resolv.conf
echo ready
read -r || true
