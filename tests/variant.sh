#!/usr/bin/env bash
# Run the tests on a separate build, in a copy of the checkout. Its environment and objects stay in build/variants.
# Usage: tests/variant.sh oldest|clang|sanitized|aarch64|free-threaded [pytest's arguments]
set -euo pipefail
variant=$1
shift
root=$(cd "$(dirname "$0")/.." && pwd)
work=$root/build/variants/$variant
python=$work/venv/bin/python

# The copy keeps each file's time, so only what has changed is compiled again.
copy_checkout() {
  cmp -s "$root/setup.py" "$work/tree/setup.py" || rm -rf "$work/objects"
  rm -rf "$work/tree"
  mkdir -p "$work/tree" "$work/objects"
  git -C "$root" ls-files -z --cached --others --exclude-standard |
    tar -C "$root" --null --ignore-failed-read -T - -cf - | tar -xf - -C "$work/tree"
  ln -s ../objects "$work/tree/build"
}

# What pyproject.toml asks for, one to a line: for the `build`, to `run` with every extra, or for the `suite`.
requirements() {
  "$python" - "$@" <<'PYTHON'
import sys, tomllib
with open("pyproject.toml", "rb") as file:
    declared = tomllib.load(file)
project = declared["project"]
lists = {
    "build": declared["build-system"]["requires"],
    "run": sum(project["optional-dependencies"].values(), project["dependencies"]),
    "suite": declared["dependency-groups"]["suite"],
}
print(*(each for name in sys.argv[1:] for each in lists[name] if not each.startswith("glmfast")), sep="\n")
PYTHON
}

install() { "$python" -m pip install -q --disable-pip-version-check "$@"; }
build() { "$python" setup.py -q build_ext --inplace; }

# Warnings are errors in the tests, and today's pyparsing and pytest warn of the oldest matplotlib and scikit-learn.
oldest() {
  install -r <(requirements build run suite | sed 's/>=/==/') "pyparsing<3.3" "pytest<9.1"
  build
}

clang() {
  install -r <(requirements build run suite)
  CC=${CC:-clang} CXX=${CXX:-clang++} build
}

sanitized() {
  install -r <(requirements build run suite)
  GLMFAST_SANITIZE=1 build
  LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)"
  export LD_PRELOAD ASAN_OPTIONS=detect_leaks=0  # Python does not free everything at exit
}

# polars and DuckDB have no free-threaded wheels, so the tests that call them are skipped.
free-threaded() {
  install --only-binary :all: -r <(requirements build run suite | grep -v -e ^polars -e ^duckdb)
  cp tests/absent.py polars.py
  cp tests/absent.py duckdb.py
  build
  export PYTHON_GIL=0  # whatever another library asks for
}

# Debian's arm64 Python runs the tests under qemu. Cython, the compiler and pip run natively, which is far quicker.
aarch64() {
  local system=$work/system packages=$work/packages version wanted
  [ -x "$system/usr/bin/python3" ] || mmdebstrap --quiet --variant=extract --architectures=arm64 \
    --include=python3,libpython3-dev,libstdc++6 "$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)" "$system"
  version=$(readlink "$system/usr/bin/python3" | sed 's/python//')
  wanted=$(requirements run suite)
  install -r <(requirements build)
  if ! cmp -s <(echo "$wanted") "$packages/installed"; then  # pip cannot update a --target
    rm -rf "$packages"
    install -r <(echo "$wanted") --target "$packages" --only-binary :all: --python-version "$version" \
      --platform=manylinux{2014,_2_{17..36}}_aarch64
    echo "$wanted" > "$packages/installed"
  fi
  CC=${CC:-aarch64-linux-gnu-gcc} CXX=${CXX:-aarch64-linux-gnu-g++} \
    CPPFLAGS="-I$system/usr/include/python$version -I$packages/numpy/_core/include -idirafter $system/usr/include" \
    SETUPTOOLS_EXT_SUFFIX=.cpython-${version/./}-aarch64-linux-gnu.so build

  # The script names itself as sys.executable, so that a test's subprocess is emulated too.
  python=$system/usr/bin/emulated-python
  printf '#!/bin/sh\nexec qemu-aarch64 -cpu neoverse-n1 -L "%s" -0 "%s" "%s" "$@"\n' \
    "$system" "$python" "$system/usr/bin/python3" > "$python"
  chmod +x "$python"
  mkdir -p "$system/usr/lib/python3/dist-packages"
  echo "$packages" > "$system/usr/lib/python3/dist-packages/packages.pth"
  # qemu itself aborts when the child of a process with threads starts one.
  export PYTEST_ADDOPTS="--deselect tests/core/test_runtime.py::test_a_forked_child_fits_with_threads"
}

copy_checkout
cd "$work/tree"
[ -x "$python" ] || "${PYTHON:-python3}" -m venv "$work/venv"
"$variant"
PYTHONPATH=$PWD OPENBLAS_NUM_THREADS=1 "$python" -m pytest "$@"
