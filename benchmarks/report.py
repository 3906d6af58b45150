"""Turn recorded measurements into docs/speed.md and the README's chart."""

import inspect
from pathlib import Path

from benchmarks.harness import FASTEST, Measurement

INTRODUCTION = """# Speed

`make bench` measures everything here and rewrites this page; `make bench ONLY="dense wide"` reruns some tables.

A ratio is the other time over ours, so above 1 means that glmfast is faster. Both come from the same run on the same
data, and each is the best of several calls unless one call takes over a second. A peer gets the better of one thread
and all, unless a note says otherwise. Ratios in brackets are to something other than a peer. A goal that was missed
is marked **missed**. A geometric mean against the fastest peer leaves out the rows whose only peer is statsmodels.
"""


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
    goals = [f"{name} {times(goal)}" for name, goal in row.goals.items()]
    goals += [f"under {amount(row.limit, row.unit)}"] if row.limit is not None else []
    verdict = ", ".join(goals) + ("" if row.met() else ": **missed**")
    return [row.case, amount(row.ours, row.unit), ", ".join(peers + baselines), verdict, row.note]


def write_page(results: dict, path: Path) -> None:
    machines = list(dict.fromkeys(table["machine"] for table in results.values()))
    parts = [INTRODUCTION, *([f"Machine: {machines[0]}.\n"] if len(machines) == 1 else [])]
    for name, table in results.items():
        title, _, method = inspect.cleandoc(table["about"]).partition("\n")
        rows = [describe(Measurement(**row)) for row in table["rows"]]
        lines = [["Case", "glmfast", "Ratios", "Goal", "Note"], ["---"] * 5, *rows]
        width = 5 if any(row[4] for row in rows) else 4
        machine = f" Machine: {table['machine']}." if len(machines) > 1 else ""
        parts.append(f"## {title.rstrip('.')}\n\n`make bench ONLY={name}`.{machine} {method.strip()}".rstrip() + "\n")
        parts.append(
            "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line[:width]) + " |\n" for line in lines)
        )
    path.write_text("\n".join(parts), "utf-8")


def write_chart(results: dict, path: Path) -> None:
    from matplotlib.figure import Figure

    titles = {
        "dense": "0.5M-5M rows, 5-25 columns",
        "wide": "200k rows, 100-400 columns",
        "small": "30-3,000 rows, per call",
        "formula": "Formula: 300k rows, 7 factors",
    }
    picked = {}
    for name in filter(results.__contains__, titles):
        rows = [Measurement(**row) for row in results[name]["rows"]]
        picked[titles[name]] = (rows[0] if name == "formula" else rows[-1]).ratios()
    figure = Figure(figsize=(7.5, 3), layout="constrained")
    ax = figure.subplots()
    for shift, peer, colour in ((-0.2, "statsmodels", "#34618e"), (0.2, FASTEST, "#d1492e")):
        ratios = [found[peer] for found in picked.values()]
        bars = ax.barh([k + shift for k in range(len(ratios))], ratios, 0.38, color=colour, label=f"against {peer}")
        ax.bar_label(bars, list(map(times, ratios)), padding=3)
    ax.set(xscale="log", xlim=(1, 4 * ax.get_xlim()[1]), xlabel="How many times faster glmfast is")
    ax.set_yticks(range(len(picked)), list(picked))
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(path, dpi=130)
