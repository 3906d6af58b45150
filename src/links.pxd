# The links. Each gives everything that a family needs from one eta, so that tails do not cancel.

from libc.math cimport M_1_PI, M_PI, NAN, fma as scalar_fma

from codes cimport (
    CAUCHIT, CLOGLOG, IDENTITY, INVERSE, INVERSE_SQUARED, LOG, LOGIT, LOGLOG, NEGATIVE_INVERSE, POWER, PROBIT, SQRT,
    LinkKind,
)
from elementary cimport exp, expm1, log, log1p, power, times
from normal cimport mills_ratio, normal_density, normal_log_tail, normal_tail_quantile
from simd cimport Mask, Vec, any_lane, atan, fabs, fma, greater, lesser, select, sqrt, tan

cdef struct Link:
    LinkKind kind
    double exponent  # of the power link

cdef enum Detail:  # how much of a Mean is wanted
    MEAN_ONLY
    LEVEL  # mu and its two derivatives
    SLOPES  # and those of log(mu)
    LOG_MEAN  # and log(mu) itself
    BOTH_TAILS  # the slopes of mu and 1 - mu, with a logarithm only where the value is too small to give it

cdef struct Tail:  # a positive function of eta, on the log scale
    Vec value
    Vec log
    Vec slope  # d log(value) / d eta
    Vec bend  # -d^2 log(value) / d eta^2

cdef struct Mean:
    Vec dmu
    Vec d2mu
    Tail mu
    Tail rest  # 1 - mu


cdef inline Vec log_tail(Vec value, Vec other, Vec far_log) noexcept nogil:
    """The logarithm of one of mu and 1 - mu. Near 1 it puts back what rounding lost; near 0 it takes the link's."""
    return select(value < 1e-280, far_log, log(value) + select(other < 1e-3, (Vec(1.0) - value) - other, Vec(0.0)))


cdef inline void fill_tail(Tail* tail, Vec first, Vec second, bint with_log) noexcept nogil:
    """Complete a tail from its value and its two derivatives."""
    cdef Vec reciprocal = Vec(1.0) / tail.value
    tail.slope = first * reciprocal
    tail.bend = tail.slope * tail.slope - second * reciprocal
    tail.log = log(tail.value) if with_log or any_lane(tail.value < 1e-280) else tail.value


cdef inline void fill_tails(Mean* out, Detail detail) noexcept nogil:
    """For links whose mean is far enough from underflow to take its logarithm."""
    if detail >= SLOPES:
        fill_tail(&out.mu, out.dmu, out.d2mu, detail == LOG_MEAN)
    if detail == BOTH_TAILS:
        out.rest.value = Vec(1.0) - out.mu.value
        fill_tail(&out.rest, -out.dmu, -out.d2mu, False)


cdef inline Tail pick_tail(Mask keep, const Tail* kept, const Tail* reflected) noexcept nogil:
    cdef Tail out
    out.value = select(keep, kept.value, reflected.value)
    out.log = select(keep, kept.log, reflected.log)
    out.slope = select(keep, kept.slope, -reflected.slope)
    out.bend = select(keep, kept.bend, reflected.bend)
    return out


cdef inline void reflect(Mask keep, Mean* out) noexcept nogil:
    """Turn mu(eta) into 1 - mu(-eta), except in the lanes to keep."""
    cdef Tail mu = pick_tail(keep, &out.mu, &out.rest)
    out.rest = pick_tail(keep, &out.rest, &out.mu)
    out.mu = mu
    out.d2mu = select(keep, out.d2mu, -out.d2mu)


cdef inline void log_mean(Vec eta, Detail detail, Mean* out) noexcept nogil:
    out.mu.value = out.dmu = out.d2mu = exp(eta)
    out.mu.log = eta
    out.mu.slope = Vec(1.0)
    out.mu.bend = Vec(0.0)
    if detail == BOTH_TAILS:
        out.rest.value = -expm1(eta)
        fill_tail(&out.rest, -out.dmu, -out.d2mu, False)


