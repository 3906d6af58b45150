# The one fitting loop: Newton's method on the observed information where that is positive definite.

from libc.math cimport INFINITY, ceil, log
from libc.string cimport memcpy

from search cimport accept, ask_for_edge, least_fall, search, try_step
from state cimport (
    CONVERGED, INVALID_START, MOVED, OUT_OF_STEPS, RETRY, SINGULAR, SLOW, STALLED, Loop, Settings, edge_distance,
    evaluate, fall_noise, information_at, misfit, objective_noise, score_at, threshold,
)
from step cimport factorise, factorise_damped, factorise_on_face, find_step, has_edge, penalty_value
from sums cimport CONVEX, DEVIANCE, ETA_MIN, EXPECTED, LEAST_PEARSON, MINUS_ETA_MAX, OBSERVED, SCORE_ONLY, Want
from vectors cimport add_multiple, dot

cdef struct History:
    double size  # of the last step taken; 0 before the first
    bint fresh  # whether it was a true Newton step


cdef inline void keep_reference(Loop* loop, const double* information) noexcept nogil:
    """On a very wide design the copy takes gigabytes, so it is made only where it is likely to be used."""
    cdef const Settings* settings = &loop.settings
    loop.sound_once = True
    loop.has_reference = (loop.stepper.p < 4000 or settings.constant_information or settings.resumable
                          or settings.eta_lower > -INFINITY or settings.eta_upper < INFINITY)
    if loop.has_reference:
        memcpy(loop.reference, information, loop.stepper.p * loop.stepper.p * sizeof(double))


cdef inline int try_factor(Loop* loop, bint testing, bint at_edge) except -1 nogil:
    """Whether the information at the current point is far enough from singular to use."""
    cdef const double* information = information_at(loop, &loop.here)
    cdef const double* shift = loop.stepper.shift
    cdef double* floors = loop.stepper.gradient
    cdef Py_ssize_t j, p = loop.stepper.p
    for j in range(p):
        if at_edge:  # rows on an edge may have no curvature, and a huge free step would cost the projection its digits
            floors[j] = 1e-11 * loop.reference[j * (p + 1)] if loop.has_reference else 0
        else:  # centring makes a column that is constant but for rounding look sound
            floors[j] = 1e-20 * information[0] * shift[j] * shift[j] if testing and shift != NULL else 0
    loop.stepper.convex = loop.settings.canonical or loop.here.want != OBSERVED
    # Below 1e-6 the normal equations start to cost digits, and engine/rank.py takes over.
    return factorise(&loop.stepper, information, 1e-6 if testing else 1e-13, floors)


cdef inline int refresh(Loop* loop) except -1 nogil:
    """Factor the information at the current point. Returns MOVED, or why the fit cannot go on."""
    cdef bint testing = loop.settings.check_rank and not loop.sound_once
    cdef const double* information = information_at(loop, &loop.here)
    cdef bint at_edge = not testing and has_edge(&loop.stepper)
    cdef bint sound = try_factor(loop, testing, at_edge)
    if not sound and loop.stepper.factor.indefinite and loop.stepper.constraints.shape.n_active and (
            loop.has_reference and not loop.step.approaching):
        loop.fresh, loop.exact = True, False
        if factorise_on_face(&loop.stepper, information, loop.reference):
            return MOVED
        loop.stepper.factor.indefinite = True
    if not sound and loop.here.want == OBSERVED and not loop.settings.canonical:
        # Fisher scoring sticks to an edge, where its weights are infinite, and crawls along a slope that has no bend.
        if not (at_edge or loop.n_slow > 8 and loop.has_reference and not loop.stepper.factor.indefinite):
            evaluate(loop, &loop.here, EXPECTED)
        elif loop.stepper.factor.indefinite:
            evaluate(loop, &loop.here, CONVEX)
        sound = try_factor(loop, testing, at_edge)
    loop.fresh, loop.exact = True, sound
    if sound:
        if not loop.has_reference or loop.settings.resumable and not at_edge:
            keep_reference(loop, information)
        return MOVED
    if testing:
        return SINGULAR
    return MOVED if factorise_damped(&loop.stepper, information, loop.reference if loop.has_reference else NULL) \
        else STALLED


cdef inline bint is_settled(const Loop* loop, double size, double newton_size) noexcept nogil:
    """Whether a last step of this size can leave the information as it is. `newton_size` is of the step before."""
    if loop.settings.constant_information:
        return True
    if loop.settings.tol < 5e-7:  # standard errors to nine digits
        return size <= 1e-20 * misfit(&loop.here)
    # A decrement that is small beside all the rows may still be large for a rare level. After a Newton step, the
    # ratio of the two decrements is about the change in eta that is left, wherever that is.
    return size <= 1e-14 * misfit(&loop.here) or size <= 1e-6 * newton_size


