# The linear algebra of random effects. The leading factor has a small block for each level, which is inverted as it
# stands. What those levels share with the other factors goes into a dense Schur complement.
#
# Arrays of blocks have the levels on their last axis.

from vectors cimport add_multiple

cdef struct Slots:  # for each leading level, the other columns that it meets, in ascending order
    Py_ssize_t n_levels, n_slots, width  # `width` is the side of a leading block
    const Py_ssize_t* starts  # one more than the levels
    const int* columns
    const Py_ssize_t* dense_rows  # entry (a, b) of the complement is at dense_rows[a] + b


cdef inline void mix(
    double* out, double scale, const double* matrix, Py_ssize_t size, bint transposed, const double* rows, Py_ssize_t n
) noexcept nogil:
    """Add to `out` the product of a small square matrix, or of its transpose, with as many `rows` of n values."""
    cdef Py_ssize_t i, j
    cdef double factor
    for i in range(size):
        for j in range(size):
            factor = matrix[j * size + i if transposed else i * size + j]
            if factor != 0:
                add_multiple(out + i * n, scale * factor, rows + j * n, n)


cdef inline void invert_blocks(double* blocks, Py_ssize_t width, Py_ssize_t n, double* pivots) noexcept nogil:
    """Gauss-Jordan elimination in place, on all levels at once. A block is definite if its pivots are positive."""
    cdef Py_ssize_t i, j, k, level
    cdef double* corner
    cdef double* row
    cdef double* pivot_row
    for k in range(width):
        pivot_row = blocks + k * width * n
        corner = pivot_row + k * n
        for level in range(n):
            pivots[k * n + level], corner[level] = corner[level], 1 / corner[level]
        for j in range(width):
            for level in range(n if j != k else 0):
                pivot_row[j * n + level] *= corner[level]
        for i in range(width):
            row = blocks + i * width * n
            for j in range(width):
                for level in range(n if i != k and j != k else 0):
                    row[j * n + level] -= row[k * n + level] * pivot_row[j * n + level]
            for level in range(n if i != k else 0):
                row[k * n + level] *= -corner[level]


cdef inline void eliminate(
    const Slots* slots, const double* inverses, const double* shared, double* multipliers, double* dense
) noexcept nogil:
    """With D the leading blocks and B what they share: fill `multipliers` with D^-1 B, and take B' D^-1 B from `dense`.

    `multipliers` starts at zero. Only the lower triangle of `dense` changes.
    """
    cdef Py_ssize_t level, first, stop, i, j, a, b, width = slots.width
    cdef const int* columns = slots.columns
    cdef double* own
    cdef double* row
    cdef double value
    for level in range(slots.n_levels):
        first, stop = slots.starts[level], slots.starts[level + 1]
        for i in range(width):
            own = multipliers + i * slots.n_slots
            for j in range(width):
                add_multiple(own + first, inverses[(i * width + j) * slots.n_levels + level],
                             shared + j * slots.n_slots + first, stop - first)
            for a in range(first, stop):
                row, value = dense + slots.dense_rows[columns[a]], shared[i * slots.n_slots + a]
                for b in range(first, a + 1):
                    row[columns[b]] -= value * own[b]


cdef inline void complete_inverse(
    const Slots* slots, const double* multipliers, const double* dense, double* shared, double* leading
) noexcept nogil:
    """From the inverse of the complement, fill in the whole inverse wherever the matrix has entries.

    `shared` starts at zero, and `leading` as the inverses of the leading blocks.
    """
    cdef Py_ssize_t level, first, stop, i, j, a, b, width = slots.width
    cdef const int* columns = slots.columns
    cdef const double* own
    cdef const double* row
    cdef double* out
    cdef double total, value
    for level in range(slots.n_levels):
        first, stop = slots.starts[level], slots.starts[level + 1]
        for i in range(width):
            own, out = multipliers + i * slots.n_slots, shared + i * slots.n_slots
            for a in range(first, stop):
                row, value = dense + slots.dense_rows[columns[a]], own[a]
                total = row[columns[a]] * value
                for b in range(first, a):  # each entry of the lower triangle serves twice
                    total += row[columns[b]] * own[b]
                    out[b] -= row[columns[b]] * value
                out[a] -= total
            for j in range(width):
                total = 0
                for a in range(first, stop):
                    total += out[a] * multipliers[j * slots.n_slots + a]
                leading[(i * width + j) * slots.n_levels + level] -= total
