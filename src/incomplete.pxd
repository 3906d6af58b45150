# The regularised incomplete gamma functions, for the shapes at which a short series or continued fraction gives them.

from libc.math cimport M_PI, NAN

from elementary cimport exp
from families cimport divergence
from simd cimport Mask, Vec, any_lane, fabs, fma, select, sqrt
from stirling cimport Remainder, remainder_of


cdef inline Vec lower_series(Vec shape, Vec x) noexcept nogil:
    """1 + x / (shape + 1) + x^2 / ((shape + 1) (shape + 2)) + ..."""
    cdef Vec term = Vec(1.0), total = term
    cdef int _
    while any_lane(term > total * 1e-17):
        for _ in range(4):
            shape = shape + 1.0
            term = term * (x / shape)
            total = total + term
    return total


cdef inline Vec upper_fraction(Vec shape, Vec x) noexcept nogil:
    """Legendre's 1 / (x + 1 - shape - 1 (1 - shape) / (x + 3 - shape - ...)), by Wallis's recurrence."""
    cdef Vec part = x + 1.0 - shape, before = Vec(0.0), factor, spare
    cdef Vec top = Vec(1.0) / part, bottom = Vec(1.0), last_top = before, last_bottom = top
    cdef double k = 0
    cdef int _
    while any_lane(fabs(top - before) > top * 2e-15) and k < 1000:
        before = top
        for _ in range(4):
            k += 1
            part, factor = part + 2.0, (shape - k) * k
            spare, top = top, fma(part, top, factor * last_top)
            last_top = spare
            spare, bottom = bottom, fma(part, bottom, factor * last_bottom)
            last_bottom = spare
        factor = Vec(1.0) / bottom
        top, last_top, last_bottom, bottom = top * factor, last_top * factor, last_bottom * factor, Vec(1.0)
    return top


cdef inline Vec gamma_tail(Vec shape, Vec x, bint upper) noexcept nogil:
    """NaN where the sums would be long, or a tail would lose digits as one minus the other."""
    cdef Mask usual = (shape > 0.2) & (shape < 500.0) & (x > 1e-200) & (x < 1e30)
    cdef Remainder rest
    shape, x = select(usual, shape, Vec(1.0)), select(usual, x, Vec(1e-3))
    remainder_of(shape, &rest)
    cdef Vec height = exp(-(divergence(shape, x) + rest.value)) / sqrt(shape * (2 * M_PI))
    cdef Mask low = x < shape + 2.5
    cdef Vec below = height * lower_series(shape, select(low, x, Vec(0.0)))
    cdef Vec above = height * shape * upper_fraction(shape, select(low, Vec(1e30), x))
    x = select(low, Vec(1.0) - below, above) if upper else select(low, below, Vec(1.0) - above)
    return select(usual, x, Vec(NAN))