cdef inline void logit_mean(Vec eta, Detail detail, Mean* out) noexcept nogil:
    cdef Vec odds = exp(-fabs(eta))
    cdef Vec large = Vec(1.0) / (odds + 1.0)
    cdef Vec log_large = -log1p(odds) if detail == LOG_MEAN else Vec(0.0)
    out.mu.value = select(eta < 0.0, odds * large, large)
    out.rest.value = select(eta < 0.0, large, odds * large)
    out.mu.log = log_large + lesser(eta, Vec(0.0))
    out.rest.log = log_large - greater(eta, Vec(0.0))
    out.mu.slope = out.rest.value
    out.rest.slope = -out.mu.value
    out.dmu = out.mu.bend = out.rest.bend = out.mu.value * out.rest.value
    out.d2mu = out.dmu * (out.rest.value - out.mu.value)


cdef inline void probit_mean(Vec eta, Detail detail, Mean* out) noexcept nogil:
    cdef Vec x = fabs(eta)
    cdef Vec ratio = mills_ratio(x)
    out.dmu = normal_density(x)
    out.d2mu = out.dmu * x
    out.mu.value = out.dmu * ratio
    out.rest.value = Vec(1.0) - out.mu.value
    out.mu.slope = Vec(1.0) / ratio
    out.mu.bend = select(x > 1e4, Vec(1.0), out.mu.slope * (out.mu.slope - x))  # 1 - 1/x^2, lost to cancellation
    fill_tail(&out.rest, -out.dmu, -out.d2mu, False)
    out.mu.log = normal_log_tail(x, ratio) if detail == LOG_MEAN or any_lane(x > 35.0) else x
    out.rest.log = log1p(-out.mu.value) if detail == LOG_MEAN else x
    reflect(eta < 0.0, out)


cdef inline void cloglog_mean(Vec eta, Detail detail, Mean* out) noexcept nogil:
    cdef Vec rate = exp(eta)
    cdef Mask rare = eta < -40.0  # mu = rate, to the last bit
    out.mu.value = -expm1(-rate)
    if detail == MEAN_ONLY:
        return
    out.rest.value = exp(-rate)
    out.rest.log = out.rest.slope = -rate
    out.rest.bend = rate
    out.dmu = times(out.rest.value, rate)
    out.d2mu = times(out.dmu, Vec(1.0) - rate)
    out.mu.slope = select(rare, Vec(1.0), out.dmu / out.mu.value)
    out.mu.bend = times(out.mu.slope, out.mu.slope - 1.0 + rate)
    out.mu.log = log_tail(out.mu.value, out.rest.value, eta) if detail == LOG_MEAN else eta


cdef inline void cauchit_mean(Vec eta, Detail detail, Mean* out) noexcept nogil:
    cdef Vec x = fabs(eta)
    cdef Vec spread = Vec(1.0) / fma(x, x, Vec(1.0))
    out.mu.value = atan(Vec(1.0) / x) * M_1_PI
    out.rest.value = Vec(1.0) - out.mu.value
    out.dmu = spread * M_1_PI
    out.d2mu = out.dmu * spread * x * 2.0
    fill_tail(&out.mu, out.dmu, out.d2mu, detail == LOG_MEAN)
    fill_tail(&out.rest, -out.dmu, -out.d2mu, detail == LOG_MEAN)
    reflect(eta < 0.0, out)


cdef inline void power_mean(Vec eta, Vec mu, double degree, Detail detail, Mean* out) noexcept nogil:
    """For mu = |eta|^degree."""
    out.mu.value = mu
    if detail == MEAN_ONLY:
        return
    cdef Vec reciprocal = Vec(1.0) / eta
    out.mu.slope = reciprocal * degree
    out.mu.bend = out.mu.slope * reciprocal
    out.dmu = mu * out.mu.slope
    out.d2mu = out.dmu * reciprocal * (degree - 1.0)
    out.mu.log = log(mu) if detail == LOG_MEAN or any_lane(mu < 1e-280) else mu
    if detail == BOTH_TAILS:
        out.rest.value = Vec(1.0) - mu
        fill_tail(&out.rest, -out.dmu, -out.d2mu, False)


cdef inline Vec root(Vec eta, double exponent) noexcept nogil:
    """eta^(1 / exponent), corrected for the rounding of that reciprocal."""
    cdef double degree = 1.0 / exponent
    cdef double lost = -scalar_fma(degree, exponent, -1.0) / exponent
    return power(eta, degree) * fma(log(eta), Vec(lost), Vec(1.0))


