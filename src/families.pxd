# What one row adds to the deviance, the score and the information, before its weight.

from libc.math cimport NAN, expm1 as scalar_expm1, lgamma

from codes cimport (
    BINOMIAL, GAMMA, GAMMA_WITH_ZEROS, GAUSSIAN, INVERSE_GAMMA, INVERSE_GAUSSIAN, LOG_NORMAL, NEGATIVE_BINOMIAL,
    POISSON, TWEEDIE, WEDDERBURN, WEIBULL, FamilyKind,
)
from elementary cimport exp, expm1, log, times
from links cimport BOTH_TAILS, LEVEL, LOG_MEAN, SLOPES, Detail, Mean, Tail, log_tail
from simd cimport Mask, Vec, any_lane, fabs, select

cdef struct Family:
    FamilyKind kind
    double parameter  # theta, the Tweedie power, the Weibull shape, or a dispersion that the deviance depends on
    double log_mean, precision  # of the Weibull of scale 1: its log mean, and its squared mean over its variance

cdef struct Terms:
    Vec deviance
    Vec pearson  # (y - mu)^2 / V(mu)
    Vec score  # -1/2 d deviance / d eta
    Vec expected  # the mean of `observed` over y
    Vec observed  # -d score / d eta


cdef inline Family family_of(int kind, double parameter) noexcept nogil:
    cdef Family family = Family(<FamilyKind>kind, parameter, 0, 0)
    if family.kind == WEIBULL:
        family.log_mean = lgamma(1 + 1 / parameter)
        family.precision = 1 / scalar_expm1(lgamma(1 + 2 / parameter) - 2 * family.log_mean)
    return family


cdef inline Detail detail_needed(Family family) noexcept nogil:
    if family.kind == GAUSSIAN:
        return LEVEL
    if family.kind == BINOMIAL or family.kind == WEDDERBURN:
        return BOTH_TAILS
    return LOG_MEAN if family.kind == TWEEDIE or family.kind == GAMMA_WITH_ZEROS else SLOPES


cdef inline void through_link(const Tail* mu, Terms* out) noexcept nogil:
    """The chain rule, from derivatives in the tail's logarithm to derivatives in eta."""
    cdef Vec square = mu.slope * mu.slope
    cdef Vec direct = out.observed * square
    out.observed = direct + out.score * mu.bend
    # The two cancel exactly for a zero count under the identity link; rounding must not pass for curvature.
    out.observed = select(fabs(out.observed) < fabs(direct) * 1e-14, Vec(0.0), out.observed)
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


cdef inline void negative_binomial_terms(Vec y, Vec mu, Vec theta, Terms* out) noexcept nogil:
    cdef Vec reciprocal = Vec(1.0) / (mu + theta)
    cdef Vec ratio = (y + theta) * reciprocal, share = reciprocal * theta
    # Two divergences that are both positive, so nothing cancels whether mu is far above theta or far below.
    out.deviance = (divergence(y, mu * ratio) + (ratio - 1.0 - log(ratio)) * theta) * 2.0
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


cdef inline void log_normal_terms(Vec y, Vec mu, Vec log_variance, Terms* out) noexcept nogil:
    out.score = log(y / mu) + log_variance * 0.5
    out.deviance = out.pearson = out.score * out.score
    out.expected = out.observed = Vec(1.0)


cdef inline void inverse_gamma_terms(Vec y, Vec mu, Vec dispersion, Terms* out) noexcept nogil:
    """The shape is 1 + 1 / dispersion, and the likelihood peaks at mu = y (1 + dispersion)."""
    out.expected = dispersion + 1.0
    cdef Vec ratio = mu / (y * out.expected)
    out.score = out.expected * (Vec(1.0) - ratio)
    out.deviance = out.expected * (ratio - 1.0 - log(ratio)) * 2.0
    out.pearson = out.score * (Vec(1.0) - ratio)
    out.observed = out.expected * ratio


cdef inline void weibull_terms(Vec y, Vec mu, const Family* family, Terms* out) noexcept nogil:
    cdef Vec ratio = y / mu
    cdef Vec log_hazard = (log(ratio) + family.log_mean) * family.parameter
    cdef Vec excess = expm1(log_hazard)
    out.deviance = (excess - log_hazard) * 2.0
    out.pearson = (ratio - 1.0) * (ratio - 1.0) * family.precision
    out.score = excess * family.parameter
    out.expected = Vec(family.parameter * family.parameter)
    out.observed = out.expected * (excess + 1.0)


