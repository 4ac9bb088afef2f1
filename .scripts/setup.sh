# shellcheck shell=bash
# Functions that install what a Debian or Ubuntu machine lacks, and build. Source this from the
# repository's root. Where everything is present, nothing here uses the network.

# CUDA 12 needs NVIDIA's driver 525, which is the oldest that the manual names. CUDA 13 needs 580.
OLDEST_CUDA=12
TOOLS=$PWD/build/tools
export PATH=$PATH:/usr/sbin:/usr/local/cuda/bin:$TOOLS/python/bin

install_packages() {
  local sudo=()
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  if ! command -v apt-get >/dev/null; then
    echo "Install your system's equivalent of these Debian packages: $*" >&2
    return 1
  fi
  echo "Installing $*" >&2
  "${sudo[@]}" apt-get update -qq &&
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
      apt-get install -y -qq --no-install-recommends --no-upgrade "$@" >/dev/null
}

has_header() { echo "#include <$1>" | c++ -E -x c++ - >/dev/null 2>&1; }

# require takes pairs of COMMAND:PACKAGE or HEADER.h:PACKAGE, and installs the missing ones.
require() {
  local pair missing=()
  for pair; do
    case ${pair%%:*} in
      *.h) has_header "${pair%%:*}" ;;
      *) command -v "${pair%%:*}" >/dev/null ;;
    esac || missing+=("${pair#*:}")
  done
  [ ${#missing[@]} = 0 ] || install_packages "${missing[@]}"
}

# require_server unpacks Debian's package under the build folder. Installing it would start a service.
require_server() {
  local program=$1 package=$2 libraries
  export PATH=$PATH:$TOOLS/servers/usr/sbin
  command -v "$program" >/dev/null && return
  install_packages ca-certificates
  # Ubuntu 22.04 keeps the program in a package of another name.
  apt-cache depends "$package" | grep -q "Depends: $package-core" && package=$package-core
  mapfile -t libraries < <(apt-cache depends "$package" |
    sed -n 's/^ *Depends: \(lib[^ ]*\)$/\1/p' | grep -v '^libnginx')
  install_packages "${libraries[@]}"
  mkdir -p "$TOOLS/servers"
  (cd "$TOOLS/servers" && apt-get download -qq "$package" && dpkg -x "$package"_*.deb .)
}

# require_promtool unpacks it too. Before Debian 13 it comes in the package of the Prometheus server.
require_promtool() {
  local package=prometheus
  export PATH=$PATH:$TOOLS/servers/usr/bin
  command -v promtool >/dev/null && return
  install_packages ca-certificates
  apt-cache depends prometheus | grep -q ': promtool$' && package=promtool
  mkdir -p "$TOOLS/servers"
  (cd "$TOOLS/servers" && apt-get download -qq "$package" && dpkg -x "$package"_*.deb .)
}

# require_acme gets certbot, and unpacks pebble, an ACME server for tests.
require_acme() {
  export PATH=$PATH:$TOOLS/servers/usr/bin
  require_server pebble pebble && { command -v certbot >/dev/null || pip_install certbot; }
}

# require_pkcs11_programs gets those of the manual's heavier recipes. Knot's package is a server's.
require_pkcs11_programs() {
  local binding=/usr/share/gocode/src/github.com/miekg/pkcs11
  require jarsigner:default-jdk-headless go:golang-go p11tool:gnutls-bin kzonesign:knot-dnssecutils
  [ -d $binding ] || install_packages golang-github-miekg-pkcs11-dev
  require_server keymgr knot
}

# require_debian PACKAGE... fills a folder with this release of Debian and those packages, set up as
# on a new machine. None of it runs, or is installed, outside that folder.
require_debian() {
  local folder=$TOOLS/debian release
  [ "$(cat "$folder/packages" 2>/dev/null)" != "$*" ] || return 0
  require mmdebstrap:mmdebstrap
  release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  echo "Unpacking $* into build/tools/debian" >&2
  rm -rf --one-file-system "$folder"
  install -d -m 700 "$folder" # It has setuid programs.
  mmdebstrap --quiet --mode=root --variant=essential --include="$*" --dpkgopt=force-unsafe-io \
    --dpkgopt=path-exclude=/usr/share/{doc,locale,man}/'*' "$release" "$folder/root"
  echo "$*" >"$folder/packages"
}

# require_openssl MAJOR fetches the newest release of that series into build/tools/openssl-MAJOR.
require_openssl() {
  local prefix=$TOOLS/openssl-$1
  [ -x "$prefix/bin/openssl" ] || conda_install "$prefix" "openssl=$1"
  "$prefix/bin/openssl" version
}

pip_install() {
  if [ ! -x "$TOOLS/python/bin/pip" ]; then
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3 python3-venv
    python3 -m venv "$TOOLS/python"
  fi
  "$TOOLS/python/bin/pip" install -q --disable-pip-version-check -c .scripts/versions.txt "$@"
}

# conda_install FOLDER SPEC... fetches packages of conda-forge.
conda_install() {
  pip_install py-rattler
  "$TOOLS/python/bin/python" .scripts/conda_install.py "$@"
}

# cuda_of_driver prints the newest major version of CUDA that the installed driver runs, or nothing
# if there is no driver. It asks the library that gpussl will load, and needs no GPU.
cuda_of_driver() {
  mkdir -p "$TOOLS"
  local program=$TOOLS/cuda-of-driver-$$
  cc -x c - -o "$program" -ldl <<'C' && "$program"
#include <dlfcn.h>
#include <stdio.h>
int main(void) {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
  int (*ask)(int*) = driver ? dlsym(driver, "cuDriverGetVersion") : NULL;
  int version = 0;
  if (ask && ask(&version) == 0) printf("%d\n", version / 1000);
}
C
  rm -f "$program"
}

# nvcc_suits NVCC says whether it builds the kernels, for a driver that runs up to NEWEST_CUDA.
nvcc_suits() {
  local major
  major=$("$1" --version 2>/dev/null | sed -n 's/.*release \([0-9]*\)\..*/\1/p') || return 1
  [ "${major:-0}" -ge $OLDEST_CUDA ] && [ "$major" -le "${NEWEST_CUDA:-$major}" ]
}

# require_host_compiler NEWEST gives nvcc an older GCC if the system's is newer than it accepts.
require_host_compiler() {
  [ -z "${CUDAHOSTCXX:-}" ] && [ "$(c++ -E -P - <<<__GNUC__)" -gt "$1" ] || return 0
  require "g++-$1:g++-$1"
  export CUDAHOSTCXX=g++-$1
}

require_cuda_12() {
  export CUDACXX=$TOOLS/cuda-12.9/bin/nvcc
  if [ ! -x "$CUDACXX" ]; then
    echo "Fetching CUDA 12.9's compiler into build/tools/cuda-12.9" >&2
    conda_install "$TOOLS/cuda-12.9" cuda-nvcc-impl=12.9.86 # NVIDIA's wheels of it have no nvcc.
  fi
  require_host_compiler 14
}

require_cuda_13() {
  export CUDACXX=$TOOLS/cuda/nvidia/cu13/bin/nvcc
  if [ ! -x "$CUDACXX" ]; then
    echo "Fetching CUDA 13.0's compiler into build/tools/cuda" >&2
    pip_install --target "$TOOLS/cuda" nvidia-cuda-{cccl,crt,nvcc,runtime} nvidia-nvvm
    ln -s lib "$TOOLS/cuda/nvidia/cu13/lib64" # Where nvcc looks.
  fi
  require_host_compiler 15
}

# require_nvcc sets CUDACXX, unless the caller has, to a compiler whose programs start under the
# installed driver. With no driver any installed one will do, and what it fetches suits them all.
require_nvcc() {
  local installed
  [ -z "${CUDACXX:-}" ] || return 0
  NEWEST_CUDA=${NEWEST_CUDA:-$(cuda_of_driver)}
  if [ "${NEWEST_CUDA:-$OLDEST_CUDA}" -lt $OLDEST_CUDA ]; then
    echo "NVIDIA's driver is older than 525, so gpussl will use only the CPU until you upgrade it." >&2
    NEWEST_CUDA=$OLDEST_CUDA
  fi
  while read -r installed; do
    nvcc_suits "$installed" && export CUDACXX=$installed && return
  done < <(type -aP nvcc)
  if [ "${NEWEST_CUDA:-0}" -ge 13 ]; then require_cuda_13; else require_cuda_12; fi
}

require_disassembler() {
  PATH=$PATH:$TOOLS/disassembler/nvidia/cu13/bin
  command -v cuobjdump >/dev/null && command -v nvdisasm >/dev/null && return
  pip_install --target "$TOOLS/disassembler" nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm
}

require_linters() {
  require git:git shellcheck:shellcheck
  # Each release of these formats and warns a little differently, so their versions are fixed.
  cmp -s .scripts/versions.txt "$TOOLS/lint-versions.txt" && return
  pip_install clang-format clang-tidy mypy ruff cryptography grpcio numpy py-rattler pyjwt
  cp .scripts/versions.txt "$TOOLS/lint-versions.txt"
}

require_container_linters() {
  PATH=$PATH:$TOOLS/compose/bin
  { command -v tally && command -v kubernetes-validate; } >/dev/null ||
    pip_install kubernetes-validate tally-cli
  command -v docker-compose >/dev/null || conda_install "$TOOLS/compose" docker-compose=5.5.1
}

require_toolchain() {
  require c++:g++ cmake:cmake ninja:ninja-build openssl:openssl
  require openssl/evp.h:libssl-dev
  # Without it, gpussl status cannot --listen. CI must have it.
  require event2/http.h:libevent-dev || [ -z "${CI:-}" ]
  # Without these, gpussl can be no relay or gateway. CI must have them.
  require pkg-config:pkg-config protoc:protobuf-compiler grpcpp/version_info.h:libgrpc++-dev \
    google/protobuf/stubs/port.h:libprotobuf-dev || [ -z "${CI:-}" ]
  # Without it, there is no PKCS#11 module.
  require p11-kit-1/p11-kit/pkcs11.h:libp11-kit-dev || [ -z "${CI:-}" ]
  require_nvcc
}

# Packages go to other hosts, so they are built for the oldest driver, whichever this one has.
require_packaging_toolchain() {
  NEWEST_CUDA=$OLDEST_CUDA
  require_toolchain
  require dpkg-shlibdeps:dpkg-dev file:file
}

# configure FOLDER [CMAKE_OPTION]... keeps the generator of a folder that is already configured. It
# starts afresh if the folder's nvcc does not suit the driver, since CMake would keep that too.
configure() {
  local folder=$1 generator=(-G Ninja) nvcc
  shift
  nvcc=$(sed -n 's/^CMAKE_CUDA_COMPILER:[A-Z]*=//p' "$folder/CMakeCache.txt" 2>/dev/null) || true
  [ -z "$nvcc" ] || nvcc_suits "$nvcc" || rm -rf "$folder"/{CMakeCache.txt,CMakeFiles}
  [ ! -f "$folder/CMakeCache.txt" ] || generator=()
  cmake -S . -B "$folder" "${generator[@]}" --log-level=WARNING "$@"
}

# build FOLDER [TARGET]...
build() {
  cmake --build "$1" --parallel "$(nproc)" ${2:+--target "${@:2}"}
}
