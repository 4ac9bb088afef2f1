#!/usr/bin/env bash
# Installs what is missing, builds, and runs the tests: tests/run.sh [STAGE]...
#
# With no stage named it runs these:
#   unit               the C++ suites, on the emulator and, if there is one, on the GPU
#   programs           gpussl's commands and Python package, openssl, and nginx and HAProxy under load
#   real-programs      Debian's servers, set up by the manual on a throwaway host; needs root
#   package            the .deb packages and the units, under dpkg and systemd on that host
#   machine-code       the compiled kernels, for branches and addresses that follow from secrets
#   newest-openssl     the provider's suites, with the same binaries, on the newest OpenSSL 3
#   fuzz               gpussl's parsers under libFuzzer, seeded, for FUZZ_RUNS inputs (default 60000)
#   compute-sanitizer  the kernels under memcheck and racecheck; needs a GPU
#
# CI runs those, and these too:
#   lint               formatters, linters, type checks and the layers of includes
#   daemon-asan        the suites of the channel, the daemon and held keys, under ASan and UBSan
#   daemon-tsan        the same under TSan
#
# These run only by name:
#   prepare            builds, and fetches the linters, so that lint can run beside other stages
#   build-sanitized    builds what daemon-asan and daemon-tsan need
#   openssl-4          the provider's suites, built against the newest OpenSSL 4
#   oldest-cuda        compiles the kernels and their callers with CUDA 12.0
#   asan, tsan         all the C++ suites on the emulator, under the sanitizers
#   leaks              each injected fault again, under ASan
#   timing             statistical tests for secrets in timing, on an idle machine
#   soak               nginx and HAProxy for SOAK_SECONDS (default 300)
#   release-packages   builds the packages as the manual says, and checks their kernels' machine code
#   upgrade            from the last release's package, which it builds; needs root
#   install            both ways to install, from a clone
#   wheel              pip install of a wheel and of a git URL, from a clone
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=.scripts/setup.sh
source .scripts/setup.sh

