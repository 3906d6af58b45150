# The rows of a design as lines: each one's values side by side, and padded with zeros to whole vectors.

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.string cimport memset

from arrays cimport data, new_matrix, scratch
from block cimport BLOCK, TILE_STRIDE
from products cimport add_row
from simd cimport LANES, Vec, fma, load, store
from sums cimport Sweeper
from sweep cimport Sweep, visit

cdef struct Lines:
    Sweep* sweep
    Py_ssize_t p, length  # the columns, and the values in a line
    Py_ssize_t start, n  # the rows that are held
    double* values


cdef inline Lines open_lines(object capsule, Py_ssize_t n_rows, Py_ssize_t n_more, list owners) except *:
    """For a Rows.sweeper_capsule(). A line has room for `n_more` values after the columns."""
    cdef Sweep* sweep = <Sweep*>(<Sweeper*>PyCapsule_GetPointer(capsule, "glmfast.Sweeper")).rows
    cdef Py_ssize_t p = sweep.layout.n_coef, length = (p + n_more + 7) // 8 * 8
    if sweep.layout.block.n_rows != n_rows or n_more < 1:
        raise ValueError(f"The kernel needs a design of {n_rows} rows, and some effects.")
    return Lines(sweep, p, length, 0, 0, <double*>scratch(owners, BLOCK * length * sizeof(double)))


cdef inline void load_lines(Lines* lines, Py_ssize_t start) noexcept nogil:
    cdef Sweep* sweep = lines.sweep
    cdef Py_ssize_t r, j, n = min(<Py_ssize_t>BLOCK, sweep.layout.block.n_rows - start), length = lines.length
    cdef const double* column
    cdef double* out = lines.values
    lines.start, lines.n = start, n
    visit(sweep, start, n)
    if sweep.layout.block.n_dense == lines.p:
        for j in range(lines.p):
            column = sweep.layout.block.tile + sweep.layout.slots[j] * TILE_STRIDE
            for r in range(n):
                out[r * length + j] = column[r]
        return
    for r in range(n):
        memset(sweep.score, 0, sweep.layout.block.n_all_slots * sizeof(double))
        add_row(&sweep.layout.block, r, 1.0, sweep.score)
        for j in range(lines.p):
            out[r * length + j] = sweep.score[sweep.layout.slots[j]]


cdef inline const double* line_of(Lines* lines, Py_ssize_t row) noexcept nogil:
    if not lines.start <= row < lines.start + lines.n:
        load_lines(lines, row - row % BLOCK)
    return lines.values + (row - lines.start) * lines.length


cdef inline void add_line(double* out, double factor, const double* line, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(n // LANES):
        store(out + k * LANES, fma(load(line + k * LANES), Vec(factor), load(out + k * LANES)))


cdef inline void add_outer(
    double* out, Py_ssize_t size, double factor, const double* left, const double* right, Py_ssize_t n
) noexcept nogil:
    """Add the outer product of two lines to `size` of them."""
    cdef Py_ssize_t a
    for a in range(size):
        add_line(out + a * n, factor * left[a], right, n)


cdef inline void add_lines(
    double* out, Py_ssize_t n, const double* lines, Py_ssize_t count, const double* factors, Py_ssize_t stride
) noexcept nogil:
    """Add some consecutive lines of n values, times their factors, which are `stride` apart."""
    cdef Py_ssize_t k, r
    cdef Vec total
    for k in range(n // LANES):
        total = Vec(0.0)
        for r in range(count):
            total = fma(load(lines + r * n + k * LANES), Vec(factors[r * stride]), total)
        store(out + k * LANES, load(out + k * LANES) + total)


cdef inline cnp.ndarray new_lines(Py_ssize_t count, Py_ssize_t length):
    """Zeros that start on a cache line. A vector that straddles two is slow to read back."""
    cdef cnp.ndarray room = new_matrix(1, count * length + 8)[0]
    cdef Py_ssize_t first = (-<size_t>data(room) & 63) // 8
    return room[first:first + count * length].reshape(count, length)
