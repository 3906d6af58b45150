"""Run benchmarks, and rewrite docs/speed.md and its chart. Each runs in a process of its own."""

import importlib
import json
import os
import platform
import subprocess
import sys
from dataclasses import asdict
from importlib import metadata
from pathlib import Path

from benchmarks.report import describe, write_chart, write_page

NAMES = (  # noqa: SIM905
    "dense middle wide small formula footprint hard variations calls families inference "
    "after absorbed mixed smooth several bayes penalties many scale"
).split()
PACKAGES = (  # noqa: SIM905
    "numpy scipy pandas polars statsmodels glum scikit-learn rustystats skglm dask-glm numpyro "
    "glmm gpboost fereg pyfixest"
).split()
RESULTS = Path(__file__).with_name("results.json")


def machine() -> str:
    from glmfast._native import LEVEL

    info = Path("/proc/cpuinfo")
    models = (
        [line.partition(": ")[2] for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in PACKAGES)
    cpu = f"{models[0] if models else platform.processor()}, {os.cpu_count()} cores, {LEVEL} build"
    return f"{cpu}; {platform.system()}, Python {platform.python_version()}; {versions}"


def record(name: str) -> None:
    module, rows = importlib.import_module(f"benchmarks.{name}"), []
    for measurement in module.run():
        rows.append(asdict(measurement))
        print(" | ".join(describe(measurement)), flush=True)
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    results[name] = {"about": module.__doc__, "machine": machine(), "rows": rows}
    RESULTS.write_text(json.dumps({key: results[key] for key in NAMES if key in results}, indent=1) + "\n")


def main(names: list[str]) -> None:
    if unknown := set(names) - set(NAMES):
        sys.exit(f"No benchmark named {', '.join(unknown)}. Choose from {', '.join(NAMES)}.")
    # These can pin OpenBLAS to an older kernel, which would slow the peers.
    environment = {
        key: value for key, value in os.environ.items() if key not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    }
    failed = []
    for name in names or NAMES:
        print(f"== {name}", flush=True)
        if subprocess.run(
            [sys.executable, "-c", f"from benchmarks.__main__ import record; record({name!r})"], env=environment
        ).returncode:
            failed.append(name)
    results, docs = json.loads(RESULTS.read_text()), Path(__file__).parents[1] / "docs"
    write_page(results, docs / "speed.md")
    write_chart(results, docs / "images/speed.png")
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main(sys.argv[1:])
