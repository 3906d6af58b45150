# Totals and extremes of the per-row values.

from libc.math cimport INFINITY

from block cimport BLOCK
from observations cimport Observations, RowValues, read_observations
from ragged cimport load_part
from simd cimport LANES, Mask, Vec, fabs, greater, lesser, load, reduce_add, reduce_max, reduce_min, select
from vectors cimport round_up

cdef enum:
    TALLY_LENGTH = 11


cdef inline void tally_rows(
    const Observations* source, Py_ssize_t n_rows, Py_ssize_t every, double* out
) noexcept nogil:
    """The figures of data.tally.Tally, in its order. A NaN or infinity in a present row spoils a sum."""
    cdef Py_ssize_t start = 0, n, k, at
    cdef RowValues rows
    cdef Vec zero = Vec(0.0), n_present = zero, nobs = zero, total = zero, y_sum = zero, size = zero, offset_sum = zero
    cdef Vec y_min = Vec(INFINITY), offset_min = y_min, least = y_min, y_max = -y_min, offset_max = y_max
    cdef Vec y, weights, repeats, offset
    cdef Mask present
    while start < n_rows:
        n = min(<Py_ssize_t>BLOCK, n_rows - start)
        read_observations(source, start, n, &rows)
        for k in range(round_up(n, LANES) // LANES):
            at = k * LANES
            weights = load(rows.weights + at)
            present = ~(weights == 0.0)
            y = select(present, load(rows.y + at), zero)
            repeats = load_part(source.freq_weights + start + at, n - at) if source.freq_weights else Vec(1.0)
            least = lesser(least, lesser(load(rows.prior + at), repeats))
            n_present = n_present + select(present, Vec(1.0), zero)
            nobs = nobs + select(present, repeats, zero)
            total, y_sum, size = total + weights, y_sum + weights * y, size + weights * fabs(y)
            y_min, y_max = select(present, lesser(y_min, y), y_min), select(present, greater(y_max, y), y_max)
            if source.offset:
                offset = select(present, load_part(source.offset + start + at, n - at), zero)
                offset_sum = offset_sum + weights * offset
                offset_min = select(present, lesser(offset_min, offset), offset_min)
                offset_max = select(present, greater(offset_max, offset), offset_max)
        start += BLOCK * every
    if not source.offset:
        offset_min = offset_max = zero
    out[0], out[1], out[2] = reduce_add(n_present), reduce_add(nobs), reduce_add(total)
    out[3], out[4], out[5] = reduce_add(y_sum), reduce_add(size), reduce_add(offset_sum)
    out[6], out[7], out[8] = reduce_min(least), reduce_min(y_min), reduce_min(offset_min)
    out[9], out[10] = reduce_max(y_max), reduce_max(offset_max)
