# Vectors at the end of an array.

from libc.string cimport memcpy

from simd cimport LANES, Vec, load, store


cdef inline Vec load_part(const double* values, Py_ssize_t available) noexcept nogil:
    """A ragged end repeats its first value."""
    cdef double lanes[LANES]
    cdef Py_ssize_t k
    if available >= LANES:
        return load(values)
    for k in range(LANES):
        lanes[k] = values[k if k < available else 0]
    return load(lanes)


cdef inline void store_part(double* out, Vec values, Py_ssize_t available) noexcept nogil:
    cdef double lanes[LANES]
    if available >= LANES:
        store(out, values)
    else:
        store(lanes, values)
        memcpy(out, lanes, available * sizeof(double))
