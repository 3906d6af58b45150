# What a sweep hands to the loop: one flat array of the totals below, the score, then the information if wanted.

cdef enum:
    # These add across chunks,
    DEVIANCE
    PEARSON
    MAGNITUDE  # the sum of W (eta^2 + unit), which sets the level of rounding noise
    # and these take the minimum.
    VALID  # 0 once a row's eta is outside the valid range; the other sums are then unfinished
    ETA_MIN
    MINUS_ETA_MAX
    LEAST_PEARSON  # over the rows whose mean could run off to their response; see engine/separation.py
    N_TOTALS

cdef enum Want:
    SCORE_ONLY, OBSERVED, EXPECTED
    CONVEX  # the observed information without the rows of negative curvature

ctypedef int (*SweepFunction)(void* rows, const double* coef, Want want, double* sums) except -1 nogil

cdef struct Sweeper:
    SweepFunction sweep
    void* rows
    Py_ssize_t n_coef


cdef inline Py_ssize_t sums_length(Py_ssize_t n_coef, Want want) noexcept nogil:
    return N_TOTALS + n_coef + (0 if want == SCORE_ONLY else n_coef * n_coef)
