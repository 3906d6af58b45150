# The one fitting loop: Newton's method, with a line search (search.pxd) and an exit check (verdict.pxd).

from libc.math cimport INFINITY
from libc.string cimport memcpy

from chebyshev cimport correct_for_bend
from codes cimport (
    CONSTANT, DEVIANCE, GENERAL, INVALID_START, MOVED, MOVEMENT, OBSERVED, OUT_OF_STEPS, RETRY, SCORE_ONLY, SLOW,
    STALLED, Want,
)
from metric cimport (
    factor_final, is_current, keep_reference, knows_bend, needs_refresh, refresh, takes_secants, try_factor,
)
from move cimport find_step
from schedule cimport History, is_premature, plan_sweep
from search cimport accept, ask_for_edge, least_fall, search, try_step, usual_radius
from secant cimport correct_step, forget
from state cimport (
    DAMPED, NEWTON, Counts, Loop, fall_noise, information_at, misfit, movement_bound, objective_noise, score_at,
    sweep_at, threshold, total,
)
from step cimport factorise, is_dense, is_held_by_edge, penalty_value
from sums cimport Request
from verdict cimport (
    Watch, has_settled, is_believed, is_stale, judge, last_resort, may_skip_sweep, passed, skip_sweep, start_watch,
)


cdef inline int try_whole_step(Loop* loop, Want want, double enough) except -1 nogil:
    """The sweep measures the step's movement, unless the bound on it is already under `enough`."""
    try_step(loop, 1.0, want, not loop.movement <= enough)
    loop.movement = total(&loop.trial, MOVEMENT)
    return 0


cdef inline int try_last_step(Loop* loop, Watch* watch) except -1 nogil:
    """Sweep at the end of a step that hardly changes the objective. Returns the verdict, or MOVED to go on."""
    # Any information that the goal asks for can also stand in for a stale one.
    cdef bint vouched = is_believed(loop) or is_stale(loop) and loop.goal.final != SCORE_ONLY
    cdef bint likely = vouched and loop.movement < 1e3 * loop.goal.row_tol
    try_whole_step(loop, loop.goal.final if likely else OBSERVED, loop.goal.row_tol)
    cdef int status = judge(loop, watch)
    if status != MOVED and loop.movement < 1 and (
            loop.trial.objective <= loop.here.objective + objective_noise(loop) - min(least_fall(loop), 0)):
        accept(loop)
    return status


cdef inline void note_progress(Loop* loop, bint slow) noexcept nogil:
    loop.counts.iterations += 1
    loop.counts.slow += slow
    loop.counts.clear = 0 if is_held_by_edge(&loop.stepper) else loop.counts.clear + 1
    # Close in on the edge ever faster while whole steps succeed; one that was cut may have met a wall before it.
    loop.approach = max(loop.approach * loop.approach, 1e-6) if loop.step.approaching and loop.length == 1 else 0.1
    if loop.stepper.constraints.n and not loop.step.approaching and loop.step.size < 1e-3 * misfit(&loop.here):
        loop.approach = 1e-3


