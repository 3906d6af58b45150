# The middle stage of a sweep with several predictors: from a block's predictors to each row's log-likelihood, its
# score in each predictor and its observed information in each pair of them.

from block cimport BLOCK
from codes cimport HURDLE, MULTINOMIAL, NEGATIVE_BINOMIAL, ORDINAL, POISSON, UNMIXED, Structure
from densities cimport Density, beta_density, count_density, scaled_density, truncate
from elementary cimport exp, expm1, log, times
from families cimport detail_needed
from links cimport BOTH_TAILS, LOG_MEAN, Mean, Tail, logit_mean, mean_of, pick_tail
from observations cimport Model, RowValues
from simd cimport LANES, Mask, Vec, greater, lesser, load, select, store

cdef struct Likelihood:  # several.families.KernelLikelihood
    Structure structure
    Model model  # of the first predictor
    bint beta  # in place of the model's family
    Py_ssize_t n_predictors, n_categories
    double precision  # where it has no predictor

cdef struct Derivatives:  # of one block, as rows of BLOCK values; all but eta have the rows' weights in them
    double* eta
    double* loglike
    double* score
    double* observed  # by pair_index


cdef inline Py_ssize_t pair_index(Py_ssize_t later, Py_ssize_t earlier) noexcept nogil:
    return later * (later + 1) // 2 + earlier


cdef inline Vec get(const double* values, Py_ssize_t which, Py_ssize_t at) noexcept nogil:
    return load(values + which * BLOCK + at)


cdef inline void put(double* values, Py_ssize_t which, Py_ssize_t at, Vec weights, Vec value) noexcept nogil:
    store(values + which * BLOCK + at, times(weights, value))


cdef inline bint is_counted(const Likelihood* likelihood) noexcept nogil:
    return likelihood.model.family.kind == POISSON or likelihood.model.family.kind == NEGATIVE_BINOMIAL


cdef inline void multinomial_rows(
    const Likelihood* likelihood, const RowValues* rows, Py_ssize_t at, bint with_information, Derivatives* out
) noexcept nogil:
    """Each 1 - p is the sum of the other probabilities, so that it keeps its digits as p nears 1."""
    cdef Py_ssize_t a, b, count = likelihood.n_predictors, first = likelihood.n_categories - count
    cdef Vec zero = Vec(0.0), y = load(rows.y + at), weights = load(rows.weights + at)
    cdef Vec top = zero if first else get(out.eta, 0, at), chosen = zero, after = zero, p, rest
    for a in range(count):
        top = greater(top, get(out.eta, a, at))
        chosen = select(y == <double>(a + first), get(out.eta, a, at), chosen)
    cdef Vec total = exp(-top) if first else zero
    for a in range(count):  # the scores hold the odds for now, and the diagonal the sums of the earlier ones
        p = exp(get(out.eta, a, at) - top)
        store(out.score + a * BLOCK + at, p)
        store(out.observed + pair_index(a, a) * BLOCK + at, total)
        total = total + p
    put(out.loglike, 0, at, weights, chosen - top - log(total))
    total = Vec(1.0) / total
    for a in range(count - 1, -1, -1):
        p, rest = get(out.score, a, at) * total, (get(out.observed, pair_index(a, a), at) + after) * total
        after = after + get(out.score, a, at)
        put(out.score, a, at, weights, select(y == <double>(a + first), rest, -p))
        put(out.observed, pair_index(a, a), at, weights, p * rest)
        for b in range(a if with_information else 0):
            put(out.observed, pair_index(a, b), at, weights, -p * total * get(out.score, b, at))


cdef inline void ordinal_rows(
    const Likelihood* likelihood, const RowValues* rows, Py_ssize_t at, Derivatives* out
) noexcept nogil:
    """The probability is a near tail less a far one, on whichever side of the distribution both are small."""
    cdef Vec zero = Vec(0.0), y = load(rows.y + at), weights = load(rows.weights + at), eta = get(out.eta, 0, at)
    cdef Vec lower = get(out.eta, 1, at) - eta, upper = get(out.eta, 2, at) - eta
    cdef Mask first = y == 0.0, last = y == <double>(likelihood.n_categories - 1)
    cdef Mask left = first | (~last & (lower + upper < 0.0))
    cdef Mean below, above
    mean_of(likelihood.model.link, lower, LOG_MEAN, &below)
    mean_of(likelihood.model.link, upper, LOG_MEAN, &above)
    cdef Tail near = pick_tail(left, &above.mu, &below.rest), far = pick_tail(left, &below.mu, &above.rest)
    cdef Vec gap = select(first | last, Vec(-1e300), far.log - near.log)
    cdef Vec kept = -expm1(gap)
    cdef Vec scale = Vec(1.0) / kept
    cdef Vec odds = exp(gap) * scale
    cdef Vec near_score = scale * near.slope, far_score = times(odds, -far.slope)
    cdef Vec near_near = scale * near.bend + times(odds, near_score * near.slope)
    cdef Vec far_far = times(odds, scale * far.slope * far.slope - far.bend), both = near_score * far_score
    cdef Vec lower_lower = select(left, far_far, near_near), upper_upper = select(left, near_near, far_far)
    cdef Vec lower_score = select(left, far_score, -near_score), upper_score = select(left, near_score, -far_score)
    put(out.loglike, 0, at, weights, near.log + log(greater(kept, zero)))
    put(out.score, 0, at, weights, -lower_score - upper_score)
    put(out.score, 1, at, weights, lower_score)
    put(out.score, 2, at, weights, upper_score)
    put(out.observed, pair_index(0, 0), at, weights, lower_lower + upper_upper + both * 2.0)
    put(out.observed, pair_index(1, 0), at, weights, -lower_lower - both)
    put(out.observed, pair_index(1, 1), at, weights, lower_lower)
    put(out.observed, pair_index(2, 0), at, weights, -upper_upper - both)
    put(out.observed, pair_index(2, 1), at, weights, both)
    put(out.observed, pair_index(2, 2), at, weights, upper_upper)


