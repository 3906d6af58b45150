# exp, log and their kin, to about an ulp over the whole range.
#
# xsimd's own fail near underflow, and below AVX-512 they convert exponents one lane at a time. Here an exponent passes
# between a double and its bits by adding a large power of two, which every instruction set does on whole vectors.

from libc.math cimport INFINITY, M_LN2, M_LOG2E, M_SQRT1_2, NAN, pow as scalar_pow

from simd cimport LANES, Bits, Mask, Vec, all_lanes, any_lane, bits_of, fabs, fma, from_bits, load, select, store

cdef struct Exponential:  # scale * (1 + excess), where scale is a power of two
    Vec scale
    Vec excess


cdef inline Vec less_ln2_head(Vec x, Vec k) noexcept nogil:
    """log(2) is split into a head of 32 bits, whose products with exponents are exact, and a tail."""
    return fma(k, Vec(-0.6931471803691238), x)


cdef inline Vec less_ln2_tail(Vec x, Vec k) noexcept nogil:
    return fma(k, Vec(-1.9082149292705877e-10), x)


cdef inline Exponential midrange_exp(Vec x) noexcept nogil:
    """For |x| <= 708. What is left after the nearest multiple of log(2) goes into Taylor's series, to r^13."""
    cdef double[12] c = [
        1 / 2.0, 1 / 6.0, 1 / 24.0, 1 / 120.0, 1 / 720.0, 1 / 5040.0, 1 / 40320.0, 1 / 362880.0, 1 / 3628800.0,
        1 / 39916800.0, 1 / 479001600.0, 1 / 6227020800.0,
    ]
    cdef double bias = 6755399441055744.0 + 1023  # 1.5 * 2^52, which leaves a whole number in the last bits
    cdef Vec biased = fma(x, Vec(M_LOG2E), Vec(bias))
    cdef Vec r = less_ln2_tail(less_ln2_head(x, biased - bias), biased - bias)
    cdef Vec square = r * r, even = Vec(c[10]), odd = Vec(c[11])
    cdef Exponential out
    cdef int k
    for k in range(8, -1, -2):
        even, odd = fma(even, square, Vec(c[k])), fma(odd, square, Vec(c[k + 1]))
    out.scale, out.excess = from_bits(bits_of(biased) << 52), fma(fma(odd, r, even), square, r)
    return out


cdef inline Vec value_of(Exponential parts) noexcept nogil:
    return fma(parts.excess, parts.scale, parts.scale)


cdef inline Vec exp(Vec x) noexcept nogil:
    """Near overflow and underflow it is the square of the exponential of half."""
    cdef Mask far = fabs(x) > 700.0
    cdef bint any_far = any_lane(far)
    if any_far:
        x = select(x > 1400.0, Vec(700.0), select(x < -1400.0, Vec(-700.0), select(far, x * 0.5, x)))
    x = value_of(midrange_exp(x))
    return select(far, x * x, x) if any_far else x


cdef inline Vec expm1(Vec x) noexcept nogil:
    cdef Exponential parts = midrange_exp(select(x < -700.0, Vec(-700.0), x))
    cdef Vec value = fma(parts.excess, parts.scale, parts.scale - 1.0)
    return select(x > 700.0, exp(x), value) if any_lane(x > 700.0) else value


cdef inline Vec normal_log(Vec x) noexcept nogil:
    """For a positive normal x = 2^k (1 + f), with 1 + f within a factor of sqrt(2) of 1.

    With s = f / (2 + f), log(1 + f) = 2 atanh(s) = f - s (f - series), since 2 s = f - s f.
    """
    cdef Bits shifted = bits_of(x) + (bits_of(Vec(1.0)) - bits_of(Vec(M_SQRT1_2)))
    cdef Vec two_52 = Vec(4503599627370496.0)
    cdef Vec minus_k = (two_52 + 1023.0) - from_bits((shifted >> 52) + bits_of(two_52))
    cdef Vec f = from_bits(((shifted << 12) >> 12) + bits_of(Vec(M_SQRT1_2))) - 1.0
    cdef Vec s = f / (f + 2.0)
    cdef Vec square = s * s
    cdef Vec fourth = square * square, even = Vec(2 / 19.0), odd = Vec(2 / 21.0)
    cdef int n
    for n in range(15, 2, -4):
        even, odd = fma(even, fourth, Vec(2.0 / n)), fma(odd, fourth, Vec(2.0 / (n + 2)))
    cdef Vec series = fma(odd, square, even) * square
    return less_ln2_head(f + less_ln2_tail(s * (series - f), minus_k), minus_k)


cdef inline Vec log(Vec x) noexcept nogil:
    """A subnormal is first scaled up by 2^64."""
    cdef Mask usual = (x > 1e-300) & (x < INFINITY)
    cdef bint all_usual = all_lanes(usual)
    cdef Vec value = normal_log(x if all_usual else select(usual, x, x * 18446744073709551616.0))
    if all_usual:
        return value
    value = select(usual, value, select(x < INFINITY, value - 64 * M_LN2, x))
    return select(x > 0.0, value, select(x == 0.0, Vec(-INFINITY), Vec(NAN)))


cdef inline Vec log1p(Vec x) noexcept nogil:
    """The log of the rounded sum, and the first-order effect of what rounding lost."""
    cdef Vec total = x + 1.0
    return log(total) + select((total > 0.0) & (total < 1e17), (x - (total - 1.0)) / total, Vec(0.0))


cdef inline Vec power(Vec x, double exponent) noexcept nogil:
    """By libm, lane by lane: exp(exponent * log(x)) is off by as many ulp as its argument is large."""
    cdef double lanes[LANES]
    cdef int k
    store(lanes, x)
    for k in range(LANES):
        lanes[k] = scalar_pow(lanes[k], exponent)
    return load(lanes)


cdef inline Vec times(Vec factor, Vec x) noexcept nogil:
    """factor * x, where a zero factor cancels an infinite or undefined x."""
    return select(factor == 0.0, factor, factor * x)
