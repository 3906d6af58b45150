# A sparse matrix with the same few entries in every row, such as the design Z of some random effects.
#
# With the products of pairs of Z's entries for its own, the transpose gives the blocks of Z'WZ, and the matrix itself
# gives each row's z'Vz.

cdef struct Entry:  # in row i, first[i] * second[i] stands in column codes[i] + offset; a missing factor is 1
    const int* codes
    Py_ssize_t offset
    const double* first
    const double* second

cdef struct Entries:
    Entry* each
    Py_ssize_t count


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


cdef inline void scatter(
    Entries entries, Py_ssize_t start, Py_ssize_t n, const double* values, double* out
) noexcept nogil:
    """Add to `out` the product of the transpose of n rows with their values."""
    cdef Py_ssize_t k, i
    cdef Entry entry
    for k in range(entries.count):
        entry = entries.each[k]
        for i in range(n):
            out[entry.codes[start + i] + entry.offset] += times_entry(&entry, start + i, values[i])


cdef inline double times_entry(const Entry* entry, Py_ssize_t row, double value) noexcept nogil:
    if entry.first:
        value *= entry.first[row]
    return value * entry.second[row] if entry.second else value
