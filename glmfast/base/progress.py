"""Progress bars for long fits."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec
from typing import Any

from glmfast.base.errors import require

_DELAY = 2.0  # seconds before a bar that nobody asked for appears


def watched() -> bool:
    """Whether a person is likely to be looking: at a terminal, or in a notebook."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class _Bar:
    """Unless `asked`, it appears only late, and only if tqdm is installed."""

    def __init__(self, asked: bool, **style: Any) -> None:
        self.due, self.count, self.style, self.lock = time.monotonic() + _DELAY, 0, style, threading.Lock()
        self.bar: Any = self._open() if asked else None

    def _open(self) -> Any:
        return require("tqdm", "progress").tqdm(desc="glmfast", initial=self.count, **self.style)

    def advance(self, count: int, **figures: str) -> None:
        with self.lock:
            if self.bar is None and time.monotonic() > self.due and find_spec("tqdm"):
                self.bar = self._open()
            self.count += count
            if self.bar is not None:
                self.bar.set_postfix(figures, refresh=False)
                self.bar.update(count)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()


class Progress(_Bar):
    """Counts passes over the rows, and shows the deviance."""

    def __init__(self, asked: bool) -> None:
        super().__init__(asked, bar_format="{desc}: pass {n} [{elapsed}{postfix}]", miniters=1)

    def __call__(self, deviance: float) -> None:
        self.advance(1, deviance=f"{deviance:.10g}")


@contextmanager
def counting(progress: bool | None, unit: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """A function that adds to a count of models or rows, shown as a ``progress`` argument asks."""
    if progress or (progress is None and watched()):
        with closing(_Bar(bool(progress), total=total, unit=f" {unit}")) as bar:
            yield bar.advance
    else:
        yield lambda count: None
