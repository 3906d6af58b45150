"""Brief sweeps, shared among threads with no Python between them. The thread pool would take longer to start one."""

from __future__ import annotations

import os
from collections.abc import Callable
from threading import Lock, Thread
from typing import TYPE_CHECKING

from glmfast._native import load, rows
from glmfast.base.threads import default_threads

if TYPE_CHECKING:
    from glmfast._native import shared
else:
    shared = load("shared")


class _Crew:
    """Daemon threads that stay in compiled code."""

    def __init__(self) -> None:
        self.helpers, self.size, self.hiring = shared.Helpers(), 0, Lock()

    def grow(self, size: int) -> None:
        """To this size, unless the system will give no more threads."""
        with self.hiring:
            while self.size < size:
                try:
                    Thread(target=self.helpers.serve, name=f"glmfast_sweep_{self.size}", daemon=True).start()
                except RuntimeError:
                    return
                self.size += 1


_crews: dict[int, _Crew] = {}  # by process id, since a forked child inherits none of the threads


def shared_rows(new_rows: Callable[[], rows.Rows], n_parts: int, threads: int | None) -> shared.SharedRows:
    """The rows that `new_rows` gives, to be swept in parts."""
    n_seats = min(threads or default_threads(), n_parts, shared.MOST_THREADS)
    crew = _crews.get(os.getpid()) or _crews.setdefault(os.getpid(), _Crew())
    if crew.size < n_seats - 1:
        crew.grow(n_seats - 1)
    return shared.SharedRows([new_rows().sweeper_capsule() for _ in range(n_seats)], n_parts, crew.helpers)
