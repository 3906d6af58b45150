# A Cholesky factor that skips dependent columns in order, which LAPACK's does not, and needs no SciPy import.

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport sqrt
from libc.string cimport memcpy, memset

from arrays cimport scratch
from simd cimport TILE_COLUMNS, TILE_ROWS
from vectors cimport add_multiple, dot, dot_tile, round_up

cdef enum:
    PANEL = 32
    SPARE_ROWS = 4  # dot_tile reads whole tiles

cdef struct Cholesky:
    Py_ssize_t p, stride
    double* lower  # row by row
    double* reciprocals  # of the diagonal; zero for a skipped column
    double* diagonal  # of the matrix
    double* pivots  # the squared length of each column's residual on the kept columns before it
    double least_ratio  # of a pivot to its diagonal entry
    Py_ssize_t n_skipped
    bint indefinite  # a pivot was negative by more than rounding


cdef inline double* new_rows(const Cholesky* factor, Py_ssize_t n_rows, list owners) except NULL:
    return <double*>scratch(owners, (n_rows + SPARE_ROWS) * factor.stride * sizeof(double))


cdef inline void allocate_factor(Cholesky* factor, Py_ssize_t p, list owners) except *:
    factor.p, factor.stride = p, round_up(p, 8) | 8  # an odd number of cache lines
    factor.reciprocals = new_rows(factor, p + 3, owners)
    factor.diagonal, factor.pivots = factor.reciprocals + factor.stride, factor.reciprocals + 2 * factor.stride
    factor.lower = factor.reciprocals + 3 * factor.stride


cdef inline int check_interrupt(Py_ssize_t p) except -1 nogil:
    if p > 1000:
        with gil:
            PyErr_CheckSignals()
    return 0


cdef inline void subtract_earlier(const Cholesky* factor, Py_ssize_t first, double* rows, Py_ssize_t n) noexcept nogil:
    """Take the part that earlier panels explain out of the panel at column `first` of each row."""
    cdef double products[32]
    cdef Py_ssize_t top = 0, left, i, j, stride = factor.stride, stop = min(first + PANEL, factor.p)
    while first and top < n:
        left = first
        while left < stop:
            dot_tile(rows + top * stride, n - top, factor.lower + left * stride, stride, first, products)
            for i in range(min(<Py_ssize_t>TILE_ROWS, n - top)):
                for j in range(min(<Py_ssize_t>TILE_COLUMNS, stop - left)):
                    rows[(top + i) * stride + left + j] -= products[i * TILE_COLUMNS + j]
            left += TILE_COLUMNS
        top += TILE_ROWS


cdef inline void finish_columns(
    const Cholesky* factor, Py_ssize_t first, Py_ssize_t stop, double* rows, Py_ssize_t n
) noexcept nogil:
    """Forward substitution within one panel, a few rows at a time so that their chains overlap."""
    cdef Py_ssize_t top = 0, i, j
    cdef double* row
    while top < n:
        for j in range(first, stop):
            for i in range(top, min(top + 8, n)):
                row = rows + i * factor.stride
                row[j] -= dot(row + first, factor.lower + j * factor.stride + first, j - first)
                row[j] *= factor.reciprocals[j]
        top += 8


cdef inline int decompose(Cholesky* factor, double least_ratio, const double* floors) except -1 nogil:
    """Factor the matrix held in `lower`, skipping a column whose pivot is under the ratio or its floor."""
    cdef Py_ssize_t first = 0, stop, j, stride = factor.stride
    cdef double* row
    cdef double pivot, diagonal
    factor.least_ratio, factor.n_skipped, factor.indefinite = 1, 0, False
    for j in range(factor.p):
        factor.diagonal[j] = factor.lower[j * (stride + 1)]
    while first < factor.p:
        stop = min(first + PANEL, factor.p)
        subtract_earlier(factor, first, factor.lower + first * stride, factor.p - first)
        for j in range(first, stop):
            row, diagonal = factor.lower + j * stride, factor.diagonal[j]
            finish_columns(factor, first, j, row, 1)
            factor.pivots[j] = pivot = row[j] - dot(row + first, row + first, j - first)
            if pivot > 0 and pivot > least_ratio * diagonal and (floors == NULL or pivot > floors[j]):
                row[j] = sqrt(pivot)
                factor.reciprocals[j] = 1 / row[j]
                factor.least_ratio = min(factor.least_ratio, pivot / diagonal)
            else:
                row[j] = factor.reciprocals[j] = factor.least_ratio = 0
                factor.n_skipped += 1
                factor.indefinite |= pivot < -(least_ratio * diagonal + (floors[j] if floors else 0))
        finish_columns(factor, first, stop, factor.lower + stop * stride, factor.p - stop)
        check_interrupt(factor.p)
        first = stop
    return 0


cdef inline void set_matrix(Cholesky* factor, const double* matrix) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(factor.p):
        memcpy(factor.lower + i * factor.stride, matrix + i * factor.p, (i + 1) * sizeof(double))


cdef inline void add_matrix(Cholesky* factor, double multiple, const double* matrix) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(factor.p):
        add_multiple(factor.lower + i * factor.stride, multiple, matrix + i * factor.p, i + 1)


cdef inline int whiten_rows(const Cholesky* factor, double* rows, Py_ssize_t n, bint triangular) except -1 nogil:
    """Replace each row x by L^-1 x. `triangular` promises that row i starts with i zeros."""
    cdef Py_ssize_t first = 0, stop
    while first < factor.p:
        stop = min(first + PANEL, factor.p)
        subtract_earlier(factor, first, rows, first if triangular else n)
        finish_columns(factor, first, stop, rows, stop if triangular else n)
        check_interrupt(factor.p)
        first = stop
    return 0


cdef inline void whiten(const Cholesky* factor, const double* x, double* out) noexcept nogil:
    """out = L^-1 x."""
    cdef Py_ssize_t j
    for j in range(factor.p):
        out[j] = (x[j] - dot(factor.lower + j * factor.stride, out, j)) * factor.reciprocals[j]


cdef inline void unwhiten(const Cholesky* factor, double* x) noexcept nogil:
    """x = L^-T x."""
    cdef Py_ssize_t j
    for j in range(factor.p - 1, -1, -1):
        x[j] *= factor.reciprocals[j]
        add_multiple(x, -x[j], factor.lower + j * factor.stride, j)


cdef inline int invert(const Cholesky* factor, double* work, double* out) except -1 nogil:
    """The inverse of the factored matrix, with zeros for skipped columns. `work` comes from new_rows(p)."""
    cdef double products[32]
    cdef Py_ssize_t p = factor.p, stride = factor.stride, top = 0, left, skip, i, j
    memset(work, 0, p * stride * sizeof(double))
    for i in range(p):
        work[i * (stride + 1)] = 1
    whiten_rows(factor, work, p, True)
    while top < p:
        left, skip = 0, top // 8 * 8
        while left < min(top + TILE_ROWS, p):
            dot_tile(work + top * stride + skip, p - top, work + left * stride + skip, stride, round_up(p, 8) - skip,
                     products)
            for i in range(top, min(top + TILE_ROWS, p)):
                for j in range(left, min(left + TILE_COLUMNS, i + 1)):
                    out[i * p + j] = out[j * p + i] = products[(i - top) * TILE_COLUMNS + j - left]
            left += TILE_COLUMNS
        top += TILE_ROWS
    return 0
