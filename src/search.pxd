# The line search: shorten a step until every row is valid and the objective falls.

from libc.math cimport INFINITY, fabs

from state cimport (
    BLOCKED, MOVED, RETRY, STALLED, Loop, edge_distance, evaluate, fall_noise, is_swamped, objective_noise, score_at,
)
from step cimport penalty_value
from sums cimport OBSERVED, VALID, Want
from vectors cimport dot


cdef inline int try_step(Loop* loop, double length, Want want) except -1 nogil:
    cdef Py_ssize_t j
    for j in range(loop.stepper.p):
        loop.trial.coef[j] = loop.here.coef[j] + length * loop.step.move[j]
    return evaluate(loop, &loop.trial, want)


cdef inline double fall_to_trial(const Loop* loop, double length) noexcept nogil:
    """How much the objective falls. Where a constant hides that, the slopes at the two ends still tell."""
    cdef double fall = loop.here.objective - loop.trial.objective
    if not (is_swamped(loop) and fabs(fall) <= objective_noise(loop)):
        return fall
    fall = dot(score_at(&loop.here), loop.step.move, loop.stepper.p)
    fall += dot(score_at(&loop.trial), loop.step.move, loop.stepper.p)
    return length * fall + penalty_value(&loop.stepper, loop.here.coef) - penalty_value(&loop.stepper, loop.trial.coef)


cdef inline void accept(Loop* loop) noexcept nogil:
    loop.closing = edge_distance(loop, &loop.trial) < 0.8 * edge_distance(loop, &loop.here)
    loop.here, loop.trial = loop.trial, loop.here
    loop.fresh = loop.fresh and loop.settings.constant_information


cdef inline double least_fall(const Loop* loop) noexcept nogil:
    """Armijo's condition. A step that moves rows back out to their margin is allowed to climb."""
    return 0.2 * loop.step.gain if loop.step.gain > 0 else 4 * loop.step.gain


cdef inline bint is_blocked(const Loop* loop) noexcept nogil:
    """Newton's method is slow to recover from a row that lands close to the edge, so that counts too."""
    cdef double distance = edge_distance(loop, &loop.here)
    return distance < INFINITY and not (loop.trial.sums[<int>VALID]
                                        and edge_distance(loop, &loop.trial) >= 0.5 * loop.approach * distance)


cdef inline int ask_for_edge(Loop* loop) except -1 nogil:
    """RETRY with more constraints, MOVED if there are no more to be had, or BLOCKED."""
    if loop.find_edge == NULL:
        return BLOCKED
    return RETRY if loop.find_edge(loop.owner, loop.here.coef, loop.trial.coef) else MOVED


cdef inline int stretch(Loop* loop) except -1 nogil:
    """Newton's method walks down an exponential one unit at a time; double the step while that stays downhill."""
    cdef double length = 2
    while length < 1000 and not 0 < loop.settings.patience < loop.n_slow:
        try_step(loop, length, OBSERVED)
        if is_blocked(loop) or not 0 < loop.trial.objective < loop.here.objective:
            break
        if dot(score_at(&loop.trial), loop.step.move, loop.stepper.p) <= 0:
            break
        accept(loop)
        loop.n_slow += 1
        length *= 2
    return 0


cdef inline int search(Loop* loop, Want want) except -1 nogil:
    """Move along the step, or say why not."""
    cdef double length = 1, gain = loop.step.gain, noise = fall_noise(loop), before = loop.here.objective, fall
    cdef int status, _
    cdef bint asked = False
    for _ in range(400):
        try_step(loop, length, want)
        fall = fall_to_trial(loop, length)
        if not is_blocked(loop) and fall >= length * least_fall(loop) - noise:
            accept(loop)
            loop.n_steep = loop.n_steep + 1 if length == 1 and fall > 1.15 * gain > 1e-5 * before > 0 else 0
            if loop.n_steep > 1 and loop.stepper.constraints.n == 0:
                stretch(loop)
            return MOVED
        if not loop.fresh:
            evaluate(loop, &loop.here, OBSERVED)
            return RETRY
        want = OBSERVED
        if is_blocked(loop):
            loop.n_blocked += length == 1
            # A step or two past the edge is usual far from the optimum, and halving is cheaper than finding rows.
            if not asked and (loop.stepper.constraints.n or length < 0.1
                              or loop.n_blocked > (4 if loop.settings.cheap else 1)):
                asked = True
                status = ask_for_edge(loop)
                if status != MOVED:
                    return status
            length *= 0.5
        else:  # the lowest point of the parabola through what is known
            length *= max(0.1, min(0.5, length * gain / (2 * length * gain - fall)))
        if not length * gain > 1e-3 * noise:
            break
    return STALLED
