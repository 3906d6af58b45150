# The gamma function and its derivatives, as what Stirling's formula leaves out. Likelihoods that are written with this
# remainder do not cancel when a shape is huge.

from elementary cimport log
from simd cimport Mask, Vec, any_lane, fma, select

cdef struct Remainder:  # S(x) = lgamma(x) - (x - 1/2) log(x) + x - log(2 pi) / 2
    Vec value
    Vec slope  # x S'(x)
    Vec bend  # x^2 S''(x)

cdef enum:
    SERIES_FROM = 8  # from here, eight terms of the series leave under 1e-16


cdef inline void sum_series(Vec reciprocal, Remainder* out) noexcept nogil:
    cdef double[8] c = [
        1 / 12.0, -1 / 360.0, 1 / 1260.0, -1 / 1680.0, 1 / 1188.0, -691 / 360360.0, 1 / 156.0, -3617 / 122400.0,
    ]
    cdef Vec square = reciprocal * reciprocal, value = Vec(0.0), slope = value, bend = value
    cdef int k
    for k in range(7, -1, -1):
        value = fma(value, square, Vec(c[k]))
        slope = fma(slope, square, Vec(-c[k] * (2 * k + 1)))
        bend = fma(bend, square, Vec(c[k] * (2 * k + 1) * (2 * k + 2)))
    out.value, out.slope, out.bend = value * reciprocal, slope * reciprocal, bend * reciprocal


cdef inline void remainder_of(Vec x, Remainder* out) noexcept nogil:
    """For x > 0. A small x is carried up to z = x + 8, through the product P = (x + 1) ... (x + 7)."""
    cdef Mask small = x < <double>SERIES_FROM
    cdef Vec z = select(small, x + <double>SERIES_FROM, x)
    cdef Vec reciprocal = Vec(1.0) / z
    sum_series(reciprocal, out)
    if not any_lane(small):
        return
    cdef Vec product = x + 1.0, first = Vec(1.0), second = Vec(0.0), power = z, factor  # with P', P'' / 2 and z^7
    cdef int k
    for k in range(2, SERIES_FROM):
        factor = x + <double>k
        second, first = fma(second, factor, first), fma(first, factor, product)
        product, power = product * factor, power * z
    factor = Vec(1.0) / product
    first, second = first * factor, second * factor
    cdef Vec share = x * reciprocal
    cdef Vec rise = -log(share)
    cdef Vec value = out.value + (x + 0.5) * rise + log(power * factor) - <double>SERIES_FROM
    cdef Vec slope = share * (out.slope - 0.5) + x * (rise - first) - 0.5
    cdef Vec bend = share * share * (out.bend + 0.5) + x * (share - 1.0 + x * (first * first - second * 2.0)) + 0.5
    out.value = select(small, value, out.value)
    out.slope = select(small, slope, out.slope)
    out.bend = select(small, bend, out.bend)
