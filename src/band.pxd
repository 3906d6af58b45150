# The Cholesky factor of a band matrix. LAPACK's wakes the threads of BLAS, which then spin on the cores that ours need.
#
# Row i has `width` places, which hold the columns from i + 1 - width to i. The factor's last is 1 over its diagonal.

from libc.math cimport sqrt

from vectors cimport add_multiple, dot


cdef inline bint factor_band(double* band, Py_ssize_t n, Py_ssize_t width, int* firsts) noexcept nogil:
    """In place. `firsts` gets the first place in use in each row. False unless the matrix is positive definite."""
    cdef Py_ssize_t i, k, first, shift, start, last = width - 1
    cdef double* row
    cdef const double* earlier
    cdef double pivot
    for i in range(n):
        row, first = band + i * width, max(last - i, 0)
        while first < last and row[first] == 0:
            first += 1
        firsts[i] = first
        for k in range(first, last):
            shift = last - k
            earlier, start = row - shift * width, max(first, firsts[i - shift] - shift)
            row[k] = (row[k] - dot(row + start, earlier + start + shift, k - start)) * earlier[last]
        pivot = row[last] - dot(row + first, row + first, last - first)
        if not pivot > 0:
            return False
        row[last] = 1 / sqrt(pivot)
    return True


cdef inline void solve_band(
    const double* band, Py_ssize_t n, Py_ssize_t width, const int* firsts, double* x
) noexcept nogil:
    cdef Py_ssize_t i, count
    cdef const double* corner
    for i in range(n):
        corner, count = band + (i + 1) * width - 1, width - 1 - firsts[i]
        x[i] = (x[i] - dot(corner - count, x + i - count, count)) * corner[0]
    for i in range(n - 1, -1, -1):
        corner, count = band + (i + 1) * width - 1, width - 1 - firsts[i]
        x[i] *= corner[0]
        add_multiple(x + i - count, -x[i], corner - count, count)
