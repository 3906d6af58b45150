# A sparse matrix with the same few entries in every row, such as the design Z of some random effects.
#
# With the products of pairs of Z's entries for its own, the transpose gives the blocks of Z'WZ, and the matrix itself
# gives each row's z'Vz.

cimport numpy as cnp

from arrays cimport checked
from block cimport BLOCK
from simd cimport LANES, Vec, load, reduce_add, select

cdef struct Entry:  # in row i, first[i] * second[i] stands in column codes[i] + offset; a missing factor is 1
    const int* codes
    Py_ssize_t offset
    const double* first
    const double* second

cdef struct Entries:
    Entry* each
    Py_ssize_t count


cdef inline bint are_within(const int* codes, Py_ssize_t n, Py_ssize_t stop) noexcept nogil:
    cdef unsigned highest = 0
    cdef Py_ssize_t i
    for i in range(n):
        highest = max(highest, <unsigned>codes[i])
    return n == 0 or <Py_ssize_t>highest < stop


cdef inline const Py_ssize_t* checked_starts(cnp.ndarray starts, Py_ssize_t n_items) except NULL:
    """Where each level's items start, and then their number."""
    cdef const Py_ssize_t* first = <Py_ssize_t*>checked(starts, cnp.NPY_INTP, len(starts))
    cdef Py_ssize_t k, last = len(starts) - 1
    cdef bint sound = last >= 0 and first[0] == 0 and first[last] == n_items
    for k in range(last):
        sound &= first[k] <= first[k + 1]
    if not sound:
        raise ValueError(f"The kernel needs starts that rise from 0 to {n_items}.")
    return first


cdef inline void gather(
    Entries entries, Py_ssize_t start, Py_ssize_t n, const double* vector, double* out
) noexcept nogil:
    """Add to `out` the product of n rows with a vector."""
    cdef Py_ssize_t k, i
    cdef Entry entry
    for k in range(entries.count):
        entry = entries.each[k]
        for i in range(n):
            out[i] += times_entry(&entry, start + i, vector[entry.codes[start + i] + entry.offset])


cdef inline Py_ssize_t find_runs(const int* codes, Py_ssize_t n, int* starts) noexcept nogil:
    """Where each run of one code starts, and then n. Returns the number of runs."""
    cdef Py_ssize_t i, count = 1
    starts[0] = 0
    for i in range(1, n):
        starts[count] = i
        count += codes[i] != codes[i - 1]
    starts[count] = n
    return count


cdef inline bint has_long_runs(const int* codes, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    cdef int changes = 0
    for i in range(1, n):
        changes += codes[i] != codes[i - 1]
    return 5 * changes < n


cdef inline void scatter_runs(
    Entry entry, Py_ssize_t start, Py_ssize_t n, const int* starts, Py_ssize_t n_runs, const double* values, double* out
) noexcept nogil:
    """Sum each run in a register, since sums to one place in memory would wait for each other."""
    cdef double products[BLOCK + 8]
    cdef double lanes[8]
    cdef Py_ssize_t i, k
    cdef Vec total
    for i in range(n):
        products[i] = times_entry(&entry, start + i, values[i])
    for i in range(8):
        lanes[i], products[n + i] = i, 0
    for k in range(n_runs):
        i, total = starts[k], Vec(0.0)
        while i < starts[k + 1]:
            total = total + select(load(lanes) < <double>(starts[k + 1] - i), load(products + i), Vec(0.0))
            i += LANES
        out[entry.codes[start + starts[k]] + entry.offset] += reduce_add(total)


cdef inline void scatter(
    Entries entries, Py_ssize_t start, Py_ssize_t n, const double* values, double* out
) noexcept nogil:
    """Add to `out` the product of the transpose of n rows, at most a block, with their values."""
    cdef Py_ssize_t k, i, n_runs = 0
    cdef int starts[BLOCK + 1]
    cdef Entry entry
    for k in range(entries.count):
        entry = entries.each[k]
        if k == 0 or entry.codes != entries.each[k - 1].codes:
            n_runs = find_runs(entry.codes + start, n, starts) if has_long_runs(entry.codes + start, n) else 0
        if n_runs:
            scatter_runs(entry, start, n, starts, n_runs, values, out)
        for i in range(0 if n_runs else n):
            out[entry.codes[start + i] + entry.offset] += times_entry(&entry, start + i, values[i])


cdef inline double times_entry(const Entry* entry, Py_ssize_t row, double value) noexcept nogil:
    if entry.first:
        value *= entry.first[row]
    return value * entry.second[row] if entry.second else value
