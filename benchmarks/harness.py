"""Timing, and the record that each benchmark yields."""

import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from statistics import geometric_mean
from typing import Any

import psutil
from threadpoolctl import threadpool_limits

FASTEST = "fastest peer"
MEAN = "**Geometric mean**"


@dataclass
class Measurement:
    """One row of a results table.

    `others` holds what it is compared with, in the same unit. Each ratio is other / ours, so more is better.
    That against FASTEST is to the best of those that are not in `baselines`.
    """

    case: str
    ours: float
    others: dict[str, float] = field(default_factory=dict)
    baselines: tuple[str, ...] = ()  # keys of `others` that are not peers, such as another call of our own
    unit: str = "s"
    note: str = ""

    def ratios(self) -> dict[str, float]:
        ratios = {name: value / self.ours for name, value in self.others.items()}
        peers = [ratio for name, ratio in ratios.items() if name not in self.baselines]
        return ({FASTEST: min(peers)} if peers else {}) | ratios


def overall(rows: Iterable[Measurement], with_uncontested: bool = False) -> Iterator[Measurement]:
    """The rows, and then their geometric mean.

    That against FASTEST leaves out the rows whose only peer is statsmodels, unless it is `with_uncontested`.
    """
    seen = []
    for row in rows:
        seen.append(row)
        yield row
    ours, baselines = geometric_mean(row.ours for row in seen), seen[0].baselines
    contested = [row for row in seen if with_uncontested or row.others.keys() - {"statsmodels", *row.baselines}]
    others = {}
    for name in ("statsmodels", FASTEST, *baselines):
        ratios = [row.ratios() for row in (contested if name == FASTEST else seen)]
        if known := [found[name] for found in ratios if name in found]:
            others[name] = ours * geometric_mean(known)
    yield Measurement(MEAN, ours, others, baselines)


@dataclass
class Afresh:
    """A call whose cached results are cleared before each timing, off the clock."""

    clear: Callable[[], Any]
    call: Callable[[], Any]


def timed(call: Callable[[], Any] | Afresh, budget: float = 0.5) -> tuple[float, Any]:
    """The best time of as many calls as fit in `budget` seconds, and the result. Only a slow call runs just once."""
    best, spent, count = float("inf"), 0.0, 0
    clear, call = (call.clear, call.call) if isinstance(call, Afresh) else (lambda: None, call)
    while spent < budget or (count < 2 and spent < 2 * budget):
        clear()
        start = time.perf_counter()
        result = call()
        seconds = time.perf_counter() - start
        best, spent, count = min(best, seconds), spent + seconds, count + 1
    return best, result


def timed_peer(call: Callable[[], Any] | Afresh, budget: float = 0.5) -> tuple[float, Any]:
    """`timed`, with the better of one thread and all, and the peer's warnings silenced."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with threadpool_limits(1):
            single = timed(call, budget)
        best = min(single, timed(call, budget), key=lambda pair: pair[0])
    time.sleep(0.1)  # BLAS threads spin for a while, which would slow whatever is timed next
    return best


def in_fresh_process(code: str) -> float:
    """The number that `code` prints last."""
    output = subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.PIPE, text=True).stdout
    return float(output.split()[-1])


def time_and_memory(call: Callable[[], Any]) -> tuple[float, float]:
    """The seconds that one call takes, and the MB by which the process's resident size rises during it."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.002):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    call()
    seconds = time.perf_counter() - start
    done.set()
    return seconds, (max(sizes) - sizes[0]) / 1e6
