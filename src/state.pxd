# What the loop knows as it goes, and how it asks its source for sums.

from libc.math cimport INFINITY, fabs, isfinite, sqrt
from libc.string cimport memcpy

from codes cimport (
    CONSTANT, DEVIANCE, ETA_MAX, INVALID, MAGNITUDE, MINUS_ETA_MIN, PEARSON, SCORE_ONLY, Curvature, Want,
)
from secant cimport Secants
from step cimport Step, Stepper, is_dense, is_held_by_edge, penalty_value
from sums cimport Request, Sweeper, extents_in, information_in, score_in
from vectors cimport dot

cdef struct Traits:  # engine.records.Traits
    double eta_lower, eta_upper
    double finite_lower, finite_upper
    double unit, share, near
    Curvature curvature
    double information_cost
    int free_blocks

cdef struct Goal:  # engine.records.Goal
    double tol, row_tol, skip_tol
    int max_iter
    Want final
    int patience
    double stride

cdef struct Point:
    double* coef
    double* sums
    Want want
    double objective  # infinite where it is not defined

cdef enum Metric:  # the matrix that steps are taken on
    NEWTON  # the observed information, or all of it that counts against a constraint
    SCORING  # the expected information, taken because it was at hand
    FALLBACK  # the expected information, taken because the observed was indefinite
    DAMPED

# Adds the rows that block the way from `coef` to `trial` to the constraints; 1 if any were new.
ctypedef int (*EdgeFunction)(void* owner, const double* coef, const double* trial) except -1 nogil

cdef struct Counts:
    int iterations, sweeps
    int blocked  # whole steps that the edge cut short
    int slow  # steps whose decrement hardly shrank
    int clear  # successive steps that the edge has not limited
    int steep  # successive steps that fell well short of the minimum along their line

cdef struct Loop:
    Traits traits
    Goal goal
    Sweeper sweeper
    EdgeFunction find_edge
    void* owner
    Stepper stepper
    Secants secants
    Point here, trial
    Step step
    double movement  # of that step: a bound, until a sweep has measured it
    double length  # the share of it that was last tried
    double* extents  # each column's largest |x|
    double* floors  # under which a column's pivot counts as zero
    double* spare  # two vectors
    double* reference  # the first sound information matrix, for damping
    bint has_reference
    bint keep_latest  # keep the latest information instead, for resume_loop
    bint rank_unknown  # the columns have yet to pass the test of rank
    Metric metric
    bint fresh  # the factor is of the information at `here`
    double age  # how far any row has moved since it was
    double approach  # the least share of its distance from the edge that a row keeps in one step
    double radius  # the furthest that one step may carry a row away from its response
    bint closing  # the last step went a good way towards the edge
    Counts counts
    double* solution  # `here`, plus any last step that needed no sweep
    double deviance  # at the solution


cdef inline double total(const Point* point, int which) noexcept nogil:
    return point.sums[which]


cdef inline double* score_at(const Loop* loop, const Point* point) noexcept nogil:
    return score_in(point.sums, loop.stepper.p)


cdef inline double* information_at(const Loop* loop, const Point* point) noexcept nogil:
    return information_in(point.sums, loop.stepper.p)


cdef inline double edge_distance(const Loop* loop, const Point* point) noexcept nogil:
    return min(-total(point, MINUS_ETA_MIN) - loop.traits.eta_lower, loop.traits.eta_upper - total(point, ETA_MAX))


cdef inline bint is_at_edge(const Loop* loop) noexcept nogil:
    """Whether the edge has limited a recent step. Rows come off it and back while others find their places."""
    return is_held_by_edge(&loop.stepper) or loop.counts.clear < min(3, loop.counts.iterations)


cdef inline double scale_floor(const Loop* loop) noexcept nogil:
    """What to add to each row's scale where it can be next to nothing: as eta changes sign, and on the edge."""
    cdef double lowest = -total(&loop.here, MINUS_ETA_MIN), highest = total(&loop.here, ETA_MAX), floor = 0
    cdef Py_ssize_t i, k
    if not loop.traits.unit:
        floor = max(-lowest, highest) if lowest <= 0 <= highest else 0
        if edge_distance(loop, &loop.here) == INFINITY:  # a mean of zero is known only to rounding
            floor = max(floor, 1e-8 * max(-lowest, highest))
    for k in range(loop.stepper.constraints.shape.n_active):
        i = loop.stepper.constraints.shape.active[k]
        if i < loop.stepper.constraints.n and not loop.step.approaching:
            floor = max(floor, 1e6 * loop.stepper.constraints.margins[i])
    return floor + 1e-300


