"""A progress bar for long fits."""

from __future__ import annotations

import sys
import time
from importlib.util import find_spec
from typing import Any

from glmfast.errors import require

_DELAY = 2.0  # seconds before a bar that nobody asked for appears


def watched() -> bool:
    """Whether a person is likely to be looking: at a terminal, or in a notebook."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """Counts passes and shows the deviance. Unless `asked`, it appears only late, and only if tqdm is installed."""

    def __init__(self, asked: bool) -> None:
        self.due, self.n_passes = time.monotonic() + _DELAY, 0
        self.bar: Any = self._open() if asked else None

    def _open(self) -> Any:
        tqdm = require("tqdm", "progress").tqdm
        return tqdm(desc="glmfast", initial=self.n_passes, bar_format="{desc}: pass {n} [{elapsed}{postfix}]")

    def __call__(self, deviance: float) -> None:
        if self.bar is None and time.monotonic() > self.due and find_spec("tqdm"):
            self.bar = self._open()
        self.n_passes += 1
        if self.bar is not None:
            self.bar.set_postfix(deviance=f"{deviance:.10g}", refresh=False)
            self.bar.update()

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