cdef inline int iterate(Loop* loop) except -1 nogil:
    """Step until the exit check passes. RETRY stands for a pass with the last step still to be added, unswept."""
    cdef History last = History(0, False)
    cdef Watch watch = start_watch()
    cdef int status, n_damped = 0
    cdef double goal
    cdef bint settled, slow, fresh, renew = False
    while True:
        if needs_refresh(loop) or renew:
            status = refresh(loop)
            if status != MOVED:
                return status
            n_damped += loop.metric == DAMPED and loop.stepper.constraints.shape.n_active == 0
            if n_damped > 3 and loop.goal.patience:  # damping crawls, and a better basis would not
                return STALLED
        goal = threshold(loop)
        find_step(&loop.stepper, loop.here.coef, score_at(loop, &loop.here), loop.approach, goal, &loop.step)
        if takes_secants(loop):
            correct_step(&loop.secants, &loop.stepper, loop.here.coef, &loop.step)
        elif knows_bend(loop) and 1e4 * goal < loop.step.size < 0.1 * min(last.size, misfit(&loop.here)):
            correct_for_bend(loop)
        loop.movement, fresh = movement_bound(loop), loop.fresh
        slow = loop.step.size > 0.05 * last.size > 0 and not loop.step.approaching
        settled = has_settled(loop, &watch, slow) and not is_premature(loop, &last)
        renew = settled and is_stale(loop) and loop.here.want != SCORE_ONLY
        if renew:
            continue
        if settled and may_skip_sweep(loop):
            return RETRY
        if loop.counts.iterations >= loop.goal.max_iter and not settled:
            return OUT_OF_STEPS
        if slow and fresh and not settled and 0 < loop.goal.patience <= loop.counts.slow:
            return SLOW
        status = MOVED
        if loop.closing and slow and loop.counts.slow > 6:  # creeping up to the edge, and never blocked
            memcpy(loop.trial.coef, loop.here.coef, loop.stepper.p * sizeof(double))
            status = ask_for_edge(loop)
        if status == MOVED and settled:
            status = try_last_step(loop, &watch)
            if status != MOVED or loop.counts.iterations >= loop.goal.max_iter:
                return OUT_OF_STEPS if status == MOVED else status
        elif status == MOVED:
            try_whole_step(loop, plan_sweep(loop, &last), 0.02 if is_current(loop) else 1)
        if status == MOVED:
            status = search(loop)
        if status == MOVED:
            note_progress(loop, slow)
            last = History(loop.step.size, fresh)
        elif status == STALLED and loop.step.size <= max(1e4 * goal, fall_noise(loop)):
            return last_resort(loop)
        elif status != RETRY:
            return status
        elif loop.stepper.lasso.weights != NULL and loop.fresh and loop.here.want != SCORE_ONLY:
            status = refresh(loop)  # the first constraints end coordinate descent, which kept no factor
            if status != MOVED:
                return status


cdef inline int finish(Loop* loop) except -1 nogil:
    cdef int status = INVALID_START if loop.here.objective == INFINITY else iterate(loop)
    memcpy(loop.solution, loop.here.coef, loop.stepper.p * sizeof(double))
    loop.deviance = total(&loop.here, DEVIANCE)
    if status == RETRY:
        status = passed(loop)
        skip_sweep(loop)
    if status < <int>INVALID_START:
        factor_final(loop)
    return status


cdef inline void reset(Loop* loop) noexcept nogil:
    loop.counts, loop.metric = Counts(0, 0, 0, 0, 0, 0), NEWTON
    loop.approach, loop.radius, loop.closing, loop.movement = 0.1, usual_radius(loop), False, INFINITY
    forget(&loop.secants)


cdef inline int run_loop(Loop* loop, const double* estimate, double age, bint check_rank) except -1 nogil:
    """Fit from `here.coef`. An `estimate` of the information, of this `age`, saves forming it at the start."""
    cdef bint estimated = False
    loop.rank_unknown, loop.has_reference, loop.fresh, loop.age = check_rank, False, False, age
    reset(loop)
    if estimate != NULL and loop.traits.curvature != CONSTANT and is_dense(&loop.stepper):
        memcpy(information_at(loop, &loop.here), estimate, loop.stepper.p * loop.stepper.p * sizeof(double))
        loop.here.want = OBSERVED
        estimated = try_factor(loop, True, False)
        if estimated:
            keep_reference(loop, estimate)
    sweep_at(loop, &loop.here, Request(loop.here.coef, SCORE_ONLY if estimated else OBSERVED, NULL, 0, 0, 0, True))
    return finish(loop)


cdef inline int resume_loop(Loop* loop) except -1 nogil:
    """Go on from the last point swept, under a new penalty, with its sums and information, to save a sweep."""
    reset(loop)
    loop.here.objective = total(&loop.here, DEVIANCE) + penalty_value(&loop.stepper, loop.here.coef)
    loop.here.want, loop.fresh = SCORE_ONLY, loop.traits.curvature == CONSTANT
    loop.stepper.convex = loop.traits.curvature != GENERAL
    if not loop.has_reference or not factorise(&loop.stepper, loop.reference, 1e-13, NULL):
        return run_loop(loop, NULL, 0, False)
    return finish(loop)
