# What the loop asks of a sweep, and the flat array that it gets back: the totals of codes.Total, each column's largest
# |x|, the score, and then the information if wanted. glmfast/engine/sums.py has the same two records for Python.

from cpython.pycapsule cimport PyCapsule_GetContext, PyCapsule_New, PyCapsule_SetContext
from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject

from arrays cimport doubles
from codes cimport INVALID, N_TOTALS, SCORE_ONLY, Want

cdef struct Request:
    const double* coef
    Want want
    const double* move  # the step that led to `coef`, if its movement is to be measured
    double scale_share, scale_floor  # a row's scale of movement; see observations.measure_movement
    double near  # within this of an edge, negative curvature is left out
    bint extents  # whether to bound each column's largest |x|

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


cdef inline void add_sums(double* total, const double* part, Py_ssize_t n_coef, Py_ssize_t length) noexcept nogil:
    """Take in the sums of more rows."""
    cdef Py_ssize_t k
    for k in range(<int>INVALID):
        total[k] += part[k]
    for k in range(<int>INVALID, <int>N_TOTALS + n_coef):
        total[k] = max(total[k], part[k])
    for k in range(<int>N_TOTALS + n_coef, length):
        total[k] += part[k]


cdef inline Request read_request(object given, Py_ssize_t n_coef) except *:
    if given.coef is None:
        raise ValueError("A sweep needs coefficients.")
    return Request(doubles(given.coef, n_coef), <Want><int>given.want, doubles(given.move, n_coef), given.scale_share,
                   given.scale_floor, given.near, given.extents)


cdef inline void release_owner(object capsule) noexcept:
    Py_XDECREF(<PyObject*>PyCapsule_GetContext(capsule))


cdef inline object capsule_of(Sweeper* sweeper, object owner):
    """The capsule keeps the owner of the sweeper's memory alive."""
    capsule = PyCapsule_New(sweeper, "glmfast.Sweeper", release_owner)
    Py_INCREF(owner)
    PyCapsule_SetContext(capsule, <void*>owner)
    return capsule