cdef inline Want plan_sweep(const Loop* loop, const History* last) noexcept nogil:
    """Forecast the next decrement, to form X'WX only where it is needed or pays."""
    cdef double size = loop.step.size, goal = threshold(loop), shrink, ahead, on_old
    if loop.settings.cheap or loop.stepper.constraints.n:
        return OBSERVED
    if not loop.fresh:
        shrink = size / last.size if last.size else 1e-2
    elif last.fresh:
        shrink = (size / last.size) * (size / last.size)
    else:
        shrink = 6 * size / misfit(&loop.here)  # 4 to 20 times, on the benchmarks
    # Along a path a new matrix serves many fits, so it pays as soon as the old one costs a sweep in each.
    if loop.settings.resumable and not loop.fresh and last.size > 0 and shrink > 1e-4 * loop.settings.information_cost:
        return OBSERVED
    if size * shrink <= goal:
        if is_settled(loop, size * shrink / (10 if loop.fresh else 1), size if loop.fresh else 0):  # a fair chance
            return loop.settings.final
        # A last step on an old matrix leaves the coefficients wrong in the ninth digit.
        if loop.settings.tol < 5e-7 and loop.settings.final != SCORE_ONLY or loop.settings.information_cost == 0:
            return OBSERVED
        return SCORE_ONLY
    if not shrink < 0.05:
        return OBSERVED
    # Count the sweeps before the last either way. Steps on a matrix that was just fresh shrink less than its own did.
    ahead = size * shrink / misfit(&loop.here)
    on_old = ceil(log(1e-14 / ahead) / log(min(0.5, 8 * shrink) if loop.fresh or last.fresh else shrink))
    return SCORE_ONLY if on_old <= loop.settings.information_cost + (ahead > 1e-7) + (ahead > 1e-4) else OBSERVED


cdef inline bint holds(const Loop* loop, Want want) noexcept nogil:
    """Whether the current point has the information that `want` asks for."""
    return want == SCORE_ONLY or loop.here.want == want or loop.here.want != SCORE_ONLY and loop.settings.canonical


cdef inline void step_blind(Loop* loop) noexcept nogil:
    """Take the step with no sweep, and bring the deviance along by the quadratic model."""
    cdef double fall = 2 * dot(score_at(&loop.here), loop.step.move, loop.stepper.p) - loop.step.size
    memcpy(loop.trial.coef, loop.here.coef, loop.stepper.p * sizeof(double))  # for resume_loop
    loop.trial.sums[<int>DEVIANCE] = loop.here.sums[<int>DEVIANCE]
    add_multiple(loop.here.coef, 1.0, loop.step.move, loop.stepper.p)
    if fall < loop.here.sums[<int>DEVIANCE]:  # else a perfect fit, where both are rounding
        loop.here.sums[<int>DEVIANCE] -= fall
    loop.blind = True


cdef inline int take_last_step(Loop* loop, const History* last) except -1 nogil:
    """A step below the threshold moves no sum by more than `tol`, so on large data it needs no sweep of its own."""
    cdef double span = -loop.here.sums[<int>MINUS_ETA_MAX] - loop.here.sums[<int>ETA_MIN]
    cdef bint ready = holds(loop, loop.settings.final) or loop.settings.constant_information
    cdef bint safe = loop.stepper.constraints.n == 0 and edge_distance(loop, &loop.here) > 1e-3 * span
    cdef bint settled = is_settled(loop, loop.step.size, last.size if last.fresh else 0)
    if (safe or loop.settings.rough) if loop.settings.final == SCORE_ONLY else (
            ready and safe and settled and not loop.settings.cheap):
        step_blind(loop)
        return 0
    try_step(loop, 1.0, loop.settings.final)
    if loop.trial.objective <= loop.here.objective + objective_noise(loop) - min(least_fall(loop), 0):
        accept(loop)
    return 0


cdef inline int conclude(Loop* loop) except -1 nogil:
    """Factor the final information, and look for proof that the optimum is finite (see engine/separation.py)."""
    cdef const double* information = information_at(loop, &loop.here)
    cdef bint constant = loop.settings.constant_information and loop.has_reference
    loop.doubtful = True
    if loop.settings.final == SCORE_ONLY:
        return 0
    if constant:
        memcpy(<double*>information, loop.reference, loop.stepper.p * loop.stepper.p * sizeof(double))
    elif not holds(loop, loop.settings.final):
        evaluate(loop, &loop.here, loop.settings.final)
        loop.fresh = False
    if not (loop.fresh and loop.exact):
        factorise(&loop.stepper, information, 1e-15, NULL)
    if loop.stepper.constraints.n == 0:
        find_step(&loop.stepper, loop.here.coef, score_at(&loop.here), 0, &loop.step)
        loop.doubtful = not (loop.step.size < 0.01 * loop.here.sums[<int>LEAST_PEARSON]
                             and loop.step.size <= 1e4 * threshold(loop) and loop.stepper.factor.n_skipped == 0)
    return 0


