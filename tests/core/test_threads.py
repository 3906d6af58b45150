"""How many threads there are, and that they serve until the process ends."""

import operator
import subprocess
import sys
import threading
import time

import pytest

from glmfast.base import threads
from glmfast.base.quota import cpu_quota
from glmfast.base.threads import reduce_in_order

V1 = {"cpu/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "cpus"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/pod/app", {"pod/cpu.max": "250000 100000", "pod/app/cpu.max": "800000 100000"}, 3),
        ("5:cpuset:/\n4:cpu,cpuacct:/docker/on-the-host", V1 | {"cpu/cpu.cfs_quota_us": "400000"}, 4),
        ("1:cpu:/\n0::/", V1 | {"cpu/cpu.cfs_quota_us": "-1"}, None),
        ("nonsense", {"cpu.max": "1 0"}, None),
    ],
)
def test_the_quota_of_a_container(tmp_path, membership, files, cpus):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu_quota(str(tmp_path / "membership"), str(tmp_path)) == cpus


def test_the_default_follows_the_quota(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(threads, "cpu_quota", lambda: 3)
    assert threads.default_threads() == 3


def test_results_do_not_pile_up_behind_a_slow_item():
    begun = []

    def task(k):
        begun.append(k)
        if k == 0:
            time.sleep(0.1)
            assert max(begun) < 6
        return [k]

    assert reduce_in_order(task, range(100), operator.add, 4, window=6) == list(range(100))


@pytest.mark.parametrize("error", [ValueError, SystemExit])
@pytest.mark.parametrize("failing", [0, 1, 50])
def test_a_failure_frees_the_threads_that_wait(error, failing):
    def task(k):
        if k == failing:
            time.sleep(0.02)
            raise error
        return k

    with pytest.raises(error):
        reduce_in_order(task, range(100), operator.add, 4, window=4)


def test_the_caller_works_alone_if_no_thread_can_start(monkeypatch):
    def refuse(self):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threads, "_pools", {})
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert reduce_in_order(abs, range(10), operator.add, 4) == 45


def test_a_fit_in_a_thread_that_outlives_the_main_one():
    code = """
import threading, numpy as np, glmfast as gf
def late():
    threading.main_thread().join()
    x = np.linspace(0, 1, 400_000)
    print(gf.fit(x, 1 + 2 * x, gf.Poisson("identity"), threads=2).params.round(6))
threading.Thread(target=late).start()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.stdout.strip() == "[1. 2.]", done.stderr