cdef inline void density_of(
    const Likelihood* likelihood, Vec y, const Mean* mean, Vec precision, Density* out
) noexcept nogil:
    if likelihood.beta:
        beta_density(y, mean, precision, out)
    elif is_counted(likelihood):
        count_density(likelihood.model.family.kind, y, mean, precision, out)
    else:
        scaled_density(likelihood.model.family.kind, y, mean, precision, out)


cdef struct Zeros:  # how the chance of a zero mixes with the density
    Vec loglike, score, observed  # of the whole, in the zero part's predictor
    Vec kept  # the chance, given y, that the row came from the density
    Vec lost  # 1 - kept, where y leaves that in doubt


cdef inline void mix_zeros(Structure structure, Mask is_zero, Vec eta, Vec loglike, Zeros* out) noexcept nogil:
    cdef Mean prior, posterior
    cdef Vec zero = Vec(0.0)
    logit_mean(eta, LOG_MEAN, &prior)
    if structure == HURDLE:
        out.loglike, out.score, out.kept, out.lost = prior.mu.log, prior.rest.value, zero, zero
    else:
        logit_mean(eta - loglike, LOG_MEAN, &posterior)
        out.loglike = select(eta > loglike, prior.mu.log - posterior.mu.log,
                             prior.rest.log + loglike - posterior.rest.log)
        out.score = posterior.mu.value * prior.rest.value * -expm1(loglike)
        out.kept, out.lost = posterior.rest.value, select(is_zero, posterior.mu.value, zero)
    out.loglike = select(is_zero, out.loglike, prior.rest.log + loglike)
    out.score, out.observed = select(is_zero, out.score, -prior.mu.value), prior.dmu - out.kept * out.lost
    out.kept = select(is_zero, out.kept, Vec(1.0))


cdef inline Vec precision_at(const Likelihood* likelihood, Vec log_dispersion) noexcept nogil:
    """Rows can run off to either limit of theta, and have reached it to the last bit long before it overflows."""
    if is_counted(likelihood):
        log_dispersion = lesser(greater(log_dispersion, Vec(-300.0)), Vec(600.0))
    return exp(-log_dispersion)


cdef inline void density_rows(
    const Likelihood* likelihood, const RowValues* rows, Py_ssize_t at, Derivatives* out
) noexcept nogil:
    """A prior weight multiplies the log-likelihood of a count, and the precision of anything else."""
    cdef bint mixed = likelihood.structure != UNMIXED
    cdef Py_ssize_t last = likelihood.n_predictors - 1
    cdef bint dispersed = last > mixed
    cdef Vec y = load(rows.y + at), weights = load(rows.weights + at), prior = load(rows.prior + at)
    cdef Vec precision = precision_at(likelihood, get(out.eta, last, at)) if dispersed else Vec(likelihood.precision)
    cdef Mask is_zero = y == 0.0
    cdef Mean mean
    cdef Density own, of_zero
    cdef Zeros zeros
    if not is_counted(likelihood):
        precision, weights = precision * prior, times(weights, Vec(1.0) / prior)
    mean_of(likelihood.model.link, get(out.eta, 0, at),
            BOTH_TAILS if likelihood.beta else detail_needed(likelihood.model.family), &mean)
    density_of(likelihood, select(is_zero, Vec(0.5), y) if likelihood.structure == HURDLE else y, &mean, precision,
               &own)
    if likelihood.structure == HURDLE and is_counted(likelihood):
        density_of(likelihood, Vec(0.0), &mean, precision, &of_zero)
        truncate(&of_zero, &own)
    zeros.loglike, zeros.kept, zeros.lost = own.loglike, Vec(1.0), Vec(0.0)
    if mixed:
        mix_zeros(likelihood.structure, is_zero, get(out.eta, 1, at), own.loglike, &zeros)
    cdef Vec kept = times(weights, zeros.kept)
    cdef Vec doubt = times(kept, zeros.lost)
    put(out.loglike, 0, at, weights, zeros.loglike)
    put(out.score, 0, at, kept, own.score)
    put(out.observed, 0, at, kept, own.observed - times(zeros.lost, own.score * own.score))
    if mixed:
        put(out.score, 1, at, weights, zeros.score)
        put(out.observed, pair_index(1, 0), at, doubt, own.score)
        put(out.observed, pair_index(1, 1), at, weights, zeros.observed)
    if dispersed:  # whose logarithm is minus that of the precision
        put(out.score, last, at, kept, -own.precision_score)
        put(out.observed, pair_index(last, 0), at, kept,
            times(zeros.lost, own.score * own.precision_score) - own.mixed)
        put(out.observed, pair_index(last, last), at, kept,
            own.precision_observed - times(zeros.lost, own.precision_score * own.precision_score))
    if dispersed and mixed:
        put(out.observed, pair_index(last, 1), at, doubt, -own.precision_score)


cdef inline void differentiate(
    const Likelihood* likelihood, const RowValues* rows, Py_ssize_t padded, bint with_information, Derivatives* out
) noexcept nogil:
    """Fill all but eta, which must be valid. The information's diagonal is filled in any case."""
    cdef Py_ssize_t k
    for k in range(padded // LANES):
        if likelihood.structure == MULTINOMIAL:
            multinomial_rows(likelihood, rows, k * LANES, with_information, out)
        elif likelihood.structure == ORDINAL:
            ordinal_rows(likelihood, rows, k * LANES, out)
        else:
            density_rows(likelihood, rows, k * LANES, out)
