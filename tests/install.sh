#!/usr/bin/env bash
# Install glmfast into clean environments outside the checkout, and run the README's examples there.
# Usage: tests/install.sh [wheel] [sdist] [git]
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
"$root/.venv/bin/python" -m build --outdir dist "$root" > build.log 2>&1 || { cat build.log; exit 1; }

example() { awk -v wanted="$1" '/^```python/ { inside = ++count == wanted; next } /^```/ { inside = 0 } inside' "$root/README.md"; }

for route in "${@:-wheel}"; do
  case $route in
    wheel) url="file://$(ls "$work"/dist/*.whl)" ;;
    sdist) url="file://$(ls "$work"/dist/*.tar.gz)" ;;
    git) url="git+file://localhost$root" ;;
    *) echo "Unknown route $route; choose from wheel, sdist and git." >&2; exit 2 ;;
  esac
  "${PYTHON:-python3}" -m venv "$route"
  python="$work/$route/bin/python"
  "$python" -m pip install -q --disable-pip-version-check "glmfast @ $url"
  example 2 | "$python" - > summary.txt
  grep -q "AIC: *63.2" summary.txt
  "$python" -c 'import glmfast, importlib.resources as r; assert (r.files(glmfast) / "py.typed").is_file()'
  if example 1 | "$python" - > /dev/null 2> error.log; then exit 1; fi
  grep -q "ImportError.*'formula' extra" error.log
  "$python" -m pip install -q --disable-pip-version-check "glmfast[formula,plot]"  # adds the extras to what is installed
  { example 1; example 3; } | MPLBACKEND=Agg "$python" - > formula.txt
  grep -q "AIC: *63.2" formula.txt
  echo "Installed from the $route, and ran the README's examples with and without extras."
done
