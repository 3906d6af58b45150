#!/usr/bin/env bash
# Run the tests on a separate build, in a copy of the checkout. The argument pins extra requirements.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
(cd "$root" && git ls-files -z --cached --others --exclude-standard | xargs -0 tar -cf -) | tar -xf - -C "$work"
cd "$work"
"${PYTHON:-python3}" -m venv .venv
.venv/bin/python -m pip install -q "pip>=25.1"
# shellcheck disable=SC2086
.venv/bin/python -m pip install -q -e . --group test ${1:-}
if [ -n "${GLMFAST_SANITIZE:-}" ]; then
  LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)"
  export LD_PRELOAD ASAN_OPTIONS=detect_leaks=0  # Python does not free everything at exit
fi
OPENBLAS_NUM_THREADS=1 .venv/bin/python -m pytest -q -n auto