cdef inline void mean_of(Link link, Vec eta, Detail detail, Mean* out) noexcept nogil:
    """The inverse link and its derivatives, for eta inside the link's domain."""
    if link.kind == IDENTITY:
        out.mu.value = eta
        out.dmu = Vec(1.0)
        out.d2mu = Vec(0.0)
        fill_tails(out, detail)
    elif link.kind == LOG:
        log_mean(eta, detail, out)
    elif link.kind == LOGIT:
        logit_mean(eta, detail, out)
    elif link.kind == PROBIT:
        probit_mean(eta, detail, out)
    elif link.kind == CLOGLOG:
        cloglog_mean(eta, detail, out)
    elif link.kind == LOGLOG:
        cloglog_mean(-eta, max(detail, LEVEL), out)
        reflect(Vec(1.0) == 0.0, out)
    elif link.kind == CAUCHIT:
        cauchit_mean(eta, detail, out)
    elif link.kind == SQRT:
        power_mean(eta, eta * eta, 2.0, detail, out)
        out.dmu = eta * 2.0  # outlives the underflow of mu
    elif link.kind == INVERSE or link.kind == NEGATIVE_INVERSE:
        power_mean(eta, fabs(Vec(1.0) / eta), -1.0, detail, out)
    elif link.kind == INVERSE_SQUARED:
        power_mean(eta, Vec(1.0) / sqrt(eta), -0.5, detail, out)
    elif link.kind == POWER:
        power_mean(eta, root(eta, link.exponent), 1.0 / link.exponent, detail, out)
    else:  # a kind with no formulas, which links.py refuses
        power_mean(eta, Vec(NAN), NAN, detail, out)


cdef inline Vec predictor_of(Link link, Vec mu) noexcept nogil:
    """The link itself, for mu inside its domain."""
    cdef Vec rest = Vec(1.0) - mu, size
    cdef Vec tail = lesser(mu, rest)
    if link.kind == IDENTITY:
        return mu
    elif link.kind == LOG:
        return log(mu)
    elif link.kind == CLOGLOG:
        return log(-log1p(-mu))
    elif link.kind == LOGLOG:
        return -log(-log(mu))
    elif link.kind == SQRT:
        return sqrt(mu)
    elif link.kind == INVERSE:
        return Vec(1.0) / mu
    elif link.kind == NEGATIVE_INVERSE:
        return Vec(-1.0) / mu
    elif link.kind == INVERSE_SQUARED:
        return Vec(1.0) / mu / mu
    elif link.kind == POWER:
        return power(mu, link.exponent)
    # The symmetric links work from the nearer tail, and near 1/2 from the exact difference.
    elif link.kind == LOGIT:
        size = log1p((Vec(1.0) - tail * 2.0) / tail)
        if any_lane(tail < 1e-300):  # the quotient may overflow
            size = select(tail < 1e-300, -log(tail), size)
    elif link.kind == PROBIT:
        size = normal_tail_quantile(tail)
    elif link.kind == CAUCHIT:
        size = tan(select(tail > 0.25, Vec(0.5) - tail, tail) * M_PI)
        size = select(tail > 0.25, size, Vec(1.0) / size)
    else:
        return Vec(NAN)
    return select(mu < 0.5, -size, size)


cdef inline Vec derivative_of(Link link, Vec mu) noexcept nogil:
    """d eta / d mu. Going through the log slope of the nearer tail keeps the rounding of eta out of it."""
    cdef Mean mean
    if link.kind == IDENTITY:
        return Vec(1.0)
    if link.kind == LOG:
        return Vec(1.0) / mu
    cdef Vec eta = predictor_of(link, mu)
    if link.kind == CAUCHIT:
        return fma(eta, eta, Vec(1.0)) * M_PI
    mean_of(link, eta, SLOPES, &mean)
    if LOGIT <= link.kind <= LOGLOG:
        return Vec(1.0) / select(mu < 0.5, mu * mean.mu.slope, (mu - 1.0) * mean.rest.slope)
    return Vec(1.0) / (mu * mean.mu.slope)
