# The third derivative of a row's log-likelihood, as the slope in eta of its observed information.
#
# The Laplace approximation holds the observed information, so its gradient needs this. A plain fit never does.

from libc.math cimport NAN

from codes cimport (
    BINOMIAL, CAUCHIT, CLOGLOG, GAMMA, GAMMA_WITH_ZEROS, GAUSSIAN, IDENTITY, INVERSE, INVERSE_GAMMA, INVERSE_GAUSSIAN,
    INVERSE_SQUARED, LOG, LOG_NORMAL, LOGIT, LOGLOG, NEGATIVE_BINOMIAL, NEGATIVE_INVERSE, POISSON, POWER, PROBIT, SQRT,
    TWEEDIE, WEDDERBURN, WEIBULL,
)
from elementary cimport times
from families cimport Family, Terms, log_mean_terms, log_odds_terms
from links cimport Link, Mean, Tail
from simd cimport Vec, fma

cdef struct Growth:  # of log |d mu / d eta|
    Vec slope
    Vec second


cdef inline Growth power_growth(Vec eta, double degree) noexcept nogil:
    cdef Growth out
    cdef Vec reciprocal = Vec(1.0) / eta
    out.slope = reciprocal * (degree - 1.0)
    out.second = -out.slope * reciprocal
    return out


cdef inline Growth growth_of(Link link, Vec eta, const Mean* mean) noexcept nogil:
    cdef Growth out
    cdef Vec spread
    if link.kind == IDENTITY or link.kind == LOG:
        out.slope, out.second = Vec(1.0 if link.kind == LOG else 0.0), Vec(0.0)
    elif link.kind == LOGIT:
        out.slope, out.second = mean.rest.value - mean.mu.value, mean.dmu * -2.0
    elif link.kind == PROBIT:
        out.slope, out.second = -eta, Vec(-1.0)
    elif link.kind == CLOGLOG:
        out.slope, out.second = Vec(1.0) - mean.rest.bend, -mean.rest.bend
    elif link.kind == LOGLOG:
        out.slope, out.second = mean.mu.bend - 1.0, -mean.mu.bend
    elif link.kind == CAUCHIT:
        spread = Vec(1.0) / fma(eta, eta, Vec(1.0))
        out.slope = eta * spread * -2.0
        out.second = out.slope * out.slope - spread * 2.0
    elif link.kind == SQRT:
        out = power_growth(eta, 2.0)
    elif link.kind == INVERSE or link.kind == NEGATIVE_INVERSE:
        out = power_growth(eta, -1.0)
    elif link.kind == INVERSE_SQUARED:
        out = power_growth(eta, -0.5)
    else:
        out = power_growth(eta, 1.0 / link.exponent if link.kind == POWER else NAN)
    return out


cdef inline Vec bend_slope(const Tail* tail, const Growth* growth) noexcept nogil:
    """The derivative in eta of a tail's bend, which is slope * (slope - growth.slope) for either tail."""
    return times(tail.bend, growth.slope - tail.slope * 2.0) - times(tail.slope, growth.second)


cdef inline Vec through_link_twice(const Terms* terms, Vec third, Vec slope, Vec bend, Vec twist) noexcept nogil:
    """The chain rule from a scale with this slope and bend in eta, and with `twist` as the bend's derivative."""
    return (third * slope * slope - terms.observed * bend * 3.0) * slope + terms.score * twist


cdef inline Vec slope_in_log_mean(Family family, Vec mu, const Terms* terms) noexcept nogil:
    """The derivative of the observed information, where that and `terms` are on the scale of log(mu)."""
    if family.kind == POISSON or family.kind == INVERSE_GAMMA:
        return terms.observed
    if family.kind == GAMMA or family.kind == GAMMA_WITH_ZEROS:
        return -terms.observed
    if family.kind == INVERSE_GAUSSIAN:
        return terms.observed * -2.0 - terms.expected
    if family.kind == NEGATIVE_BINOMIAL:
        return terms.observed * (Vec(family.parameter) - mu) / (mu + family.parameter)
    if family.kind == TWEEDIE:
        return terms.expected * (2.0 - family.parameter) - terms.observed * (family.parameter - 1.0)
    if family.kind == WEIBULL:
        return terms.observed * -family.parameter
    return Vec(0.0 if family.kind == LOG_NORMAL else NAN)


cdef inline Vec observed_slope(Link link, Family family, Vec y, Vec weights, Vec eta, const Mean* mean) noexcept nogil:
    """d observed / d eta, per unit of weight. `mean` is the link's at `eta`, in the detail that the family needs."""
    cdef Growth growth = growth_of(link, eta, mean)
    cdef Terms terms
    if family.kind == GAUSSIAN:
        return (mean.dmu * mean.d2mu * 3.0
                - (y - mean.mu.value) * (mean.d2mu * growth.slope + mean.dmu * growth.second))
    cdef Vec twist = bend_slope(&mean.mu, &growth), failures = Vec(1.0) - y
    if family.kind == BINOMIAL:
        return times(y, twist) + times(failures, bend_slope(&mean.rest, &growth))
    if family.kind == WEDDERBURN:
        log_odds_terms(y, mean, &terms)
        return through_link_twice(&terms, y - failures - terms.score, mean.mu.slope - mean.rest.slope,
                                  mean.mu.bend - mean.rest.bend, twist - bend_slope(&mean.rest, &growth))
    log_mean_terms(family, y, weights, mean, &terms)
    return through_link_twice(&terms, slope_in_log_mean(family, mean.mu.value, &terms), mean.mu.slope, mean.mu.bend,
                              twist)
