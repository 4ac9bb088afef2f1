#!/usr/bin/env bash
# Installs what is missing, and makes the .deb packages in build/. They work with NVIDIA's driver 525
# and every later one. Any arguments go to CMake.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=.scripts/setup.sh
source .scripts/setup.sh

require_packaging_toolchain
configure build/packages -DGPUSSL_TESTS=OFF -DGPUSSL_PRECOMPILE=ON "$@"
build build/packages
rm -f build/packages/*.deb
(cd build/packages && cpack)
rm -f build/*gpussl*.deb # Those of an earlier release would match the same pattern.
mv build/packages/*.deb build/