cdef inline double movement_bound(const Loop* loop) noexcept nogil:
    """No row's movement under the whole step is more than this."""
    cdef double change = 0 if is_dense(&loop.stepper) else loop.step.change
    cdef double nearest_zero = max(-total(&loop.here, MINUS_ETA_MIN), -total(&loop.here, ETA_MAX), 0.0)
    cdef double scale = min(edge_distance(loop, &loop.here), loop.traits.unit + loop.traits.share * nearest_zero)
    cdef Py_ssize_t j
    for j in range(loop.stepper.p if is_dense(&loop.stepper) else 0):
        change += fabs(loop.step.move[j]) * loop.extents[j]
    return change / (scale + scale_floor(loop))


cdef inline int sweep_at(Loop* loop, Point* point, Request request) except -1 nogil:
    cdef const double* score = score_at(loop, point)
    if loop.traits.curvature == CONSTANT and loop.has_reference:
        request.want = SCORE_ONLY
    request.near = loop.traits.near if is_at_edge(loop) else 0
    loop.sweeper.sweep(loop.sweeper.rows, &request, point.sums)
    loop.counts.sweeps += 1
    point.want, point.objective = request.want, total(point, DEVIANCE) + penalty_value(&loop.stepper, point.coef)
    if (total(point, INVALID) or not (isfinite(point.objective) and dot(score, score, loop.stepper.p) >= 0)
            or total(point, ETA_MAX) > loop.traits.finite_upper
            or -total(point, MINUS_ETA_MIN) < loop.traits.finite_lower):
        point.objective = INFINITY
    if request.extents:
        memcpy(loop.extents, extents_in(point.sums), loop.stepper.p * sizeof(double))
    return 0


cdef inline int evaluate(Loop* loop, Point* point, Want want) except -1 nogil:
    return sweep_at(loop, point, Request(point.coef, want, NULL, 0, 0, 0, False))


cdef inline double misfit(const Point* point) noexcept nogil:
    """The scale against which a decrement counts as small. Either figure alone can be huge when the other is not."""
    return min(fabs(point.objective), total(point, PEARSON) + point.objective - total(point, DEVIANCE))


cdef inline double rounding_floor(const Loop* loop) noexcept nogil:
    """The decrement that rounding eta alone would give, which is all that is left of a perfect fit."""
    cdef double size = total(&loop.here, MAGNITUDE)
    cdef Py_ssize_t j
    for j in range(loop.stepper.p):
        size += loop.stepper.factor.diagonal[j] * loop.here.coef[j] * loop.here.coef[j]
    return 1e-28 * size if isfinite(size) else 0


cdef inline double threshold(const Loop* loop) noexcept nogil:
    """The decrement under which the objective has settled."""
    return loop.goal.tol * loop.goal.tol * misfit(&loop.here) + rounding_floor(loop)


cdef inline double noise_of(const Loop* loop, double size) noexcept nogil:
    cdef double floor = rounding_floor(loop), slope = 0
    cdef Py_ssize_t j
    for j in range(loop.stepper.p):  # against a constraint the score is not zero
        slope += fabs(score_at(loop, &loop.here)[j] * loop.here.coef[j])
    return 1e-12 * size + sqrt(size) * sqrt(floor) + floor + 1e-14 * slope


cdef inline double objective_noise(const Loop* loop) noexcept nogil:
    return noise_of(loop, fabs(loop.here.objective))


cdef inline bint is_swamped(const Loop* loop) noexcept nogil:
    """Whether the objective is mostly a constant, such as the inverse Gaussian's 1 / y for a y of 1e-20."""
    return fabs(loop.here.objective) > 1e6 * misfit(&loop.here)


cdef inline double fall_noise(const Loop* loop) noexcept nogil:
    """The rounding of search.fall_to_trial."""
    return noise_of(loop, misfit(&loop.here)) if is_swamped(loop) else objective_noise(loop)
