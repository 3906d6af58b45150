# The exit check. A fit has converged when the objective has settled, and a step on information that is still
# current moves no row by more than `row_tol`. A settled objective alone proves nothing: a rare level, a level with
# small responses, or rows on a plateau can be far from their optimum and change it by less than its rounding.

from libc.math cimport INFINITY, isinf

from codes cimport CONVERGED, DEVIANCE, FLAT, MOVED, SADDLE
from metric cimport holds, is_current
from state cimport DAMPED, FALLBACK, Loop, misfit, objective_noise, score_at, threshold, total
from vectors cimport add_multiple, dot

cdef struct Watch:  # for steps that have stopped shrinking
    int n_noisy  # decrements that are no more than rounding
    int n_stuck  # movements, with the objective settled
    double least  # of those movements


cdef inline bint has_settled(const Loop* loop, Watch* watch, bint slow) noexcept nogil:
    """Whether the step that is due would hardly change the objective."""
    cdef double size = loop.step.size, goal = threshold(loop)
    watch.n_noisy += slow and size < min(1e-2 * objective_noise(loop), 1e-12 * misfit(&loop.here) + goal * 1e4)
    return not loop.step.approaching and (size <= goal or watch.n_noisy > 3)


cdef inline bint is_stale(const Loop* loop) noexcept nogil:
    """Whether the weights have changed enough, since the factor was formed, for a last step to miss by too much."""
    if loop.fresh or isinf(loop.goal.row_tol):
        return False
    return not is_current(loop) or loop.age * loop.movement > 10 * loop.goal.row_tol * loop.goal.row_tol


cdef inline bint is_believed(const Loop* loop) noexcept nogil:
    """Whether the step is the way to the optimum. Damping hides the rows that have no weight."""
    if isinf(loop.goal.row_tol):
        return True
    return not is_stale(loop) and (loop.metric != DAMPED or loop.stepper.constraints.shape.n_active > 0)


cdef inline bint may_skip_sweep(const Loop* loop) noexcept nogil:
    """Whether the bound on the last step's movement shows that the sums in hand hold after it too."""
    if isinf(loop.goal.row_tol):
        return loop.movement < loop.goal.skip_tol
    return (loop.movement < loop.goal.skip_tol and is_believed(loop) and holds(loop, loop.goal.final)
            and loop.stepper.constraints.n == 0
            and loop.step.size * 4 * (loop.age + loop.movement) <= objective_noise(loop))


cdef inline void skip_sweep(Loop* loop) noexcept nogil:
    """Add the step to the solution, and bring the deviance along by the quadratic model."""
    cdef double fall = 2 * dot(score_at(loop, &loop.here), loop.step.move, loop.stepper.p) - loop.step.size
    add_multiple(loop.solution, 1.0, loop.step.move, loop.stepper.p)
    if fall < total(&loop.here, DEVIANCE):  # else a perfect fit, where both are rounding
        loop.deviance -= fall


cdef inline int passed(const Loop* loop) noexcept nogil:
    return SADDLE if loop.metric == FALLBACK and loop.stepper.constraints.shape.n_active == 0 else CONVERGED


cdef inline int last_resort(const Loop* loop) noexcept nogil:
    """For steps that have stopped shrinking. Short ones are the rounding of ill-conditioned columns."""
    return passed(loop) if is_believed(loop) and loop.movement <= 1e-4 else FLAT


cdef inline int judge(const Loop* loop, Watch* watch) noexcept nogil:
    """The verdict on a step that hardly changes the objective, once its movement is known; MOVED to go on."""
    if is_believed(loop) and loop.movement <= loop.goal.row_tol:
        return passed(loop)
    if not is_stale(loop):
        watch.n_stuck += loop.metric == DAMPED or not loop.movement < 0.9 * watch.least
        watch.least = min(watch.least, loop.movement)
    return last_resort(loop) if watch.n_stuck > 3 else MOVED


cdef inline Watch start_watch() noexcept nogil:
    return Watch(0, 0, INFINITY)
