# Forecast the next step, so as to form X'WX only where it is needed or pays. This changes the cost, never the answer.

from libc.math cimport ceil, isinf, log

from codes cimport OBSERVED, SCORE_ONLY, Want
from metric cimport is_current, takes_secants
from state cimport Loop, misfit, threshold

cdef struct History:
    double size  # of the last step taken; 0 before the first
    bint fresh  # whether it was a true Newton step


cdef inline double next_shrink(const Loop* loop, const History* last) noexcept nogil:
    """The next decrement over this one, on a matrix formed at the next point if this one is fresh."""
    cdef double size = loop.step.size
    if not loop.fresh:
        return size / last.size if last.size else 1e-2
    if last.fresh:
        return (size / last.size) * (size / last.size)
    return 6 * size / misfit(&loop.here)  # 4 to 20 times, on the benchmarks


cdef inline bint is_premature(const Loop* loop, const History* last) noexcept nogil:
    """Whether the final information, if formed after this step, would have to be formed again, at more cost than that
    of going on without it until the last step is short enough to need no sweep."""
    cdef double shrink = next_shrink(loop, last), excess
    if not (takes_secants(loop) and last.size > 0 and 0 < shrink < 0.1 and 0 < loop.goal.skip_tol < 1
            and loop.goal.final != SCORE_ONLY and loop.counts.iterations + 4 < loop.goal.max_iter):
        return False
    excess = 2 * loop.movement / loop.goal.skip_tol
    return 1 < -2 * log(excess) / log(shrink) < loop.traits.information_cost - 1


cdef inline Want plan_sweep(const Loop* loop, const History* last) noexcept nogil:
    cdef double size = loop.step.size, cost = loop.traits.information_cost, shrink, ahead, on_old
    if loop.stepper.constraints.n or loop.goal.skip_tol == 0 or isinf(loop.goal.row_tol):
        return OBSERVED
    shrink = next_shrink(loop, last)
    # Along a path a new matrix serves many fits, so it pays as soon as the old one costs a sweep in each.
    if loop.keep_latest and not loop.fresh and last.size > 0 and shrink > 1e-4 * cost:
        return OBSERVED
    if is_premature(loop, last):
        return SCORE_ONLY
    if size * shrink <= threshold(loop):
        if loop.goal.final == SCORE_ONLY:
            return SCORE_ONLY if loop.age + loop.movement <= 0.1 or loop.keep_latest and is_current(loop) else OBSERVED
        if loop.movement * loop.movement * shrink <= 10 * loop.goal.skip_tol * loop.goal.skip_tol:  # a fair chance
            return loop.goal.final
        # A last step on an old matrix leaves the coefficients wrong in the ninth digit.
        return SCORE_ONLY if cost > 1 and loop.goal.skip_tol > 1e-7 else OBSERVED
    if cost <= 1 or not shrink < 0.1:
        return OBSERVED
    # Count the sweeps before the last either way. Steps on a matrix that was just fresh shrink less than its own did.
    ahead = size * shrink / misfit(&loop.here)
    on_old = ceil(log(1e-14 / ahead) / log(min(0.5, 8 * shrink) if loop.fresh or last.fresh else shrink))
    return SCORE_ONLY if on_old <= cost + (ahead > 1e-7) + (ahead > 1e-4) else OBSERVED
