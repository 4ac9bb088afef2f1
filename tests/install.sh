#!/usr/bin/env bash
# Installs a clone of the committed tree twice, with cmake --install and from its package. Then it
# deletes the clone, and uses each installation as a new user would. It touches no system folder.
set -Eeuo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'echo "Failed at line $LINENO." >&2' ERR
git clone -q "file://$(git -C "$(dirname "$0")" rev-parse --show-toplevel)" "$scratch/clone"
cd "$scratch"
env -u CUDACXX clone/.packaging/build.sh
cmake --install clone/build/packages --prefix "$scratch/private" >/dev/null
install -D -t packages clone/build/*.deb
cp clone/examples/encrypt_files.c .
rm -rf clone

dpkg -x packages/gpussl_*.deb root
dpkg -e packages/gpussl_*.deb control
# The package needs no MPI, CUDA, Python or gRPC. tests/package covers its scripts.
if grep -E '^Depends.*(mpi|cuda|python|grpc)' control/control; then exit 1; fi
grep -q 'driver 525 or later' control/control
packaged_module=root$(openssl version -m | cut -d'"' -f2)/gpussl.so
openssl genrsa -out key.pem 1024
openssl dgst -sign key.pem -out expected key.pem
openssl rand -hex 32 >secret
cat >CMakeLists.txt <<'TEXT'
cmake_minimum_required(VERSION 3.22)
project(example C)
find_package(gpussl 0.1 REQUIRED)
add_executable(encrypt_files encrypt_files.c)
target_link_libraries(encrypt_files gpussl::gpussl)
TEXT

# use PREFIX [OPTION_OF_ENABLE]...
use() (
  prefix=$scratch/$1
  export OPENSSL_CONF=$scratch/openssl.cnf GPUSSL_SOCKET=none
  : >"$OPENSSL_CONF"
  "$prefix/bin/gpussl" enable "${@:2}"
  "$prefix/bin/gpussl" check
  rm -f stats
  GPUSSL_DEVICE=emulator GPUSSL_OFFLOAD=always GPUSSL_STATS_FILE=stats \
    openssl dgst -sign key.pem key.pem | cmp - expected
  grep -q '"rsa": {"device": 1,' stats

  zgrep 'gpussl tune' "$prefix"/share/man/man1/gpussl.1* >/dev/null
  [ -f "$prefix/lib/systemd/system/gpussl.service" ]
  # shellcheck source=.packaging/completion.bash
  source "$prefix/share/bash-completion/completions/gpussl"
  COMP_WORDS=(gpussl enable --dr)
  COMP_CWORD=2 _gpussl "$prefix/bin/gpussl" --dr
  [ "${COMPREPLY[*]}" = --dry-run ]

  pc=$(find "$prefix" -name gpussl.pc)
  read -ra flags <<<"$(pkg-config --cflags --libs "$pc")"
  cc encrypt_files.c "${flags[@]}" -o with_pkg_config
  rm -rf with_cmake
  cmake -S . -B with_cmake -G Ninja -DCMAKE_PREFIX_PATH="$prefix" --log-level=WARNING
  cmake --build with_cmake
  for program in ./with_pkg_config with_cmake/encrypt_files; do
    rm -f key.pem.enc
    LD_LIBRARY_PATH=${pc%/pkgconfig/*} "$program" secret key.pem
    openssl enc -d -aes-256-cbc -iter 1 -pass file:secret -in key.pem.enc | cmp - key.pem
  done
  "$prefix/bin/gpussl" disable
  [ ! -s "$OPENSSL_CONF" ]
)
use private
python=private/lib/python3/dist-packages
[ ! -d $python ] || PYTHONPATH=$python python3 -c 'import gpussl'
use root/usr --module "$packaged_module"
echo "Both installations work."
