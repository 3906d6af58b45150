"""Turn recorded measurements into docs/speed.md and the README's chart."""

import inspect
from collections import Counter
from math import inf
from pathlib import Path

from benchmarks.harness import FASTEST, MEAN, Measurement

INTRODUCTION = """# Speed

How many times faster glmfast is than the fastest peer that gives the same answer, and than statsmodels:

{headlines}
A ratio is the other time over ours. Both come from the same run on the same data, and ours runs from the input to the
standard errors. Each time is the best of several calls, unless one call takes over a second. A peer gets the better of
one thread and all, unless a table says otherwise. The figures above are geometric means over the cases below. For plain
GLMs, a case that only statsmodels can fit counts against statsmodels alone.

{machines}

`make bench` measures everything and rewrites this page, and `make bench ONLY="dense wide"` reruns some tables. Ratios
in brackets are to something other than a peer. Cases that take under {least} are listed only in
`benchmarks/results.json`, as are tables whose mean does.
"""
WORKLOADS = {
    "dense": "Dense: 0.5M-5M rows, 5-25 columns",
    "middle": "Middle: 10k-100k rows, 8-15 columns",
    "wide": "Wide: 200k rows, 100-400 columns",
    "small": "Small: 30-3,000 rows",
    "formula": "Formula: 300k rows, 7 factors",
    "absorbed": "Absorbed effects: 1M rows",
    "mixed": "Random effects: 600-400k rows",
    "smooth": "Smooth terms: 1,500-900k rows",
    "several": "Several predictors: 250k-400k rows",
}
LEAST_SECONDS = 1e-3


def amount(value: float, unit: str) -> str:
    if unit != "s":
        return f"{value:,.3g} {unit}" if value < 1000 else f"{value:,.0f} {unit}"
    scale, name = next((pair for pair in ((1, "s"), (1e-3, "ms")) if value >= 0.9995 * pair[0]), (1e-6, "µs"))
    return f"{value / scale:.3g} {name}"


def times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 10 else f"{ratio:.2g}x"


def describe(row: Measurement) -> list[str]:
    ratios = row.ratios()
    peers = [
        f"{name} {times(ratios[name])}" for name in sorted(row.others, key=ratios.get) if name not in row.baselines
    ]
    baselines = [f"({name} {times(ratios[name])})" for name in row.baselines if name in ratios]
    return [row.case, amount(row.ours, row.unit), ", ".join(peers + baselines), row.note]


def markdown(header: list[str], rows: list[list[str]]) -> str:
    """A table, without its empty columns."""
    used = [k for k in range(len(header)) if any(row[k] for row in rows)]
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(line[k].replace("|", r"\|") for k in used) + " |\n" for line in lines)


def rows_of(table: dict) -> list[Measurement]:
    return [Measurement(**row) for row in table["rows"]]


def headline(table: dict) -> tuple[dict[str, float], float]:
    """The ratios of a table's geometric mean, and the least ratio to a peer among its cases."""
    rows = rows_of(table)
    end = next(k for k, row in enumerate(rows) if row.case == MEAN)
    return rows[end].ratios(), min(row.ratios().get(FASTEST, inf) for row in rows[:end])


def listed(rows: list[Measurement]) -> list[Measurement]:
    """Without the brief cases. If the mean is brief, the few that are left would flatter it."""
    brief = [row for row in rows if row.unit == "s" and row.ours < LEAST_SECONDS]
    return [] if any(row.case == MEAN for row in brief) else [row for row in rows if row not in brief]


def write_page(results: dict, path: Path) -> None:
    headlines = []
    for name in filter(results.__contains__, WORKLOADS):
        ratios, least = headline(results[name])
        against_statsmodels = times(ratios["statsmodels"]) if "statsmodels" in ratios else ""
        headlines.append([WORKLOADS[name], times(ratios[FASTEST]), times(least), against_statsmodels])
    machines = Counter(table["machine"] for table in results.values())
    usual = machines.most_common(1)[0][0]
    summary = markdown(["Workload", "Fastest peer", "In the closest case", "statsmodels"], headlines)
    parts = [INTRODUCTION.format(headlines=summary, machines=f"Machine: {usual}.", least=amount(LEAST_SECONDS, "s"))]
    for name, table in results.items():
        title, _, method = inspect.cleandoc(table["about"]).partition("\n")
        machine = "" if table["machine"] == usual else f" Machine: {table['machine']}."
        parts.append(f"## {title.rstrip('.')}\n\n`make bench ONLY={name}`.{machine} {method.strip()}".rstrip() + "\n")
        if rows := listed(rows_of(table)):
            parts.append(markdown(["Case", "glmfast", "Ratios", "Note"], list(map(describe, rows))))
    path.write_text("\n".join(parts), "utf-8")


def write_chart(results: dict, path: Path) -> None:
    from matplotlib.figure import Figure

    picked = {title: headline(results[name])[0][FASTEST] for name, title in WORKLOADS.items() if name in results}
    figure = Figure(figsize=(7.5, 3.2), layout="constrained")
    ax = figure.subplots()
    bars = ax.barh(list(picked), list(picked.values()), 0.7, color="#34618e")
    ax.bar_label(bars, list(map(times, picked.values())), padding=3)
    ax.set(xscale="log", xlim=(1, 1.5 * max(picked.values())), xlabel="Times faster than the fastest peer")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=130)
