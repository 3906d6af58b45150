# The line search: shorten a step until every row is valid, none is flung past its response, and the objective falls.

from libc.math cimport INFINITY, fabs

from codes cimport (
    BLOCKED, CONSTANT, GENERAL, INVALID, MOVED, MOVEMENT, OBSERVED, OVERSHOOT, RETRY, STALLED, Want,
)
from state cimport (
    NEWTON, Loop, edge_distance, evaluate, fall_noise, is_swamped, objective_noise, scale_floor, score_at, sweep_at,
    threshold, total,
)
from step cimport is_unbounded, penalty_value
from sums cimport Request
from vectors cimport dot


cdef inline double usual_radius(const Loop* loop) noexcept nogil:
    """A few rows can be carried onto a plateau, or until their weights vanish, while the deviance of the rest falls."""
    if loop.traits.curvature == CONSTANT:
        return INFINITY
    return loop.goal.stride * (1 if loop.traits.curvature == GENERAL else 4)


cdef inline int try_step(Loop* loop, double length, Want want, bint measure) except -1 nogil:
    """Sweep at `length` along the step. Unless told to `measure` it, leave the bound in place of its movement."""
    cdef const double* taken = loop.step.taken if measure else NULL
    cdef Py_ssize_t j
    loop.length = length
    for j in range(loop.stepper.p):
        loop.step.taken[j] = length * loop.step.move[j]
        loop.trial.coef[j] = loop.here.coef[j] + loop.step.taken[j]
    sweep_at(loop, &loop.trial, Request(loop.trial.coef, want, taken, loop.traits.share, scale_floor(loop), 0, False))
    if total(&loop.trial, INVALID) or not measure:
        loop.trial.sums[<int>MOVEMENT], loop.trial.sums[<int>OVERSHOOT] = length * loop.movement, 0
    return 0


cdef inline double slope_at_trial(const Loop* loop) noexcept nogil:
    return dot(score_at(loop, &loop.trial), loop.step.move, loop.stepper.p)


cdef inline double fall_to_trial(const Loop* loop, double length) noexcept nogil:
    """How much the objective falls. Where a constant hides that, the slopes at the two ends still tell."""
    cdef double fall = loop.here.objective - loop.trial.objective
    if not (is_swamped(loop) and fabs(fall) <= objective_noise(loop)):
        return fall
    fall = dot(score_at(loop, &loop.here), loop.step.move, loop.stepper.p) + slope_at_trial(loop)
    return length * fall + penalty_value(&loop.stepper, loop.here.coef) - penalty_value(&loop.stepper, loop.trial.coef)


cdef inline void accept(Loop* loop) noexcept nogil:
    loop.closing = edge_distance(loop, &loop.trial) < 0.8 * edge_distance(loop, &loop.here)
    loop.here, loop.trial = loop.trial, loop.here
    if loop.traits.curvature != CONSTANT:
        loop.fresh, loop.age = False, loop.age + total(&loop.here, MOVEMENT)


cdef inline double least_fall(const Loop* loop) noexcept nogil:
    """Armijo's condition. A step that moves rows back out to their margin is allowed to climb."""
    return 0.2 * loop.step.gain if loop.step.gain > 0 else 4 * loop.step.gain


cdef inline bint is_blocked(const Loop* loop) noexcept nogil:
    """Newton's method is slow to recover from a row that lands close to the edge, so that counts too."""
    cdef double distance = edge_distance(loop, &loop.here)
    return distance < INFINITY and (total(&loop.trial, INVALID)
                                    or not edge_distance(loop, &loop.trial) >= 0.5 * loop.approach * distance)


cdef inline bint overshoots(const Loop* loop) noexcept nogil:
    return total(&loop.trial, OVERSHOOT) > loop.radius


cdef inline int ask_for_edge(Loop* loop) except -1 nogil:
    """RETRY with more constraints, MOVED if there are no more to be had, or BLOCKED."""
    if loop.find_edge == NULL:
        return BLOCKED
    return RETRY if loop.find_edge(loop.owner, loop.here.coef, loop.trial.coef) else MOVED


cdef inline int stretch(Loop* loop) except -1 nogil:
    """Newton's method walks down an exponential one unit at a time; double the step while that stays downhill."""
    cdef double length = 2
    # Until separation has been ruled out, a fall that rounding hides may be one that never ends.
    cdef double allowance = -fall_noise(loop) if loop.goal.patience else fall_noise(loop)
    while length < 1000 and not 0 < loop.goal.patience < loop.counts.slow:
        try_step(loop, length, OBSERVED, True)
        # The slope speaks for the heaviest rows alone, so stop as soon as any other has arrived.
        if is_blocked(loop) or total(&loop.trial, OVERSHOOT) > loop.goal.stride / 16 or slope_at_trial(loop) <= 0:
            break
        if not 0 < loop.trial.objective < loop.here.objective + allowance:
            break
        accept(loop)
        loop.counts.slow += 1
        length *= 2
    return 0


cdef inline bint falls_short(const Loop* loop, double fall, double noise) noexcept nogil:
    """Whether the whole step ends well before the minimum along its line."""
    if loop.step.gain > noise:
        return fall > 1.15 * loop.step.gain and total(&loop.trial, MOVEMENT) > 0.1
    return slope_at_trial(loop) > 0.25 * loop.step.gain > 0 and total(&loop.trial, MOVEMENT) > 0.1


cdef inline bint is_sure(const Loop* loop) noexcept nogil:
    """Whether the quadratic model knows better than the objective, whose rounding a family may make larger."""
    return (loop.fresh and loop.metric == NEWTON and loop.movement < 0.01 and loop.step.size <= 1e4 * threshold(loop)
            and loop.trial.objective <= loop.here.objective + 1e3 * objective_noise(loop))


cdef inline int search(Loop* loop) except -1 nogil:
    """Move along the step, whose whole length has been tried, or say why not."""
    cdef double length = 1, gain = loop.step.gain, noise = fall_noise(loop), fall, radius = usual_radius(loop)
    cdef int status, _
    cdef bint asked = False
    for _ in range(400):
        fall = fall_to_trial(loop, length)
        if not (is_blocked(loop) or overshoots(loop)) and (fall >= length * least_fall(loop) - noise or is_sure(loop)):
            loop.counts.steep = loop.counts.steep + 1 if length == 1 and falls_short(loop, fall, noise) else 0
            loop.radius = radius
            accept(loop)
            if loop.counts.steep > 1 and is_unbounded(&loop.stepper):
                stretch(loop)
            return MOVED
        if not loop.fresh:
            evaluate(loop, &loop.here, OBSERVED)
            return RETRY
        if is_blocked(loop):
            loop.counts.blocked += length == 1
            # A step or two past the edge is usual far from the optimum, and halving is cheaper than finding rows.
            if not asked and (loop.stepper.constraints.n or length < 0.1
                              or loop.counts.blocked > loop.traits.free_blocks):
                asked = True
                status = ask_for_edge(loop)
                if status != MOVED:
                    return status
            length *= 0.5
        elif overshoots(loop):  # a row may truly belong far out, so the next step may go twice as far
            length *= max(0.9 * loop.radius / total(&loop.trial, OVERSHOOT), 1e-12)
            radius = 2 * loop.radius
        elif loop.step.approaching:  # a wall at the edge, which no parabola fits
            length *= 0.5
        else:  # the lowest point of the parabola through what is known
            length *= max(0.1, min(0.5, length * gain / (2 * length * gain - fall)))
        if not (length * gain > 1e-3 * noise or length * loop.movement > 1e-3):
            break
        try_step(loop, length, OBSERVED, True)
    return STALLED
