#!/usr/bin/env bash
# unpack.sh postgresql|mariadb VERSION SUITE: makes the server of another Debian suite run here, and prints the directory of its programs.
# It needs root. Nothing is installed but mmdebstrap and patchelf.
set -euo pipefail
engine=$1 version=$2 suite=$3
root=/var/tmp/waitgraph-$engine-$version
if [ "$engine" = mariadb ]; then
  package=mariadb-server programs=$root/usr/sbin server=mariadbd
  patched=("$root/usr/sbin/mariadbd" "$root"/usr/bin/{mariadb,mariadb-slap,my_print_defaults,resolveip})
else
  package=postgresql-$version programs=$root/usr/lib/postgresql/$version/bin server=postgres
  patched=("$root/usr/lib/postgresql/$version")
fi

if [ ! -e "$root/ready" ]; then
  command -v mmdebstrap patchelf | wc -l | grep -qx 2 || apt-get install -y --no-install-recommends mmdebstrap patchelf
  rm -rf "$root"
  mmdebstrap --variant=extract --include="$package" "$suite" "$root" "deb http://deb.debian.org/debian $suite main"
  # The programs are told their libraries themselves, since a variable would reach the programs which they start.
  triplet=$(uname -m)-linux-gnu
  libraries=$root/usr/lib/$triplet:$root/lib/$triplet
  changes=(--set-rpath "/lib/$triplet:$libraries")
  # A newer suite needs its own C library too.
  LD_LIBRARY_PATH=/lib/$triplet:$libraries "$programs/$server" --version 2>/dev/null ||
    changes=(--set-rpath "$libraries" --set-interpreter "$(echo "$root/usr/lib/$triplet"/ld-linux*)")
  for file in $(find "${patched[@]}" -type f -perm -u+x); do
    patchelf --print-interpreter "$file" >/dev/null 2>&1 || continue
    patchelf --force-rpath "${changes[@]}" "$file"
  done
  "$programs/$server" --version
  touch "$root/ready"
fi >&2
echo "$programs"
