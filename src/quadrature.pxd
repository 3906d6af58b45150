# Adaptive quadrature over one level's scalar effect. The lanes of a vector are nodes, and the rows are taken in turn.

from libc.math cimport INFINITY, log as scalar_log

from elementary cimport exp
from families cimport Terms, detail_needed, terms_of
from links cimport Mean, mean_of
from observations cimport Model
from simd cimport LANES, Mask, Vec, fma, greater, load, reduce_add, reduce_max, select, store
from vectors cimport dot

cdef struct SortedRows:  # the present rows, level by level
    const double* y
    const double* prior  # this and the next two may be NULL, for ones
    const double* weights
    const double* z
    const double* fixed  # eta without the effect
    const double* terms  # for formulas in Python: by row and node, the deviances and then the scores
    Py_ssize_t n_rows

cdef struct Rule:  # one level's. Its standardised effect u has the nodes centre + scale * nodes
    Py_ssize_t n_nodes  # a multiple of LANES
    const double* nodes
    const double* log_weights
    double centre, scale
    double root  # the effect is root * u
    double precision  # 1 / dispersion

cdef struct Moments:  # f is the log of the integrand, and the means are over the effect given the rows
    double log_sum  # of the weighted integrand at the nodes
    double slope  # the mean of f'
    double stretch  # of f' (u - centre)
    double square  # of u^2


cdef inline void terms_at(
    const Model* model, const SortedRows* rows, Py_ssize_t i, Vec effect, Terms* out
) noexcept nogil:
    """A row has no likelihood at a node that makes it invalid."""
    cdef Mean mean
    cdef Vec eta = fma(effect, Vec(rows.z[i] if rows.z else 1.0), Vec(rows.fixed[i]))
    cdef Mask valid = (eta > model.eta_lower) & (eta < model.eta_upper)
    mean_of(model.link, select(valid, eta, Vec(model.eta_inside)), detail_needed(model.family), &mean)
    terms_of(model.family, Vec(rows.y[i]), Vec(rows.prior[i] if rows.prior else 1.0), &mean, out)
    out.deviance = select(valid, out.deviance, Vec(INFINITY))


cdef inline Moments integrate_level(
    const Model* model, const SortedRows* rows, Py_ssize_t first, Py_ssize_t stop, const Rule* rule, double* work,
    double* mean_scores
) noexcept nogil:
    """Also give each row's mean score. `work` has room for a value at each node, for each row and two more."""
    cdef Py_ssize_t n_nodes = rule.n_nodes, i, k, at
    cdef double* heights = work
    cdef double* slopes = work + n_nodes
    cdef double* scores = work + 2 * n_nodes
    cdef Vec zero = Vec(0.0), highest = Vec(-INFINITY), u, deviance, score, total, height, share, weighted
    cdef Vec mass = zero, slope = zero, stretch = zero, square = zero
    cdef Mask possible
    cdef Terms terms
    cdef double weight
    for k in range(n_nodes // LANES):
        at = k * LANES
        u, deviance, total = load(rule.nodes + at) * rule.scale + rule.centre, zero, zero
        for i in range(first, stop):
            if rows.terms:
                terms.deviance = load(rows.terms + i * n_nodes + at)
                terms.score = load(rows.terms + (rows.n_rows + i) * n_nodes + at)
            else:
                terms_at(model, rows, i, u * rule.root, &terms)
            weight = rows.weights[i] if rows.weights else 1.0
            score = select(terms.deviance < INFINITY, terms.score * weight, zero)
            store(scores + (i - first) * n_nodes + at, score)
            deviance = fma(terms.deviance, Vec(weight), deviance)
            total = total + (score * rows.z[i] if rows.z else score)
        possible = deviance < INFINITY  # which NaN, from an overflow, is not
        height = load(rule.log_weights + at) - (deviance * rule.precision + u * u) * 0.5
        height = select(possible, height, Vec(-INFINITY))
        store(heights + at, height)
        store(slopes + at, select(possible, total * (rule.root * rule.precision) - u, zero))
        highest = greater(highest, height)
    cdef double top = reduce_max(highest)
    for k in range(n_nodes // LANES):
        at = k * LANES
        height, u = load(heights + at) - top, load(rule.nodes + at) * rule.scale
        share = select(height > -600.0, exp(greater(height, Vec(-600.0))), zero)
        store(heights + at, share)
        weighted = share * load(slopes + at)
        mass, slope, stretch = mass + share, slope + weighted, fma(weighted, u, stretch)
        square = fma(share, (u + rule.centre) * (u + rule.centre), square)
    cdef double whole = reduce_add(mass)
    for i in range(first, stop):
        mean_scores[i] = dot(scores + (i - first) * n_nodes, heights, n_nodes) / whole
    return Moments(top + scalar_log(whole), reduce_add(slope) / whole, reduce_add(stretch) / whole,
                   reduce_add(square) / whole)
