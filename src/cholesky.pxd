# A Cholesky factor that skips dependent columns in order, which LAPACK's does not, and needs no SciPy import.
#
# The levels of a factor share no rows, so their block of X'WX is diagonal. Where order does not matter, the longest
# such run of columns is rotated to the front, where it causes no fill and costs next to nothing.

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport sqrt
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memmove, memset

from arrays cimport scratch
from simd cimport TILE_COLUMNS, TILE_ROWS
from vectors cimport add_multiple, dot, dot_tile, multiply, round_up

cdef enum:
    PANEL = 32
    SPARE_ROWS = 4  # dot_tile reads whole tiles

cdef struct Cholesky:
    Py_ssize_t p, stride
    bint in_order  # forbids the rotation
    Py_ssize_t run_start, run  # the diagonal run that now comes first; whole panels, or none
    double* spare
    double* lower  # row by row
    double* reciprocals  # of the diagonal; zero for a skipped column
    double* diagonal  # of the matrix, in its own order
    double* pivots  # the squared length of each column's residual on the kept columns before it
    double least_ratio  # of a pivot to its diagonal entry
    Py_ssize_t n_skipped
    bint indefinite  # a pivot was negative by more than rounding


cdef inline double* new_rows(const Cholesky* factor, Py_ssize_t n_rows, list owners) except NULL:
    return <double*>scratch(owners, (n_rows + SPARE_ROWS) * factor.stride * sizeof(double))


cdef inline void allocate_factor(Cholesky* factor, Py_ssize_t p, list owners) except *:
    factor.p, factor.stride = p, round_up(p, 8) | 8  # an odd number of cache lines
    factor.reciprocals = new_rows(factor, p + 4, owners)
    factor.diagonal, factor.pivots = factor.reciprocals + factor.stride, factor.reciprocals + 2 * factor.stride
    factor.spare, factor.lower = factor.reciprocals + 3 * factor.stride, factor.reciprocals + 4 * factor.stride


cdef inline int check_interrupt(Py_ssize_t p) except -1 nogil:
    if p > 1000:
        with gil:
            PyErr_CheckSignals()
    return 0


cdef inline Py_ssize_t original(const Cholesky* factor, Py_ssize_t j) noexcept nogil:
    """The column of the matrix that is column j of the factor."""
    return j + factor.run_start if j < factor.run else j - factor.run if j < factor.run + factor.run_start else j


cdef inline void swap_runs(const Cholesky* factor, double* x, Py_ssize_t before, Py_ssize_t after) noexcept nogil:
    """Swap the first `before` values with the `after` that follow them."""
    if factor.run:
        memcpy(factor.spare, x, before * sizeof(double))
        memmove(x, x + before, after * sizeof(double))
        memcpy(x + after, factor.spare, before * sizeof(double))


cdef inline void find_run(Cholesky* factor) noexcept nogil:
    cdef Py_ssize_t start = 0, i, j
    factor.run_start = factor.run = 0
    for i in range(0 if factor.in_order or factor.p < 4 * PANEL else factor.p):
        j = i
        while j > start and factor.lower[i * factor.stride + j - 1] == 0:
            j -= 1
        start = j
        if (i + 1 - start) // PANEL * PANEL > factor.run:
            factor.run_start, factor.run = start, (i + 1 - start) // PANEL * PANEL
    if 4 * factor.run < factor.p:
        factor.run_start = factor.run = 0


cdef inline void move_run_first(Cholesky* factor) noexcept nogil:
    cdef Py_ssize_t i, j, lead = factor.run_start, run = factor.run, stride = factor.stride
    cdef double* moved = <double*>malloc((lead * (run + lead) + 1) * sizeof(double))
    if moved == NULL:
        factor.run_start = factor.run = 0
        return
    for i in range(lead):
        for j in range(run):
            moved[i * (run + lead) + j] = factor.lower[(lead + j) * stride + i]
        memcpy(moved + i * (run + lead) + run, factor.lower + i * stride, (i + 1) * sizeof(double))
    for i in range(run):
        memset(factor.lower + i * stride, 0, i * sizeof(double))
        factor.lower[i * (stride + 1)] = factor.diagonal[lead + i]
    for i in range(lead):
        memcpy(factor.lower + (run + i) * stride, moved + i * (run + lead), (run + i + 1) * sizeof(double))
    for i in range(lead + run, factor.p):
        swap_runs(factor, factor.lower + i * stride, lead, run)
    free(moved)


