# Whole log-likelihoods, with their derivatives in the mean's predictor and in the log of the precision, 1 / dispersion.
# Each is built around the deviance of families.pxd.

from libc.math cimport M_PI

from codes cimport GAMMA, GAUSSIAN, INVERSE_GAUSSIAN, LOG_NORMAL, POISSON, FamilyKind
from elementary cimport expm1, log, log1p, times
from families cimport Family, Terms, negative_binomial_terms, terms_of, through_link
from links cimport Mean
from simd cimport Mask, Vec, fabs, fma, select
from stirling cimport Remainder, remainder_of

cdef struct Density:
    Vec loglike
    Vec score, precision_score
    Vec observed, mixed, precision_observed  # minus the second derivatives


cdef inline Vec log_less_line(Vec excess, Vec ratio) noexcept nogil:
    """log(ratio) - excess, where ratio = 1 + excess. Near 1 it takes the series, since the two cancel."""
    cdef Vec series = Vec(0.0)
    cdef int k
    for k in range(9, 1, -1):
        series = fma(series, -excess, Vec(1.0 / k))
    return select(fabs(excess) < 0.01, -series * excess * excess, log(ratio) - excess)


cdef inline Vec poisson_peak(Vec y) noexcept nogil:
    """The log probability of a count at its own mean."""
    cdef Mask zero = y == 0.0
    cdef Remainder rest
    y = select(zero, Vec(1.0), y)
    remainder_of(y, &rest)
    return select(zero, Vec(0.0), log(y * (2 * M_PI)) * -0.5 - rest.value)


cdef inline void negative_binomial_density(Vec y, const Mean* mean, Vec theta, Density* out) noexcept nogil:
    """All but the `poisson_peak`."""
    cdef Terms terms
    cdef Remainder own, joint
    cdef Vec mu = mean.mu.value, over_mean = Vec(1.0) / (mu + theta), over_count = Vec(1.0) / (y + theta)
    cdef Vec excess = (y - mu) * over_mean, share = theta * over_count, rest = y * over_count
    negative_binomial_terms(y, mu, theta, &terms)
    through_link(&mean.mu, &terms)
    remainder_of(theta, &own)
    remainder_of(y + theta, &joint)
    out.loglike = (joint.value - own.value) - (log1p(y / theta) + terms.deviance) * 0.5
    out.score, out.observed, out.mixed = terms.score, terms.observed, -terms.score * mu * over_mean
    out.precision_score = (theta * log_less_line(excess, (y + theta) * over_mean) + rest * 0.5
                           + (select(y == 0.0, own.slope, share * joint.slope) - own.slope))
    out.precision_observed = (rest * (share + 1.0) * 0.5 - excess * excess * theta * share - out.precision_score
                              + select(y == 0.0, Vec(0.0), own.bend - share * share * joint.bend))


cdef inline void count_density(FamilyKind kind, Vec y, const Mean* mean, Vec theta, Density* out) noexcept nogil:
    cdef Terms terms
    if kind == POISSON:
        terms_of(Family(POISSON, 0, 0, 0), y, theta, mean, &terms)
        out.loglike, out.score, out.observed = terms.deviance * -0.5, terms.score, terms.observed
        out.precision_score = out.mixed = out.precision_observed = Vec(0.0)
    else:
        negative_binomial_density(y, mean, theta, out)
    out.loglike = out.loglike + poisson_peak(y)


cdef inline void scaled_density(FamilyKind kind, Vec y, const Mean* mean, Vec precision, Density* out) noexcept nogil:
    """For the Gaussian, gamma, inverse Gaussian and log-normal, in which the precision multiplies the deviance."""
    cdef Terms terms
    cdef Remainder rest
    cdef Vec residual
    terms_of(Family(kind, 1, 0, 0), y, precision, mean, &terms)
    cdef Vec misfit = precision * terms.deviance * 0.5
    out.loglike = log(precision * (0.5 / M_PI)) * 0.5 - misfit
    out.score, out.observed, out.mixed = precision * terms.score, precision * terms.observed, -precision * terms.score
    out.precision_score, out.precision_observed = Vec(0.5) - misfit, misfit
    if kind != GAUSSIAN:
        out.loglike = out.loglike - log(y) * (1.5 if kind == INVERSE_GAUSSIAN else 1.0)
    if kind == GAMMA:
        remainder_of(precision, &rest)
        out.loglike, out.precision_score = out.loglike - rest.value, out.precision_score - rest.slope
        out.precision_observed = out.precision_observed + rest.slope + rest.bend
    elif kind == LOG_NORMAL:  # whose residual holds half the dispersion
        residual = terms.score / mean.mu.slope
        out.precision_score, out.mixed = out.precision_score + residual * 0.5, out.mixed + mean.mu.slope * 0.5
        out.precision_observed = out.precision_observed + Vec(0.25) / precision - residual * 0.5


cdef inline void add_beta_side(Vec y, Vec mu, Vec slope, Vec bend, Vec precision, Density* out) noexcept nogil:
    """The part of one of the two shapes, `mu * precision`, given the slope and the bend of log(mu)."""
    cdef Remainder rest
    cdef Vec shape = mu * precision, ratio = mu / y
    cdef Vec log_ratio = log(ratio)
    cdef Vec misfit = precision * y * (ratio * log_ratio - (ratio - 1.0))  # as in families.divergence
    remainder_of(shape, &rest)
    cdef Vec pull = Vec(0.5) - rest.slope - shape * log_ratio, curve = rest.bend + 0.5
    out.loglike = out.loglike + log_ratio * 0.5 - rest.value - misfit
    out.score = out.score + slope * pull
    out.observed = out.observed + slope * slope * (curve + shape - pull) + bend * pull
    out.mixed = out.mixed + slope * (curve - pull)
    out.precision_score = out.precision_score - rest.slope - misfit
    out.precision_observed = out.precision_observed + rest.slope + rest.bend + misfit


cdef inline void beta_density(Vec y, const Mean* mean, Vec precision, Density* out) noexcept nogil:
    cdef Remainder rest
    cdef Vec other = Vec(1.0) - y
    remainder_of(precision, &rest)
    out.loglike = log(precision / (y * other * (2 * M_PI))) * 0.5 + rest.value
    out.score = out.observed = out.mixed = Vec(0.0)
    out.precision_score, out.precision_observed = rest.slope + 0.5, -rest.slope - rest.bend
    add_beta_side(y, mean.mu.value, mean.mu.slope, mean.mu.bend, precision, out)
    add_beta_side(other, mean.rest.value, mean.rest.slope, mean.rest.bend, precision, out)


cdef inline void truncate(const Density* zero, Density* out) noexcept nogil:
    """Condition a count on being positive, given the density of a zero."""
    cdef Vec positive = -expm1(zero.loglike), odds = Vec(1.0) / expm1(-zero.loglike)
    cdef Vec pull = times(odds, zero.score), precision_pull = times(odds, zero.precision_score)
    out.loglike = out.loglike - log(positive)
    out.score, out.precision_score = out.score + pull, out.precision_score + precision_pull
    out.observed = out.observed + times(odds, zero.observed) - times(pull, zero.score / positive)
    out.mixed = out.mixed + times(odds, zero.mixed) - times(pull, zero.precision_score / positive)
    out.precision_observed = (out.precision_observed + times(odds, zero.precision_observed)
                              - times(precision_pull, zero.precision_score / positive))
