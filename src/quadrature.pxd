# Adaptive quadrature over one level's scalar effect. The lanes of a vector are nodes, and the rows are taken in turn.

from libc.math cimport INFINITY, log as scalar_log
from libc.string cimport memset

from block cimport BLOCK
from elementary cimport exp
from families cimport Terms, detail_needed, terms_of
from lines cimport Lines, add_line, add_lines, add_outer, line_of
from links cimport Detail, Mean, mean_of
from observations cimport Model
from simd cimport LANES, Mask, Vec, fma, greater, load, reduce_add, reduce_max, select, store
from vectors cimport dot, multiply

cdef extern from *:
    const double MOST_DEVIANCE "1e140"  # a node with more has no weight, and the squares of its scores would overflow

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
    double deviance

cdef struct Work:  # a value at each node
    double* shares  # of the integral
    double* slopes  # f'
    double* totals  # Z' score
    double* deviances
    double* scores  # these two for each of the level's rows
    double* observed  # NULL unless it is wanted

cdef struct Curvature:  # what the levels add up to, in lines that have the coefficients and then the root
    Lines lines
    double* weights  # each row's mean observed information, for X'WX
    double* information  # the rest of minus the Hessian; only its lower triangle counts
    double* with_root  # more for its last line
    double* spare  # a line for each node and one more, and then a value for each node


cdef inline void add_rows(
    const Model* model, const SortedRows* rows, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t n_nodes, Py_ssize_t at,
    Vec effect, const Work* work, Vec* sums
) noexcept nogil:
    """The deviance and Z' score at one vector of nodes. A row has no likelihood at a node that makes it invalid."""
    cdef Mean means[8]  # taking the link for several rows first lets their long chains overlap
    cdef Mask valid[8]
    cdef Terms terms
    cdef Vec eta, score, zero = Vec(0.0), deviance = zero, total = zero
    cdef Detail detail = detail_needed(model.family)
    cdef Py_ssize_t start = first, count, k, i
    cdef double weight
    while start < stop:
        count = min(stop - start, 8)
        for k in range(0 if rows.terms else count):
            eta = fma(effect, Vec(rows.z[start + k] if rows.z else 1.0), Vec(rows.fixed[start + k]))
            valid[k] = (eta > model.eta_lower) & (eta < model.eta_upper)
            mean_of(model.link, select(valid[k], eta, Vec(model.eta_inside)), detail, &means[k])
        for k in range(count):
            i = start + k
            if rows.terms:
                terms.deviance, terms.observed = load(rows.terms + i * n_nodes + at), zero
                terms.score = load(rows.terms + (rows.n_rows + i) * n_nodes + at)
            else:
                terms_of(model.family, Vec(rows.y[i]), Vec(rows.prior[i] if rows.prior else 1.0), &means[k], &terms)
                terms.deviance = select(valid[k], terms.deviance, Vec(INFINITY))
            weight = rows.weights[i] if rows.weights else 1.0
            score = select(terms.deviance < MOST_DEVIANCE, terms.score * weight, zero)
            store(work.scores + (i - first) * n_nodes + at, score)
            if work.observed:
                store(work.observed + (i - first) * n_nodes + at,
                      select(terms.deviance < MOST_DEVIANCE, terms.observed * weight, zero))
            deviance = fma(terms.deviance, Vec(weight), deviance)
            total = total + (score * rows.z[i] if rows.z else score)
        start += 8
    sums[0], sums[1] = deviance, total


