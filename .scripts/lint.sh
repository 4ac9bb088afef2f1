#!/usr/bin/env bash
# Formatters, linters and the rule on layers for all code, and type checks on all but the tests. It
# needs build/lint, which tests/run.sh lint configures.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=.scripts/setup.sh
source .scripts/setup.sh

require_linters
PATH=$TOOLS/python/bin:$PATH

files() { git ls-files -z --cached --others --exclude-standard -- "$@"; }

files '*.c' '*.cc' '*.h' '*.cu' | xargs -0 clang-format --dry-run --Werror
files '*.sh' '*.bash' .ci/run '.packaging/debian/*/p*' | xargs -0 shellcheck --external-sources
ruff format --check --quiet .
ruff check --quiet .
files '*.c' '*.cc' '*.h' '*.cu' | xargs -0 python3 .scripts/layers.py
files 'batching/*.py' 'benchmarks/*.py' 'examples/*.py' '.scripts/*.py' |
  MYPYPATH=batching/python xargs -0 mypy --strict --cache-dir build/mypy-cache
# The kernels' source is checked where the emulator includes it.
files '*.c' '*.cc' | xargs -0 -n 8 -P "$(nproc)" clang-tidy --quiet -p build/lint \
  2> >(grep -vE ' generated\.$|Processing file' >&2)
echo "Lint is clean."
