# What the loop asks of a sweep, and the flat array that it gets back: the totals of codes.Total, each column's largest
# |x|, the score, and then the information if wanted. glmfast/engine/sums.py has the same two records for Python.

from codes cimport N_TOTALS, SCORE_ONLY, Want

cdef struct Request:
    const double* coef
    Want want
    const double* move  # the step that led to `coef`, if its movement is to be measured
    double scale_share, scale_floor  # a row's scale of movement; see observations.measure_movement
    double near  # within this of an edge, negative curvature is left out
    bint extents  # whether to find each column's largest |x|

ctypedef int (*SweepFunction)(void* rows, const Request* request, double* sums) except -1 nogil

cdef struct Sweeper:
    SweepFunction sweep
    void* rows
    Py_ssize_t n_coef


cdef inline double* extents_in(double* sums) noexcept nogil:
    return sums + <int>N_TOTALS


cdef inline double* score_in(double* sums, Py_ssize_t n_coef) noexcept nogil:
    return extents_in(sums) + n_coef


cdef inline double* information_in(double* sums, Py_ssize_t n_coef) noexcept nogil:
    return score_in(sums, n_coef) + n_coef


cdef inline Py_ssize_t sums_length(Py_ssize_t n_coef, Want want) noexcept nogil:
    return <int>N_TOTALS + 2 * n_coef + (0 if want == SCORE_ONLY else n_coef * n_coef)