cdef inline void scale_run(const Cholesky* factor, double* rows, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        multiply(rows + i * factor.stride, rows + i * factor.stride, factor.reciprocals, factor.run)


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


cdef inline void take_pivot(
    Cholesky* factor, Py_ssize_t j, double pivot, double least_ratio, const double* floors
) noexcept nogil:
    cdef double diagonal = factor.diagonal[original(factor, j)], floor = floors[original(factor, j)] if floors else 0
    cdef double* corner = factor.lower + j * (factor.stride + 1)
    factor.pivots[j] = pivot
    if pivot > 0 and pivot > least_ratio * diagonal and pivot > floor:
        corner[0] = sqrt(pivot)
        factor.reciprocals[j] = 1 / corner[0]
        factor.least_ratio = min(factor.least_ratio, pivot / diagonal)
    else:
        corner[0] = factor.reciprocals[j] = factor.least_ratio = 0
        factor.n_skipped += 1
        factor.indefinite |= pivot < -(least_ratio * diagonal + floor)


cdef inline int decompose(Cholesky* factor, double least_ratio, const double* floors) except -1 nogil:
    """Factor the matrix held in `lower`, skipping a column whose pivot is under the ratio or its floor."""
    cdef Py_ssize_t first, stop, j, stride = factor.stride
    cdef double* row
    factor.least_ratio, factor.n_skipped, factor.indefinite = 1, 0, False
    for j in range(factor.p):
        factor.diagonal[j] = factor.lower[j * (stride + 1)]
    find_run(factor)
    if factor.run:
        move_run_first(factor)
        for j in range(factor.run):
            take_pivot(factor, j, factor.lower[j * (stride + 1)], least_ratio, floors)
        scale_run(factor, factor.lower + factor.run * stride, factor.p - factor.run)
    first = factor.run
    while first < factor.p:
        stop = min(first + PANEL, factor.p)
        subtract_earlier(factor, first, factor.lower + first * stride, factor.p - first)
        for j in range(first, stop):
            row = factor.lower + j * stride
            finish_columns(factor, first, j, row, 1)
            take_pivot(factor, j, row[j] - dot(row + first, row + first, j - first), least_ratio, floors)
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
    """Replace each row x by L^-1 x. With `triangular`, they are in the factor's order and row i starts with i zeros."""
    cdef Py_ssize_t first = factor.run, stop, i
    for i in range(n if factor.run and not triangular else 0):
        swap_runs(factor, rows + i * factor.stride, factor.run_start, factor.run)
    scale_run(factor, rows, n)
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
        out[j] = x[original(factor, j)] - dot(factor.lower + j * factor.stride, out, 0 if j < factor.run else j)
        out[j] *= factor.reciprocals[j]


cdef inline void unwhiten(const Cholesky* factor, double* x) noexcept nogil:
    """x = L^-T x."""
    cdef Py_ssize_t j
    for j in range(factor.p - 1, -1, -1):
        x[j] *= factor.reciprocals[j]
        add_multiple(x, -x[j], factor.lower + j * factor.stride, 0 if j < factor.run else j)
    swap_runs(factor, x, factor.run, factor.run_start)


cdef inline int invert(const Cholesky* factor, double* work, double* out) except -1 nogil:
    """The inverse of the factored matrix, with zeros for skipped columns. `work` comes from new_rows(p)."""
    cdef double products[32]
    cdef Py_ssize_t p = factor.p, stride = factor.stride, top = 0, left, skip, i, j, a, b
    memset(work, 0, p * stride * sizeof(double))
    for i in range(p):
        work[i * (stride + 1)] = 1
    whiten_rows(factor, work, p, True)
    while top < p:
        left, skip = 0, max(top // 8 * 8, factor.run)
        while left < min(top + TILE_ROWS, p):
            dot_tile(work + top * stride + skip, p - top, work + left * stride + skip, stride, round_up(p, 8) - skip,
                     products)
            for i in range(top, min(top + TILE_ROWS, p)):
                for j in range(left, min(left + TILE_COLUMNS, i + 1)):
                    a, b = original(factor, i), original(factor, j)
                    out[a * p + b] = out[b * p + a] = products[(i - top) * TILE_COLUMNS + j - left]
            left += TILE_COLUMNS
        check_interrupt(p)
        top += TILE_ROWS
    for i in range(factor.run):
        out[original(factor, i) * (p + 1)] += factor.reciprocals[i] * factor.reciprocals[i]
    return 0