cdef inline int iterate(Loop* loop) except -1 nogil:
    cdef History last = History(0, False)
    cdef int status, n_noisy = 0, n_damped = 0
    cdef bint small, slow, fresh
    cdef double size
    while True:
        if not loop.fresh and (loop.here.want == OBSERVED or loop.here.want == EXPECTED and loop.settings.canonical):
            status = refresh(loop)
            if status != MOVED:
                return status
            n_damped += not loop.exact and loop.stepper.constraints.shape.n_active == 0
            if n_damped > 3 and loop.settings.stop_damped:  # damping crawls, and a better basis would not
                return STALLED
        find_step(&loop.stepper, loop.here.coef, score_at(&loop.here), loop.approach, &loop.step)
        size, fresh = loop.step.size, loop.fresh
        slow = size > 0.05 * last.size > 0 and not loop.step.approaching
        n_noisy += slow and size < min(1e-2 * objective_noise(loop), 1e-12 * misfit(&loop.here) + threshold(loop) * 1e4)
        small = size <= threshold(loop) or n_noisy > 3
        if small and not loop.step.approaching and not (loop.closing and loop.settings.final != SCORE_ONLY):
            take_last_step(loop, &last)
            return CONVERGED
        if loop.n_iter >= loop.settings.max_iter:
            return OUT_OF_STEPS
        if slow and fresh and 0 < loop.settings.patience <= loop.n_slow:
            return SLOW
        status = MOVED
        if loop.closing and slow and loop.n_slow > 6:  # creeping up to the edge, and never blocked
            memcpy(loop.trial.coef, loop.here.coef, loop.stepper.p * sizeof(double))
            status = ask_for_edge(loop)
        if status == MOVED:
            status = search(loop, plan_sweep(loop, &last))
        if status == MOVED:
            loop.n_iter += 1
            loop.n_slow += slow
            loop.approach = max(loop.approach * loop.approach, 1e-6) if loop.step.approaching else 0.1
            if loop.stepper.constraints.n and not loop.step.approaching and size < 1e-3 * misfit(&loop.here):
                loop.approach = 1e-3
            last = History(size, fresh)
        elif status == STALLED and size <= max(1e4 * threshold(loop), fall_noise(loop)):
            return CONVERGED
        elif status != RETRY:
            return status
        elif loop.stepper.lasso.weights != NULL and loop.fresh and loop.here.want != SCORE_ONLY:
            refresh(loop)  # the first constraints end coordinate descent, which kept no factor


cdef inline void reset_counts(Loop* loop) noexcept nogil:
    loop.n_iter = loop.n_sweeps = loop.n_blocked = loop.n_slow = loop.n_steep = 0
    loop.approach, loop.closing, loop.blind = 0.1, False, False


cdef inline int finish(Loop* loop) except -1 nogil:
    cdef int status = iterate(loop)
    if status <= STALLED:
        conclude(loop)
    return status


cdef inline int run_loop(Loop* loop, const double* curvature) except -1 nogil:
    """Fit from `here.coef`. `curvature` is an estimate of the information, to save forming it at the start."""
    loop.sound_once = loop.has_reference = loop.fresh = loop.exact = False
    reset_counts(loop)
    if curvature != NULL and not loop.settings.constant_information:
        memcpy(information_at(loop, &loop.here), curvature, loop.stepper.p * loop.stepper.p * sizeof(double))
        loop.here.want = OBSERVED
        if try_factor(loop, True, False):
            keep_reference(loop, curvature)
    evaluate(loop, &loop.here, SCORE_ONLY if loop.sound_once else OBSERVED)
    if loop.here.objective == INFINITY:
        return INVALID_START
    return finish(loop)


cdef inline int resume_loop(Loop* loop) except -1 nogil:
    """Go on from the end of a run under a new penalty, with that run's sums and information, to save a sweep."""
    if loop.blind:  # go back to where the sums were taken
        memcpy(loop.here.coef, loop.trial.coef, loop.stepper.p * sizeof(double))
        loop.here.sums[<int>DEVIANCE] = loop.trial.sums[<int>DEVIANCE]
    reset_counts(loop)
    loop.here.objective = loop.here.sums[<int>DEVIANCE] + penalty_value(&loop.stepper, loop.here.coef)
    loop.here.want, loop.fresh = SCORE_ONLY, loop.settings.constant_information
    loop.stepper.convex = True
    if not loop.has_reference or not factorise(&loop.stepper, loop.reference, 1e-13, NULL):
        return run_loop(loop, NULL)
    return finish(loop)
