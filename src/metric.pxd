# Choose and factor the matrix that steps are taken on: the observed information, wherever it is positive definite.

from libc.math cimport INFINITY
from libc.string cimport memcpy

from codes cimport CONSTANT, CONVEX, EXPECTED, GENERAL, MOVED, OBSERVED, SCORE_ONLY, SINGULAR, STALLED, Want
from secant cimport forget
from state cimport DAMPED, FALLBACK, NEWTON, SCORING, Loop, evaluate, information_at, is_at_edge
from step cimport factorise, factorise_damped, factorise_on_face, is_dense, knows_edge


cdef inline bint is_current(const Loop* loop) noexcept nogil:
    """Whether no row's weight can have changed by much since the factor was formed, so its steps are about right."""
    return loop.age <= 0.1


cdef inline bint steps_freely(const Loop* loop) noexcept nogil:
    return is_dense(&loop.stepper) and loop.stepper.constraints.n == 0 and loop.stepper.lasso.weights == NULL


cdef inline bint takes_secants(const Loop* loop) noexcept nogil:
    return not is_current(loop) and steps_freely(loop) and loop.metric != DAMPED


cdef inline bint knows_bend(const Loop* loop) noexcept nogil:
    """Whether the step is Newton's, and the observed information at another point is at hand."""
    return (loop.fresh and loop.metric == NEWTON and steps_freely(loop) and loop.traits.curvature != CONSTANT
            and loop.here.want == loop.trial.want == OBSERVED and loop.trial.objective < INFINITY)


cdef inline bint holds(const Loop* loop, Want want) noexcept nogil:
    """Whether the information that `want` asks for is at hand."""
    return (want == SCORE_ONLY or loop.here.want == want or loop.traits.curvature == CONSTANT and loop.has_reference
            or loop.here.want != SCORE_ONLY and loop.traits.curvature != GENERAL)


cdef inline void keep_reference(Loop* loop, const double* information) noexcept nogil:
    """On a very wide design the copy takes gigabytes, so it is made only where it is likely to be used."""
    loop.rank_unknown = False
    if not is_dense(&loop.stepper):  # its factor is all that a constant information needs
        loop.has_reference = loop.traits.curvature == CONSTANT
        return
    loop.has_reference = (loop.stepper.p < 4000 or loop.traits.curvature == CONSTANT or loop.keep_latest
                          or loop.traits.eta_lower > -INFINITY or loop.traits.eta_upper < INFINITY)
    if loop.has_reference:
        memcpy(loop.reference, information, loop.stepper.p * loop.stepper.p * sizeof(double))


cdef inline int try_factor(Loop* loop, bint testing, bint at_edge) except -1 nogil:
    """Whether the information at the current point is far enough from singular to use."""
    cdef const double* information = information_at(loop, &loop.here)
    cdef const double* shift = loop.stepper.shift
    cdef Py_ssize_t j, p = loop.stepper.p
    for j in range(p if is_dense(&loop.stepper) else 0):
        if at_edge:  # rows on an edge may have no curvature, and a huge free step would cost the projection its digits
            loop.floors[j] = 1e-11 * loop.reference[j * (p + 1)] if loop.has_reference else 0
        else:  # centring makes a column that is constant but for rounding look sound
            loop.floors[j] = 1e-20 * information[0] * shift[j] * shift[j] if testing and shift != NULL else 0
    loop.stepper.convex = loop.traits.curvature != GENERAL or loop.here.want != OBSERVED
    # Below 1e-6 the normal equations start to cost digits, and engine/rank.py takes over.
    return factorise(&loop.stepper, information, 1e-6 if testing else 1e-13, loop.floors)


cdef inline int refresh(Loop* loop) except -1 nogil:
    """Factor the information at the current point. Returns MOVED, or why the fit cannot go on."""
    cdef bint testing = loop.rank_unknown, general = loop.traits.curvature == GENERAL
    cdef const double* information = information_at(loop, &loop.here)
    cdef bint at_edge = not testing and is_at_edge(loop)
    cdef bint sound = try_factor(loop, testing, at_edge), indefinite = loop.stepper.factor.indefinite
    loop.fresh, loop.age = True, 0
    forget(&loop.secants)
    loop.metric = SCORING if general and loop.here.want == EXPECTED else NEWTON
    if not sound and indefinite and loop.stepper.constraints.shape.n_active and (
            loop.has_reference and not loop.step.approaching):
        if factorise_on_face(&loop.stepper, information, loop.reference):
            loop.metric = DAMPED
            return MOVED
    if not sound and loop.here.want == OBSERVED and general:
        # Fisher scoring sticks to an edge, where its weights are infinite, and crawls along a slope that has no bend.
        if not (knows_edge(&loop.stepper) or loop.counts.slow > 8 and loop.has_reference and not indefinite):
            evaluate(loop, &loop.here, EXPECTED)
        elif indefinite:
            evaluate(loop, &loop.here, CONVEX)
        sound = try_factor(loop, testing, at_edge)
        loop.metric = FALLBACK if indefinite else SCORING
    if sound:
        if not loop.has_reference or loop.keep_latest and not at_edge:
            keep_reference(loop, information)
        return MOVED
    if testing:
        return SINGULAR
    loop.metric = DAMPED
    return MOVED if factorise_damped(&loop.stepper, information, loop.reference if loop.has_reference else NULL) \
        else STALLED


cdef inline bint needs_refresh(const Loop* loop) noexcept nogil:
    """A recent observed information gives better steps than a new expected one."""
    if loop.fresh or loop.here.want == SCORE_ONLY:
        return False
    return holds(loop, OBSERVED) or not is_current(loop)


cdef inline int factor_final(Loop* loop) except -1 nogil:
    """Leave the information that the goal asks for, and its factor, at `here`."""
    cdef double* information = information_at(loop, &loop.here)
    if loop.goal.final == SCORE_ONLY:
        return 0
    if loop.traits.curvature == CONSTANT and loop.has_reference:
        if not is_dense(&loop.stepper):
            return 0
        memcpy(information, loop.reference, loop.stepper.p * loop.stepper.p * sizeof(double))
    elif not holds(loop, loop.goal.final):
        evaluate(loop, &loop.here, loop.goal.final)
        loop.fresh = False
    if not loop.fresh or loop.metric == DAMPED:
        factorise(&loop.stepper, information, 1e-15, NULL)
    return 0