# Several suites mostly wait, so one more than the cores runs at a time.
CTEST_OPTIONS=(--parallel "$(($(nproc) + 1))" --output-on-failure)
PYTEST=(pytest -q -ra -p no:cacheprovider)
mapfile -t PROVIDER_SUITES < <(basename -s .cc tests/provider/*_test.cc)

build_everything() {
  configure build -DGPUSSL_TESTS=ON ${CI:+-DGPUSSL_WERROR=ON -DGPUSSL_PRECOMPILE=ON -DGPUSSL_BENCHMARKS=OFF}
  build build
}

# apt and pip cannot run beside themselves, so this installs what lint needs too.
stage_prepare() {
  require_clang
  require_linters
  build_everything
}

# build_variant FOLDER CMAKE_OPTION TARGET... takes the kernels from build/. They are the same in
# every variant, and the slowest files to compile.
build_variant() {
  # If CI's build has made them, its other stages may be using that folder now.
  if [ -z "${CI:-}" ] || [ ! -f build/cuda/libgpussl_cuda.a ]; then
    configure build
    build build gpussl_cuda
  fi
  configure "build/$1" "$2" -DGPUSSL_PRECOMPILE=ON -DGPUSSL_KERNELS_FROM="$PWD/build" \
    -DGPUSSL_EMULATED_KERNELS_TOO="${EMULATED_KERNELS_TOO:-OFF}"
  build "build/$1" "${@:3}"
}

stage_unit() {
  build_everything
  ctest --test-dir build "${CTEST_OPTIONS[@]}"
}

prepare_programs() {
  build_everything
  require python3:python3 curl:curl
  command -v pytest >/dev/null || pip_install pytest
  # Without these their tests skip and say so. CI must have them.
  { require_server nginx nginx && require_server haproxy haproxy && require_promtool; } || [ -z "${CI:-}" ]
  require_acme || [ -z "${CI:-}" ]
}

stage_programs() {
  prepare_programs
  require_openssl 3 || [ -z "${CI:-}" ] # For ML-DSA.
  require pkcs11-tool:opensc p11tool:gnutls-bin || [ -z "${CI:-}" ]
  # Without these modules the Python package's tests skip and say so. CI must have them.
  local pytest=("${PYTEST[@]}")
  if python3 -c 'import cryptography, grpc_tools, jwt, numpy, pytest' 2>/dev/null; then
    pytest=(python3 -m "${PYTEST[@]}")
  elif pip_install cryptography grpcio-tools numpy pyjwt pytest; then
    pytest[0]=$TOOLS/python/bin/pytest
  fi
  "${pytest[@]}" tests/e2e
}

has_throwaway_host() {
  [ "$(id -u)" = 0 ] && grep -qx ID=debian /etc/os-release && unshare -mnpf true && return
  echo "Skipped: this needs Debian, and root with the right to make namespaces."
  [ -z "${CI:-}" ] || exit 1 # CI must have them.
  return 1
}

prepare_throwaway_host() {
  command -v pytest >/dev/null || pip_install pytest
  require_debian apache2 curl haproxy iproute2 nginx nodejs openssh-server postfix postgresql procps \
    python3 redis-server stunnel4 tor vsftpd
}

stage_real-programs() {
  has_throwaway_host || return 0
  build_everything
  prepare_throwaway_host
  require_pkcs11_programs
  "${PYTEST[@]}" tests/programs
}

stage_soak() {
  prepare_programs
  SOAK_SECONDS=${SOAK_SECONDS:-300} "${PYTEST[@]}" -s tests/e2e/test_soak.py
}

stage_machine-code() {
  build_everything
  command -v pytest >/dev/null || pip_install pytest
  require_disassembler
  "${PYTEST[@]}" tests/cuda/machine_code
}

stage_timing() {
  require_openssl 3
  build_everything
  build/tests/timing_check --gtest_filter='-*Mldsa*'
  LD_LIBRARY_PATH=$TOOLS/openssl-3/lib build/tests/timing_check --gtest_filter='*Mldsa*'
}

# Older sanitizers cannot cope with the address randomisation of recent kernels.
with_fixed_addresses() { if setarch -R true 2>/dev/null; then setarch -R "$@"; else "$@"; fi; }

# Under ASan the emulator's kernels take longer to compile than all that the daemon's suites test.
build_asan() {
  local too=OFF
  [ "$1" != daemon_tests ] || too=ON
  EMULATED_KERNELS_TOO=$too build_variant asan -DGPUSSL_SANITIZE=address,undefined "$1"
}
build_tsan() { build_variant tsan -DGPUSSL_SANITIZE=thread "$1"; }

# sanitized asan|tsan TARGET CTEST_LABEL
sanitized() {
  "build_$1" "$2"
  ASAN_OPTIONS=protect_shadow_gap=0:${ASAN_OPTIONS:-} TSAN_OPTIONS="halt_on_error=1 die_after_fork=0" \
    with_fixed_addresses ctest --test-dir "build/$1" -L "$3" --no-tests=error "${CTEST_OPTIONS[@]}"
}

stage_build-sanitized() {
  build_asan daemon_tests
  build_tsan daemon_tests
}

stage_daemon-asan() { sanitized asan daemon_tests daemon; }
stage_daemon-tsan() { sanitized tsan daemon_tests daemon; }
stage_asan() { sanitized asan tests cpu; }
stage_tsan() { sanitized tsan tests cpu; }
# After an exception on an ASYNC job's stack, ASan would take OpenSSL's own memcpy there for an error.
stage_leaks() { ASAN_OPTIONS=replace_intrin=0 sanitized asan faults_test faults; }

stage_compute-sanitizer() {
  build_everything
  if ! command -v compute-sanitizer >/dev/null ||
    ! GPUSSL_SOCKET=none build/gpussl check --config build/openssl.cnf --require-device >/dev/null; then
    echo "Skipped: this needs a GPU and compute-sanitizer."
    return
  fi
  local check=(compute-sanitizer --error-exitcode 1 --tool)
  "${check[@]}" memcheck build/tests/kernel_test --gtest_brief=1 --gtest_filter='Gpu/*EveryPath*'
  "${check[@]}" memcheck build/tests/batch_values_test --gtest_brief=1 --gtest_filter='Gpu/*'
  "${check[@]}" memcheck build/tests/mldsa_test --gtest_brief=1 --gtest_filter='Gpu/*KnownAnswers*'
  "${check[@]}" racecheck build/tests/mldsa_test --gtest_brief=1 --gtest_filter='Gpu/*KnownAnswers*'
  "${check[@]}" racecheck build/tests/kernel_test --gtest_brief=1 --gtest_filter='Gpu/*Truncated*'
}

require_clang() {
  # Before 16, clang cannot compile GCC's C++20 library.
  grep -qE -- '-1[6-9]$' <(compgen -c clang++-) || install_packages clang-16 libclang-rt-16-dev
}

configure_with_clang() {
  require_clang
  configure "$1" -DGPUSSL_TESTS=ON -UCLANG
}

stage_fuzz() {
  configure_with_clang build
  build build fuzzer
  with_fixed_addresses build/tests/fuzz/fuzz_parsers -seed=1 -runs="${FUZZ_RUNS:-60000}" \
    -verbosity=0 -print_funcs=0 -dict=tests/fuzz/words -artifact_prefix=build/tests/fuzz/
}

# on_openssl MAJOR FOLDER SUITE...
on_openssl() {
  local IFS='|'
  LD_LIBRARY_PATH=$TOOLS/openssl-$1/lib \
    ctest --test-dir "$2" -R "^(${*:3})\$" --no-tests=error "${CTEST_OPTIONS[@]}"
}

commands_of_openssl() {
  command -v pytest >/dev/null || pip_install pytest
  "${PYTEST[@]}" tests/e2e/test_references.py -k "$1"
}

stage_newest-openssl() {
  require_openssl 3
  build_everything
  on_openssl 3 build "${PROVIDER_SUITES[@]}" batch_rsa_test mldsa_test pkcs11_test
  commands_of_openssl newest3
}

stage_openssl-4() {
  require_openssl 4
  build_variant openssl-4 -DOPENSSL_ROOT_DIR="$TOOLS/openssl-4" \
    gpussl gpussl_provider lifecycle_scenarios tests/provider/all
  on_openssl 4 build/openssl-4 "${PROVIDER_SUITES[@]}"
  commands_of_openssl newest4
}

stage_oldest-cuda() {
  local prefix=$TOOLS/cuda-12.0
  [ -x "$prefix/bin/nvcc" ] ||
    conda_install "$prefix" cuda-nvcc-impl=12.0.76 cuda-cudart-dev=12.0.107 cuda-cccl=12.0.90
  printf '%s\n' cuda/gpu/*.cu cuda/gpu/*.cc | xargs -P "$(nproc)" -n 1 \
    "$prefix/bin/nvcc" -std=c++20 -I. -I"$prefix/targets/x86_64-linux/include" -c -odir "$prefix" \
    -gencode=arch=compute_80,code=compute_80 -gencode=arch=compute_90a,code=sm_90a
}

stage_package() {
  has_throwaway_host || return 0
  build_everything
  prepare_throwaway_host
  require dpkg-shlibdeps:dpkg-dev file:file lintian:lintian p11-kit:p11-kit
  require_container_linters
  "${PYTEST[@]}" tests/package -k 'not last_release'
}

# They may have another compiler than build/, and each compiler makes its own machine code.
stage_release-packages() {
  env -u CUDACXX -u CUDAARCHS .packaging/build.sh
  command -v pytest >/dev/null || pip_install pytest
  require_disassembler
  MODULE=build/packages/gpussl.so "${PYTEST[@]}" tests/cuda/machine_code -k providers_kernels
}

# The last release's package, for the test of upgrading.
require_released_package() {
  local commit=86fbb0f folder=$TOOLS/released
  compgen -G "$folder/gpussl_0.2.0_*.deb" >/dev/null && return
  mkdir -p "$folder/source"
  git archive "$commit" | tar -x -C "$folder/source"
  cmake -S "$folder/source" -B "$folder/source/build" -G Ninja --log-level=WARNING -DGPUSSL_TESTS=OFF
  build "$folder/source/build"
  (cd "$folder/source/build" && cpack -B "$folder" >/dev/null)
  rm -rf "$folder/source" "$folder/_CPack_Packages"
}

stage_upgrade() {
  has_throwaway_host || return 0
  require git:git dpkg-shlibdeps:dpkg-dev file:file
  build_everything
  prepare_throwaway_host
  require_released_package
  "${PYTEST[@]}" tests/package -k last_release
}

stage_install() {
  require git:git pkg-config:pkg-config
  tests/install.sh
}

stage_wheel() {
  require git:git
  python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
  tests/wheel.sh
}

# clang-tidy cannot read GCC's precompiled headers, so it takes its flags from a folder that has none.
stage_lint() {
  configure_with_clang build/lint
  .scripts/lint.sh
}

[ $# != 0 ] || set -- unit programs real-programs package machine-code \
  newest-openssl fuzz compute-sanitizer
for stage; do
  if ! declare -F "stage_$stage" >/dev/null; then
    echo "There is no stage \"$stage\"." >&2
    sed -n '2,/^set /s/^# \?//p' tests/run.sh >&2
    exit 2
  fi
done
require_toolchain
require gtest/gtest.h:libgtest-dev benchmark/benchmark.h:libbenchmark-dev
# Without MPI, Python's headers or valgrind, their tests are left out. CI must have them.
require mpicc:libopenmpi-dev mpirun:openmpi-bin python3-config:python3-dev valgrind:valgrind ||
  [ -z "${CI:-}" ]
for stage; do
  printf '\n== %s\n' "$stage"
  SECONDS=0
  "stage_$stage"
  echo "== $stage took $SECONDS s"
done
