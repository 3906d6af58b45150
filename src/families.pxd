# What one row adds to the deviance, the score and the information, before its weight.

from links cimport BOTH_TAILS, LEVEL, LOG_MEAN, SLOPES, Detail, Mean, Tail, log_tail
from simd cimport Mask, Vec, any_lane, expm1, fabs, select
from special cimport exp, log, times

cdef enum FamilyKind:
    GAUSSIAN, BINOMIAL, POISSON, GAMMA, INVERSE_GAUSSIAN, NEGATIVE_BINOMIAL, TWEEDIE

cdef struct Family:
    FamilyKind kind
    double parameter  # theta, or the Tweedie power

cdef struct Terms:
    Vec deviance
    Vec pearson  # (y - mu)^2 / V(mu)
    Vec score  # -1/2 d deviance / d eta
    Vec expected  # the mean of `observed` over y
    Vec observed  # -d score / d eta


cdef inline Family family_of(int kind, double parameter) noexcept nogil:
    return Family(<FamilyKind>kind, parameter)


cdef inline Detail detail_needed(Family family) noexcept nogil:
    if family.kind == GAUSSIAN:
        return LEVEL
    if family.kind == BINOMIAL:
        return BOTH_TAILS
    return LOG_MEAN if family.kind == TWEEDIE else SLOPES


cdef inline void through_link(const Tail* mu, Terms* out) noexcept nogil:
    """The chain rule, from derivatives in log(mu) to derivatives in eta."""
    cdef Vec square = mu.slope * mu.slope
    out.observed = out.observed * square + out.score * mu.bend
    out.expected = out.expected * square
    out.score = out.score * mu.slope


cdef inline Vec divergence(Vec y, Vec mu) noexcept nogil:
    """y log(y / mu) - (y - mu). As a function of the one rounded ratio, it does not cancel near y = mu."""
    cdef Vec ratio = select(y == 0.0, Vec(1.0), y / mu)
    return select(y == 0.0, mu, mu * (ratio * log(ratio) - (ratio - 1.0)))


cdef inline Vec squared_over(Vec residual, Vec variance) noexcept nogil:
    """A mean that has underflowed onto its response has no residual, rather than 0 / 0."""
    return times(residual, residual / variance)


cdef inline void gaussian_terms(Vec y, const Mean* mean, Terms* out) noexcept nogil:
    cdef Vec residual = y - mean.mu.value
    out.deviance = out.pearson = residual * residual
    out.score = residual * mean.dmu
    out.expected = mean.dmu * mean.dmu
    out.observed = out.expected - residual * mean.d2mu


cdef inline void binomial_terms(Vec y, const Mean* mean, Terms* out) noexcept nogil:
    cdef Vec failures = Vec(1.0) - y, mu = mean.mu.value, rest = mean.rest.value
    cdef Mask success = y > 0.5
    if not any_lane(y * failures > 0.0):  # zeros and ones need one logarithm
        out.deviance = -log_tail(select(success, mu, rest), select(success, rest, mu),
                                 select(success, mean.mu.log, mean.rest.log))
    elif not any_lane(mu * rest < 1e-280):
        out.deviance = divergence(y, mu) + divergence(failures, rest)
    else:
        out.deviance = (times(y, log(y) - log_tail(mu, rest, mean.mu.log))
                        + times(failures, log(failures) - log_tail(rest, mu, mean.rest.log)))
    out.deviance = out.deviance * 2.0
    out.pearson = squared_over(y * mean.rest.value - failures * mean.mu.value, mean.mu.value * mean.rest.value)
    out.score = times(y, mean.mu.slope) + times(failures, mean.rest.slope)
    out.observed = times(y, mean.mu.bend) + times(failures, mean.rest.bend)
    out.expected = select(mean.rest.slope == 0.0, Vec(0.0), times(mean.mu.slope, -mean.rest.slope))


cdef inline void poisson_terms(Vec y, Vec mu, Terms* out) noexcept nogil:
    out.deviance = divergence(y, mu) * 2.0
    out.score = y - mu
    out.pearson = squared_over(out.score, mu)
    out.expected = out.observed = mu


cdef inline void gamma_terms(Vec y, Vec mu, Terms* out) noexcept nogil:
    out.observed = y / mu
    out.score = out.observed - 1.0
    out.deviance = (out.score - log(out.observed)) * 2.0
    out.pearson = out.score * out.score
    out.expected = Vec(1.0)


cdef inline void inverse_gaussian_terms(Vec y, Vec mu, Terms* out) noexcept nogil:
    out.expected = Vec(1.0) / mu
    cdef Vec excess = y * out.expected - 1.0
    out.deviance = excess * excess / y
    out.score = excess * out.expected
    out.pearson = excess * out.score
    out.observed = out.score * 2.0 + out.expected


cdef inline void negative_binomial_terms(Vec y, Vec mu, double theta, Terms* out) noexcept nogil:
    cdef Vec reciprocal = Vec(1.0) / (mu + theta)
    cdef Vec ratio = (y + theta) * reciprocal, share = reciprocal * theta
    # With a large theta, rounding the ratio loses y - mu: put it back.
    cdef Vec lost = select(fabs(ratio - 1.0) < 0.5, (y - mu) * reciprocal - (ratio - 1.0), Vec(0.0))
    cdef Vec own = times(y, log(select(y == 0.0, Vec(1.0), y / mu)))
    out.deviance = (own - (y + theta) * log(ratio) - (mu + theta) * lost) * 2.0
    out.score = (y - mu) * share
    out.expected = mu * share
    out.observed = out.expected * ratio
    out.pearson = squared_over(y - mu, mu) * share


cdef inline void tweedie_terms(Vec y, const Tail* mu, double power, Terms* out) noexcept nogil:
    cdef Mask zero = y == 0.0
    cdef Vec ratio = select(zero, Vec(1.0), y / mu.value)
    cdef Vec grown = select(zero, Vec(-1.0), expm1(log(ratio) * (2.0 - power)))
    cdef Vec excess = select(zero, Vec(-1.0), ratio - 1.0)
    out.expected = exp(mu.log * (2.0 - power))
    out.deviance = out.expected * (grown * (1.0 / (2.0 - power)) - excess) * (2.0 / (1.0 - power))
    out.score = out.expected * excess
    out.pearson = out.score * excess
    out.observed = out.expected + out.score * (power - 1.0)


cdef inline void terms_of(Family family, Vec y, Vec weights, const Mean* mean, Terms* out) noexcept nogil:
    """One row's terms, per unit of weight. Only a family whose shape depends on the prior weight reads `weights`."""
    if family.kind == GAUSSIAN:
        gaussian_terms(y, mean, out)
        return
    elif family.kind == BINOMIAL:
        binomial_terms(y, mean, out)
        return
    # The others are simplest as functions of log(mu).
    elif family.kind == POISSON:
        poisson_terms(y, mean.mu.value, out)
    elif family.kind == GAMMA:
        gamma_terms(y, mean.mu.value, out)
    elif family.kind == INVERSE_GAUSSIAN:
        inverse_gaussian_terms(y, mean.mu.value, out)
    elif family.kind == NEGATIVE_BINOMIAL:
        negative_binomial_terms(y, mean.mu.value, family.parameter, out)
    else:
        tweedie_terms(y, &mean.mu, family.parameter, out)
    through_link(&mean.mu, out)
