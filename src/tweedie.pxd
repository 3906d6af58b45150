# The Tweedie density between powers 1 and 2, as families/tweedie_density.py defines it.

from libc.math cimport M_PI

from elementary cimport exp, log
from families cimport divergence
from simd cimport Vec, any_lane, greater, lesser, select, sqrt, trunc
from stirling cimport Remainder, remainder_of


cdef inline Vec compound_peak(double power, Vec log_xi) noexcept nogil:
    """The sum over the number of claims, each term with its two gamma functions as Stirling's remainders.

    Where the terms vary slowly, a stride of half their width loses nothing, if they have died away by zero.
    """
    cdef double shape = (2 - power) / (power - 1), steepness = 1 / (power - 1)
    cdef Vec one = Vec(1.0), log_rate = -(log_xi + log(Vec(2 - power))), total = Vec(0.0)
    cdef Vec held = greater(log_rate, Vec(-600.0))  # below that only one claim counts, and the rest is a straight line
    cdef Vec rate = exp(held)
    cdef Vec width = sqrt(rate / steepness), below = greater(trunc(rate), one)
    cdef Vec reach = width * 9.0 + (1 + 16 / steepness)
    cdef Vec stride = select(rate > 30.0, greater(trunc(width * 0.5), one), one)
    cdef Vec count = greater(trunc(rate - reach), one)
    cdef Vec least = lesser(divergence(below, rate), divergence(below + 1.0, rate))
    cdef Remainder of_count, of_shape
    while any_lane(count < rate + reach + 1.0):
        remainder_of(count, &of_count)
        remainder_of(count * shape, &of_shape)
        total = total + exp((least - divergence(count, rate)) * steepness - of_count.value - of_shape.value)
        count = count + stride
    return log(total * stride * sqrt(Vec(shape)) / (2 * M_PI)) + (log_rate - held - least) * steepness