cdef inline Moments integrate_level(
    const Model* model, const SortedRows* rows, Py_ssize_t first, Py_ssize_t stop, const Rule* rule, const Work* work,
    double* mean_scores
) noexcept nogil:
    """Also give each row's mean score."""
    cdef Py_ssize_t n_nodes = rule.n_nodes, i, k, at
    cdef Vec zero = Vec(0.0), highest = Vec(-INFINITY), u, height, share, weighted
    cdef Vec mass = zero, slope = zero, stretch = zero, square = zero
    cdef Vec sums[2]
    cdef Mask possible
    for k in range(n_nodes // LANES):
        at = k * LANES
        u = load(rule.nodes + at) * rule.scale + rule.centre
        add_rows(model, rows, first, stop, n_nodes, at, u * rule.root, work, sums)
        possible = sums[0] < MOST_DEVIANCE  # which NaN, from an overflow, is not
        height = load(rule.log_weights + at) - (sums[0] * rule.precision + u * u) * 0.5
        height = select(possible, height, Vec(-INFINITY))
        store(work.shares + at, height)
        store(work.deviances + at, select(possible, sums[0], zero))
        store(work.totals + at, select(possible, sums[1], zero))
        store(work.slopes + at, select(possible, sums[1] * (rule.root * rule.precision) - u, zero))
        highest = greater(highest, height)
    cdef double top = reduce_max(highest)
    for k in range(n_nodes // LANES):
        height = load(work.shares + k * LANES) - top
        share = select(height > -600.0, exp(greater(height, Vec(-600.0))), zero)
        store(work.shares + k * LANES, share)
        mass = mass + share
    cdef double whole = reduce_add(mass)
    for k in range(n_nodes // LANES):
        at = k * LANES
        share, u = load(work.shares + at) * (1 / whole), load(rule.nodes + at) * rule.scale
        store(work.shares + at, share)
        weighted = share * load(work.slopes + at)
        slope, stretch = slope + weighted, fma(weighted, u, stretch)
        square = fma(share, (u + rule.centre) * (u + rule.centre), square)
    for i in range(first, stop):
        mean_scores[i] = dot(work.scores + (i - first) * n_nodes, work.shares, n_nodes)
    return Moments(top + scalar_log(whole), reduce_add(slope), reduce_add(stretch), reduce_add(square),
                   dot(work.deviances, work.shares, n_nodes))


cdef inline void add_curvature(
    const SortedRows* rows, Py_ssize_t first, Py_ssize_t stop, const Rule* rule, const Work* work, Curvature* out,
    double* drift, Py_ssize_t n_levels
) noexcept nogil:
    """Louis's (1982) formula, once the level is integrated: the mean of minus the Hessian, less the score's variance.

    Where the rows fix an effect closely, those two all but cancel. So the effect is counted from a centre that follows
    the parameters, at the rate that goes to `drift`, which leaves little of either.
    """
    cdef Py_ssize_t n_nodes = rule.n_nodes, p = out.lines.p, n = out.lines.length, start = first, count, i, j, k, at
    cdef double* scores = out.spare  # column by column, at each node
    cdef double* pull = out.spare + n * n_nodes  # minus the mean derivative of f' in each parameter
    cdef double* weighted_scores = pull + n
    cdef const double* x
    cdef double pulls[BLOCK]
    cdef double moments[BLOCK]
    cdef double z, firmness = 0, first_moment = 0, precision = rule.precision, mean
    cdef Vec u, weighted, weight, moment, second_moment = Vec(0.0)
    memset(out.spare, 0, n * (n_nodes + 1) * sizeof(double))
    while start < stop:
        x = line_of(&out.lines, start)
        count = min(stop, out.lines.start + out.lines.n) - start
        for i in range(count):
            z, weight, moment = rows.z[start + i] if rows.z else 1.0, Vec(0.0), Vec(0.0)
            for k in range(n_nodes // LANES):
                at = k * LANES
                u = load(rule.nodes + at) * rule.scale + rule.centre
                weighted = load(work.observed + (start - first + i) * n_nodes + at) * load(work.shares + at)
                weight, moment = weight + weighted, fma(weighted, u, moment)
                second_moment = fma(weighted * u, u * (z * z), second_moment)
            mean, moments[i] = reduce_add(weight) * precision, reduce_add(moment) * (precision * z)
            out.weights[start + i], pulls[i] = mean, mean * z * rule.root
            firmness, first_moment = firmness + mean * z * z, first_moment + moments[i] * z
        add_lines(pull, n, x, count, pulls, 1)
        add_lines(out.with_root, n, x, count, moments, 1)
        for j in range(p):
            add_lines(scores + j * n_nodes, n_nodes, work.scores + (start - first) * n_nodes, count, x + j, n)
        start += count
    out.with_root[p] += reduce_add(second_moment) * precision
    pull[p] = rule.root * first_moment - precision * dot(work.totals, work.shares, n_nodes)
    firmness = 1 + rule.root * rule.root * firmness
    add_outer(out.information, p + 1, -1 / firmness, pull, pull, n)
    for k in range(n_nodes):
        scores[p * n_nodes + k] = (rule.nodes[k] * rule.scale + rule.centre) * work.totals[k]
    for j in range(p + 1):
        drift[j * n_levels] = -pull[j] / firmness
        add_line(scores + j * n_nodes, drift[j * n_levels] / precision, work.slopes, n_nodes)
        mean = dot(scores + j * n_nodes, work.shares, n_nodes)
        for k in range(n_nodes // LANES):
            at = j * n_nodes + k * LANES
            store(scores + at, (load(scores + at) - mean) * precision)
    for j in range(p + 1):
        multiply(weighted_scores, scores + j * n_nodes, work.shares, n_nodes)
        for k in range(j + 1):
            mean = dot(weighted_scores, scores + k * n_nodes, n_nodes)
            out.information[j * n + k] -= mean
