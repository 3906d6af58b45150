"""The CPU time that Linux's control groups, and so Docker and Kubernetes, allow this process."""

from __future__ import annotations

from functools import cache
from math import ceil


def _words(path: str) -> list[str]:
    try:
        with open(path, encoding="utf-8", errors="surrogateescape") as file:
            return file.read().split()
    except OSError:
        return []


@cache
def cpu_quota(membership: str = "/proc/self/cgroup", mount: str = "/sys/fs/cgroup") -> int | None:
    """The tightest quota of the process's group and of those above it, rounded up to whole CPUs; or None."""
    quotas = []
    for entry in _words(membership):
        controllers, _, group = entry.partition(":")[2].partition(":")
        if not controllers:  # version 2
            root, files = mount, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            root, files = f"{mount}/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # A container may be told its path on the host, yet see its own group at the root.
        steps = group.rstrip("/").split("/")
        for depth in range(1, len(steps) + 1):
            match [word for name in files for word in _words("/".join([root, *steps[1:depth], name]))]:
                case [allowed, period] if allowed.isdecimal() and period.isdecimal() and int(period):
                    quotas.append(ceil(int(allowed) / int(period)))
    return min(quotas, default=None)
