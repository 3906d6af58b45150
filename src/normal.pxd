# The normal distribution's tails. xsimd's erfc is off by up to 6e-9.

from elementary cimport exp, log
from simd cimport Mask, Vec, fabs, fma, lesser, select, sqrt, trunc


cdef inline Vec normal_density(Vec x) noexcept nogil:
    """For x >= 0. Rounding x^2 would cost x^2 / 2 ulp, so split off a head whose square is exact."""
    x = lesser(x, Vec(40.0))  # the density has underflowed by here
    cdef Vec head = trunc(x * 1048576.0) * (1 / 1048576.0)
    cdef Vec tail = (head - x) * (head + x) * 0.5
    cdef Vec growth = tail * fma(tail, fma(tail, Vec(1 / 6.0), Vec(0.5)), Vec(1.0))  # expm1(tail); |tail| < 4e-5
    return exp(head * head * -0.5) * fma(growth, Vec(0.3989422804014327), Vec(0.3989422804014327))


cdef inline Vec mills_ratio(Vec x) noexcept nogil:
    """The normal upper tail over the density, for x >= 0.

    The polynomial is mpmath's chebyfit of (1 + x) times the ratio, in t = (x - 5) / (x + 5).
    """
    cdef double[26] c = [
        1.1568486282918946, -0.22948753825211288, 0.07778159886873552, 0.025072179301610688,
        -0.06617760077899286, 0.0615050458410521, -0.03802659218777217, 0.016348231268666205,
        -0.00420129031056989, 1.953073725879132e-05, 0.0004570438176714634, -0.0001343747675277247,
        -2.4805456554638954e-05, 2.271119224486774e-05, -1.7723884564065698e-07, -3.2807170653007994e-06,
        3.2197834378116904e-07, 4.97038966607778e-07, -6.739054656964697e-08, -8.253898077011689e-08,
        1.0087722389528636e-08, 1.414559798869595e-08, -1.086523647354811e-09, -2.088583295159397e-09,
        6.31878093096821e-11, 1.8112260953462833e-10,
    ]
    cdef Vec t = (x - 5.0) / (x + 5.0)
    cdef Vec square = t * t, even = Vec(c[24]), odd = Vec(c[25])
    cdef int k
    for k in range(22, -1, -2):
        even = fma(even, square, Vec(c[k]))
        odd = fma(odd, square, Vec(c[k + 1]))
    return fma(odd, t, even) / (x + 1.0)


cdef inline Vec normal_log_tail(Vec x, Vec ratio) noexcept nogil:
    """log P(Z > x), given the Mills ratio at x."""
    return log(ratio * 0.3989422804014327) - x * x * 0.5


cdef inline Vec normal_tail_quantile(Vec p) noexcept nogil:
    """The x >= 0 with P(Z > x) = p, by two Halley steps from Abramowitz and Stegun's 26.2.23."""
    cdef Vec log_p = log(p), ratio, step, series, square
    cdef Vec t = sqrt(log_p * -2.0)
    cdef Vec x = t - ((t * 0.010328 + 0.802853) * t + 2.515517) / (((t * 0.001308 + 0.189269) * t + 1.432788) * t + 1.0)
    cdef Mask central = p > 0.16
    cdef int _, k
    for _ in range(2):
        x = fabs(x)
        ratio = mills_ratio(x)
        step = (normal_log_tail(x, ratio) - log_p) * ratio
        # Near the median the tail cancels against 1/2; P(0 < Z < x) / density is x + x^3/3 + x^5/15 + ...
        square = x * x
        series = Vec(1.0)
        for k in range(31, 1, -2):
            series = fma(series, square * (1.0 / k), Vec(1.0))
        step = select(central, (Vec(0.5) - p) / normal_density(x) - x * series, step)
        x = x + step / (step * 0.5 * select(central, -x, Vec(1.0) / ratio - x) + 1.0)
    return select(p == 0.5, Vec(0.0), x)