# Under the next two variances a response at an end of the range has an infinite deviance, but only by a term that
# does not depend on mu. A constant stands in for that term, large enough to keep the sum positive.

cdef inline void gamma_with_zeros_terms(Vec y, const Tail* mu, Terms* out) noexcept nogil:
    cdef Mask zero = y == 0.0
    gamma_terms(select(zero, Vec(1.0), y), select(zero, Vec(1.0), mu.value), out)
    out.deviance = select(zero, (mu.log + 100.0) * 2.0, out.deviance)
    out.score = select(zero, Vec(-1.0), out.score)
    out.pearson = out.score * out.score
    out.observed = out.score + 1.0


cdef inline void log_odds_terms(Vec y, const Mean* mean, Terms* out) noexcept nogil:
    """Wedderburn's V = mu^2 (1 - mu)^2, with derivatives in the log odds."""
    cdef Vec failures = Vec(1.0) - y, mu = mean.mu.value, rest = mean.rest.value, away
    cdef Vec above = times(y, rest / mu), below = times(failures, mu / rest)
    cdef Mask end = y * failures == 0.0
    cdef Vec ratio = select(end, Vec(1.0), above / failures)  # of the odds
    cdef Vec log_ratio = log(ratio)
    out.deviance = failures * (ratio - 1.0 - log_ratio) + y * ((Vec(1.0) - ratio) / ratio + log_ratio)
    if any_lane(end):
        away = (log_tail(mu, rest, mean.mu.log) - log_tail(rest, mu, mean.rest.log)) * (failures - y)
        out.deviance = select(end, away + above + below + 100.0, out.deviance)
    out.deviance = out.deviance * 2.0
    out.score = (above - failures) - (below - y)
    out.pearson = out.score * out.score
    out.expected = Vec(1.0)
    out.observed = above + below


cdef inline void wedderburn_terms(Vec y, const Mean* mean, Terms* out) noexcept nogil:
    cdef Tail odds
    log_odds_terms(y, mean, out)
    odds.slope, odds.bend = mean.mu.slope - mean.rest.slope, mean.mu.bend - mean.rest.bend
    through_link(&odds, out)


cdef inline void log_mean_terms(Family family, Vec y, Vec weights, const Mean* mean, Terms* out) noexcept nogil:
    """The terms of the families that are simplest as functions of log(mu), with derivatives on that scale."""
    if family.kind == POISSON:
        poisson_terms(y, mean.mu.value, out)
    elif family.kind == GAMMA:
        gamma_terms(y, mean.mu.value, out)
    elif family.kind == INVERSE_GAUSSIAN:
        inverse_gaussian_terms(y, mean.mu.value, out)
    elif family.kind == NEGATIVE_BINOMIAL:
        negative_binomial_terms(y, mean.mu.value, Vec(family.parameter), out)
    elif family.kind == TWEEDIE:
        tweedie_terms(y, &mean.mu, family.parameter, out)
    elif family.kind == LOG_NORMAL:
        log_normal_terms(y, mean.mu.value, Vec(family.parameter) / weights, out)
    elif family.kind == INVERSE_GAMMA:
        inverse_gamma_terms(y, mean.mu.value, Vec(family.parameter) / weights, out)
    elif family.kind == WEIBULL:
        weibull_terms(y, mean.mu.value, &family, out)
    elif family.kind == GAMMA_WITH_ZEROS:
        gamma_with_zeros_terms(y, &mean.mu, out)
    else:  # a kind with no formulas, which families/compiled.py refuses
        out.deviance = out.pearson = out.score = out.expected = out.observed = Vec(NAN)


cdef inline void terms_of(Family family, Vec y, Vec weights, const Mean* mean, Terms* out) noexcept nogil:
    """One row's terms, per unit of weight. Only a family whose shape depends on the prior weight reads `weights`."""
    if family.kind == GAUSSIAN:
        gaussian_terms(y, mean, out)
    elif family.kind == BINOMIAL:
        binomial_terms(y, mean, out)
    elif family.kind == WEDDERBURN:
        wedderburn_terms(y, mean, out)
    else:
        log_mean_terms(family, y, weights, mean, out)
        through_link(&mean.mu, out)
