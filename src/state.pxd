# What the loop knows as it goes, and how it asks its source for sums.

from libc.math cimport INFINITY, fabs, isfinite, sqrt

from step cimport Step, Stepper, penalty_value
from sums cimport DEVIANCE, ETA_MIN, MAGNITUDE, MINUS_ETA_MAX, N_TOTALS, PEARSON, SCORE_ONLY, VALID, Sweeper, Want
from vectors cimport dot

cdef enum Status:  # mirrors engine.options.Status
    CONVERGED
    OUT_OF_STEPS
    STALLED  # no step lowers the objective
    INVALID_START
    SINGULAR  # the columns look dependent
    SLOW  # converging no faster than a separated fit does
    BLOCKED  # the edge of the valid range is in the way, and there is nobody to ask for its rows
    MOVED  # the last two are for the loop's own use
    RETRY

cdef struct Settings:  # mirrors engine.options.Settings
    double eta_lower, eta_upper
    bint canonical  # the observed information is the expected
    bint constant_information
    double tol
    int max_iter
    double information_cost  # a sweep with X'WX over one without
    bint cheap  # sweeps cost so little that it is not worth saving one
    int patience  # slow steps before handing back SLOW, or 0 never to
    bint stop_damped  # hand back STALLED after a few damped steps
    bint check_rank
    Want final  # the information to end with
    bint rough  # the result is only a start, so its last step need not be valid
    bint resumable  # keep the latest information, for resume_loop

cdef struct Point:
    double* coef
    double* sums
    Want want
    double objective  # infinite where it is not defined

# Adds the rows that block the way from `coef` to `trial` to the constraints; 1 if any were new.
ctypedef int (*EdgeFunction)(void* owner, const double* coef, const double* trial) except -1 nogil

cdef struct Loop:
    Settings settings
    Sweeper sweeper
    EdgeFunction find_edge
    void* owner
    Stepper stepper
    Point here, trial
    Step step
    double* reference  # the first sound information matrix, for damping
    bint has_reference
    bint sound_once  # the columns have passed the test of rank
    bint fresh  # the factor is of the information at `here`
    bint exact  # and was not damped
    double approach  # the least share of its distance from the edge that a row keeps in one step
    bint blind  # the last step was taken without a sweep
    bint closing  # the last step went a good way towards the edge
    int n_iter, n_sweeps, n_blocked, n_slow, n_steep
    bint doubtful  # the end point is not proved to be a finite optimum


cdef inline double* score_at(const Point* point) noexcept nogil:
    return point.sums + N_TOTALS


cdef inline double* information_at(const Loop* loop, const Point* point) noexcept nogil:
    return point.sums + N_TOTALS + loop.stepper.p


cdef inline int evaluate(Loop* loop, Point* point, Want want) except -1 nogil:
    cdef const double* score = score_at(point)
    if loop.settings.constant_information and loop.has_reference:
        want = SCORE_ONLY
    loop.sweeper.sweep(loop.sweeper.rows, point.coef, want, point.sums)
    loop.n_sweeps += 1
    point.want, point.objective = want, point.sums[<int>DEVIANCE] + penalty_value(&loop.stepper, point.coef)
    if not (point.sums[<int>VALID] and isfinite(point.objective) and dot(score, score, loop.stepper.p) >= 0):
        point.objective = INFINITY
    return 0


cdef inline double edge_distance(const Loop* loop, const Point* point) noexcept nogil:
    return min(point.sums[<int>ETA_MIN] - loop.settings.eta_lower,
               loop.settings.eta_upper + point.sums[<int>MINUS_ETA_MAX])


cdef inline double misfit(const Point* point) noexcept nogil:
    """The scale against which a decrement counts as small. Either figure alone can be huge when the other is not."""
    return min(fabs(point.objective), point.sums[<int>PEARSON] + point.objective - point.sums[<int>DEVIANCE])


cdef inline double rounding_floor(const Loop* loop) noexcept nogil:
    """The decrement that rounding eta alone would give, which is all that is left of a perfect fit."""
    cdef double total = loop.here.sums[<int>MAGNITUDE]
    cdef Py_ssize_t j
    for j in range(loop.stepper.p):
        total += loop.stepper.factor.diagonal[j] * loop.here.coef[j] * loop.here.coef[j]
    return 1e-28 * total if isfinite(total) else 0


cdef inline double threshold(const Loop* loop) noexcept nogil:
    return loop.settings.tol * loop.settings.tol * misfit(&loop.here) + rounding_floor(loop)


cdef inline double noise_of(const Loop* loop, double size) noexcept nogil:
    cdef double floor = rounding_floor(loop), slope = 0
    cdef Py_ssize_t j
    for j in range(loop.stepper.p):  # against a constraint the score is not zero
        slope += fabs(score_at(&loop.here)[j] * loop.here.coef[j])
    return 1e-12 * size + sqrt(size) * sqrt(floor) + floor + 1e-14 * slope


cdef inline double objective_noise(const Loop* loop) noexcept nogil:
    return noise_of(loop, fabs(loop.here.objective))


cdef inline bint is_swamped(const Loop* loop) noexcept nogil:
    """Whether the objective is mostly a constant, such as the inverse Gaussian's 1 / y for a y of 1e-20."""
    return fabs(loop.here.objective) > 1e6 * misfit(&loop.here)


cdef inline double fall_noise(const Loop* loop) noexcept nogil:
    """The rounding of search.fall_to_trial."""
    return noise_of(loop, misfit(&loop.here)) if is_swamped(loop) else objective_noise(loop)
