"""The passes over the rows of a model with random effects. None holds the GIL while it works."""

cimport numpy as cnp
from libc.string cimport memset

from arrays cimport data, doubles, integers, new_matrix, new_vector, scratch
from block cimport BLOCK, convert
from codes cimport N_TOTALS, Want
from families cimport Terms, detail_needed, terms_of
from incidence cimport Entries, Entry, are_within, checked_starts, find_runs, gather, scatter, times_entry
from lines cimport Lines, add_lines, load_lines, new_lines, open_lines
from links cimport Mean, mean_of
from observations cimport (
    Model, Observations, RowValues, Running, add_given_terms, check_domain, finish_running, measure_movement,
    parse_model, parse_observations, read_observations, start_running, start_totals, weigh_terms,
)
from quadrature cimport Curvature, Moments, Rule, SortedRows, Work, add_curvature, add_rows, integrate_level
from simd cimport LANES, Vec, fabs, lesser, load, select, store
from sums cimport Request
from third cimport observed_slope
from vectors cimport dot, round_up

cnp.import_array()

cdef double DIFFERENCE = 1e-6  # of a row's scale, for the fourth derivative, which is only a part of a correction


cdef inline void copy(double* out, const double* values, Py_ssize_t n) noexcept nogil:
    convert(values, sizeof(double), n, 0.0, out)


cdef class Incidence:
    """A matrix as incidence.pxd describes it, from (codes, offset, first, second) for each entry."""

    cdef Entries entries
    cdef readonly Py_ssize_t n_rows, n_columns
    cdef list owners

    def __cinit__(self, list entries not None, Py_ssize_t n_columns):
        cdef Entry* entry
        self.owners, self.n_rows, self.n_columns = entries[:], len(entries[0][0]), n_columns
        self.entries = Entries(<Entry*>scratch(self.owners, len(entries) * sizeof(Entry)), len(entries))
        for k, (codes, offset, first, second) in enumerate(entries):
            entry = self.entries.each + <Py_ssize_t>k
            entry[0] = Entry(integers(<cnp.ndarray?>codes, self.n_rows), offset, doubles(first, self.n_rows),
                             doubles(second, self.n_rows))
            if entry.offset < 0 or not are_within(entry.codes, self.n_rows, n_columns - entry.offset):
                raise ValueError(f"The kernel needs entries within {n_columns} columns.")

    def times(self, cnp.ndarray vector not None):
        """The product with a vector."""
        cdef const double* given = doubles(vector, self.n_columns)
        cdef cnp.ndarray result = new_matrix(1, self.n_rows)
        cdef double* out = data(result)
        with nogil:
            gather(self.entries, 0, self.n_rows, given, out)
        return result[0]

    def sums(self, cnp.ndarray values not None):
        """The product of the transpose with a value for each row."""
        cdef const double* given = doubles(values, self.n_rows)
        cdef cnp.ndarray result = new_matrix(1, self.n_columns)
        cdef double* out = data(result)
        cdef Py_ssize_t b
        with nogil:
            for b in range((self.n_rows + BLOCK - 1) // BLOCK):
                scatter(self.entries, b * BLOCK, min(<Py_ssize_t>BLOCK, self.n_rows - b * BLOCK), given + b * BLOCK,
                        out)
        return result[0]


cdef inline void add_derivatives(
    const Model* model, RowValues* rows, Py_ssize_t padded, Want want, double* totals, double* slopes
) noexcept nogil:
    """As observations.add_row_terms, with the slope of each row's observed information."""
    cdef Mean means[8]
    cdef Terms terms
    cdef Vec y, prior, weights, slope
    cdef Running running
    cdef Py_ssize_t first = 0, k, at, count
    start_running(&running)
    while first < padded:
        count = min((padded - first) // LANES, 8)
        for k in range(count):
            mean_of(model.link, load(rows.eta + first + k * LANES), detail_needed(model.family), &means[k])
        for k in range(count):
            at = first + k * LANES
            y, prior, weights = load(rows.y + at), load(rows.prior + at), load(rows.weights + at)
            terms_of(model.family, y, prior, &means[k], &terms)
            weigh_terms(model, &terms, want, rows, at, &running)
            slope = observed_slope(model.link, model.family, y, prior, load(rows.eta + at), &means[k])
            store(slopes + at, select(weights > 0.0, weights * slope, Vec(0.0)))
        first += 8 * LANES
    finish_running(&running, totals)


def sweep(
    chunk, kernel_model, given, Incidence design not None, Incidence pairs not None, cnp.ndarray fixed not None,
    cnp.ndarray derivatives not None, terms=None
):
    """The totals, Z' score and the entries of Z'WZ, where eta is `fixed` plus Z times the request's coefficients.

    The three rows of `derivatives` get each row's score, working weight and, unless `terms` are given, its slope.
    """
    cdef Py_ssize_t n_rows = design.n_rows, start = 0, n, padded
    cdef Model model = parse_model(kernel_model)
    cdef Observations observations = parse_observations(chunk, n_rows)
    cdef Request request = Request(doubles(given.coef, design.n_columns), <Want><int>given.want,
                                   doubles(given.move, design.n_columns), given.scale_share, given.scale_floor,
                                   0, False)
    if request.coef == NULL or chunk.response is None or pairs.n_rows != n_rows:
        raise ValueError("A sweep needs effects, and a response and pairs for each row.")
    cdef const double* base = doubles(fixed, n_rows)
    cdef const double* written = doubles(terms, 5 * n_rows)
    cdef double* kept = doubles(derivatives, 3 * n_rows)
    cdef cnp.ndarray totals = new_vector(<int>N_TOTALS)
    cdef cnp.ndarray score = new_matrix(1, design.n_columns), gram = new_matrix(1, pairs.n_columns)
    cdef double* out[3]
    cdef double spare[BLOCK]
    cdef RowValues rows
    out[:] = [data(totals), data(score), data(gram)]
    with nogil:
        start_totals(out[0])
        while start < n_rows:
            n = min(<Py_ssize_t>BLOCK, n_rows - start)
            padded = round_up(n, LANES)
            read_observations(&observations, start, n, &rows)
            copy(rows.eta, base + start, n)
            gather(design.entries, start, n, request.coef, rows.eta)
            if not check_domain(&model, &rows, padded, out[0]):
                break
            if written:
                add_given_terms(&model, &rows, written + start, n_rows, n, request.want, out[0])
            else:
                add_derivatives(&model, &rows, padded, request.want, out[0], spare)
                copy(kept + 2 * n_rows + start, spare, n)
            copy(kept + start, rows.score, n)
            copy(kept + n_rows + start, rows.working, n)
            scatter(design.entries, start, n, rows.score, out[1])
            scatter(pairs.entries, start, n, rows.working, out[2])
            if request.move:
                memset(spare, 0, padded * sizeof(double))
                gather(design.entries, start, n, request.move, spare)
                measure_movement(&model, &rows, spare, &request, padded, out[0])
            start += BLOCK
    return totals, score[0], gram[0]


cdef inline void curve_weights(
    const Model* model, RowValues* rows, Py_ssize_t padded, const double* slopes, const double* forms
) noexcept nogil:
    """Take from each working weight its second derivative times its form."""
    cdef Mean mean
    cdef Vec eta, scale, moved, weights, slope
    cdef Py_ssize_t k, at
    for k in range(padded // LANES):
        at = k * LANES
        weights = load(rows.weights + at)
        eta = select(weights > 0.0, load(rows.eta + at), Vec(model.eta_inside))
        scale = lesser(lesser(eta - model.eta_lower, Vec(model.eta_upper) - eta), fabs(eta) + model.unit)
        moved = eta + scale * DIFFERENCE
        mean_of(model.link, moved, detail_needed(model.family), &mean)
        slope = observed_slope(model.link, model.family, load(rows.y + at), load(rows.prior + at), moved, &mean)
        slope = select((weights > 0.0) & (moved > eta), (weights * slope - load(slopes + at)) / (moved - eta), Vec(0.0))
        store(rows.working + at, load(rows.working + at) - slope * load(forms + at))


def curvature_sums(
    capsule, Incidence design not None, Incidence pairs not None, cnp.ndarray fixed not None,
    cnp.ndarray derivatives not None, cnp.ndarray effects not None, cnp.ndarray covariance not None,
    cnp.ndarray shift not None, double precision, Py_ssize_t n_free
):
    """For one factor, each level's sums of hessian.pxd, and each row's c.

    `capsule` is the sweeper of the fixed columns, and `derivatives` are from a sweep at these `effects`. The pairs'
    product with `covariance` is -h / 2, and `shift` is L v.
    """
    cdef Py_ssize_t n_rows = design.n_rows, q = design.entries.count, n_sums = 2 * q + pairs.entries.count
    cdef list owners = []
    cdef Lines lines = open_lines(capsule, n_rows, max(n_free, q), owners)
    cdef Py_ssize_t n_levels = design.n_columns // q, length = lines.length, start = 0, n, r, k, n_runs
    cdef const int* codes = design.entries.each[0].codes
    if pairs.n_rows != n_rows or not are_within(codes, n_rows, n_levels):
        raise ValueError("The kernel needs the effects and the pairs of one factor.")
    cdef const double* base = doubles(fixed, n_rows)
    cdef const double* kept = doubles(derivatives, 3 * n_rows)
    cdef const double* given[3]
    given[:] = [doubles(effects, design.n_columns), doubles(covariance, pairs.n_columns),
                doubles(shift, design.n_columns)]
    cdef cnp.ndarray sums = new_lines(n_levels, n_sums * length), weights = new_vector(n_rows)
    cdef double* by_level = data(sums)
    cdef double* by_row = data(weights)
    cdef const Entry* entry
    cdef const double* values
    cdef int starts[BLOCK + 1]
    cdef double slopes[BLOCK]
    cdef double spare[BLOCK]
    cdef RowValues rows
    with nogil:
        memset(&rows, 0, sizeof(rows))
        memset(slopes, 0, sizeof(slopes))
        while start < n_rows:
            load_lines(&lines, start)
            n = lines.n
            read_observations(&lines.sweep.observations, start, n, &rows)
            copy(rows.eta, base + start, n)
            copy(rows.working, kept + n_rows + start, n)
            copy(slopes, kept + 2 * n_rows + start, n)
            gather(design.entries, start, n, given[0], rows.eta)
            memset(spare, 0, sizeof(spare))
            gather(pairs.entries, start, n, given[1], spare)
            curve_weights(&lines.sweep.model, &rows, round_up(n, LANES), slopes, spare)
            memset(spare, 0, sizeof(spare))
            gather(design.entries, start, n, given[2], spare)
            for r in range(n):
                by_row[start + r] = (rows.working[r] + slopes[r] * spare[r]) * precision
            for k in range(q):
                for r in range(n):
                    lines.values[r * length + lines.p + k] = times_entry(design.entries.each + k, start + r, 1)
            for r in range(n):
                if rows.weights[r] == 0:  # an absent row may hold anything
                    by_row[start + r] = 0
                    memset(lines.values + r * length, 0, length * sizeof(double))
            n_runs = find_runs(codes + start, n, starts)
            for k in range(n_sums):
                entry = design.entries.each + k % q if k < 2 * q else pairs.entries.each + k - 2 * q
                values = kept + n_rows + start if k < q else by_row + start if k < 2 * q else &slopes[0]
                for r in range(n):
                    spare[r] = times_entry(entry, start + r, values[r] * (1 if q <= k < 2 * q else precision))
                for r in range(n_runs):
                    add_lines(by_level + (codes[start + starts[r]] * n_sums + k) * length, length,
                              lines.values + starts[r] * length, starts[r + 1] - starts[r], spare + starts[r], 1)
            start += BLOCK
    return sums.reshape(n_levels, n_sums, length), weights


cdef class Slab:
    """A mixed.quadrature.Slab with its rule, whose nodes and weights have one row for all levels, or one for each."""

    cdef Model model
    cdef SortedRows rows
    cdef Rule rule
    cdef Work work
    cdef const Py_ssize_t* starts
    cdef const double* centres
    cdef const double* scales
    cdef Py_ssize_t n_levels, stride  # from one level's nodes to the next's
    cdef Py_ssize_t room  # for a value at each node in each row of a level
    cdef tuple owners

    def __cinit__(self, kernel_model, slab, cnp.ndarray fixed not None, given, terms):
        cdef Py_ssize_t n_rows = len(fixed), n_rules = len(given.nodes), n_nodes = given.nodes.shape[1], level
        self.model, self.n_levels = parse_model(kernel_model), len(slab.starts) - 1
        if n_nodes % LANES or n_rules not in (1, self.n_levels):
            raise ValueError(f"The kernel needs a multiple of {LANES} nodes, for all levels or for each.")
        self.starts, self.stride = checked_starts(slab.starts, n_rows), n_nodes * (n_rules > 1)
        self.rows = SortedRows(
            doubles(<cnp.ndarray?>slab.y, n_rows), doubles(slab.prior, n_rows), doubles(slab.weights, n_rows),
            doubles(slab.z, n_rows), doubles(fixed, n_rows), doubles(terms, 2 * n_rows * n_nodes), n_rows)
        self.rule = Rule(n_nodes, doubles(given.nodes, n_rules * n_nodes),
                         doubles(<cnp.ndarray?>given.log_weights, n_rules * n_nodes), 0, 0, given.root, given.precision)
        self.centres = doubles(<cnp.ndarray?>given.centres, self.n_levels)
        self.scales = doubles(<cnp.ndarray?>given.scales, self.n_levels)
        for level in range(self.n_levels):
            self.room = max(self.room, (self.starts[level + 1] - self.starts[level]) * n_nodes)
        cdef cnp.ndarray lines = new_lines(1, 2 * self.room + 4 * n_nodes)
        cdef double* at = data(lines)
        self.work = Work(at, at + n_nodes, at + 2 * n_nodes, at + 3 * n_nodes, at + 4 * n_nodes, NULL)
        self.owners = slab, fixed, given, terms, lines

    cdef Rule rule_of(self, Py_ssize_t level) noexcept nogil:
        cdef Rule rule = self.rule
        rule.nodes, rule.log_weights = rule.nodes + level * self.stride, rule.log_weights + level * self.stride
        rule.centre, rule.scale = self.centres[level], self.scales[level]
        return rule


def sum_at_nodes(kernel_model, slab, cnp.ndarray fixed not None, given, terms=None, shares=None):
    """For a slab that has only some of its levels' rows: their deviance and Z' score, as 2 x levels x nodes.

    With each node's share of each level's integral, the second result is each row's mean score.
    """
    cdef Slab held = Slab(kernel_model, slab, fixed, given, terms)
    cdef Py_ssize_t n_levels = held.n_levels, n_nodes = held.rule.n_nodes, level, k, i, first
    cdef const double* weights = doubles(shares, n_levels * n_nodes)
    cdef cnp.ndarray sums = new_matrix(2 * n_levels, n_nodes), mean_scores = new_matrix(1, held.rows.n_rows)
    cdef double* out = data(sums)
    cdef double* scores = data(mean_scores)
    cdef Vec both[2]
    cdef Rule rule
    with nogil:
        for level in range(n_levels):
            rule, first = held.rule_of(level), held.starts[level]
            for k in range(n_nodes // LANES):
                add_rows(&held.model, &held.rows, first, held.starts[level + 1], n_nodes, k * LANES,
                         (load(rule.nodes + k * LANES) * rule.scale + rule.centre) * rule.root, &held.work, both)
                store(out + level * n_nodes + k * LANES, both[0])
                store(out + (n_levels + level) * n_nodes + k * LANES, both[1])
            for i in range(held.starts[level + 1] - first if weights else 0):
                scores[first + i] = dot(held.work.scores + i * n_nodes, weights + level * n_nodes, n_nodes)
    return sums.reshape(2, n_levels, n_nodes), mean_scores[0]


def integrate(kernel_model, slab, cnp.ndarray fixed not None, given, terms=None, capsule=None):
    """The quadrature.Moments of each level of a slab, as five columns, and each row's mean score.

    With the `capsule` of the fixed columns, a third result has the `weights` of a Curvature, the rest of the
    information, and the drift, parameters x levels.
    """
    cdef Slab held = Slab(kernel_model, slab, fixed, given, terms)
    cdef Py_ssize_t n_rows = held.rows.n_rows, n_levels = held.n_levels, n_nodes = held.rule.n_nodes
    cdef Py_ssize_t level, first, stop, p, length, j, k
    cdef cnp.ndarray moments = new_matrix(n_levels, 5), mean_scores = new_vector(n_rows), weights, information, drift
    cdef double* scores = data(mean_scores)
    cdef double* rates = NULL
    cdef Moments* out = <Moments*>data(moments)
    cdef Work work = held.work
    cdef Rule rule
    cdef Curvature curvature
    cdef list owners = []
    if capsule is not None:
        curvature.lines = open_lines(capsule, n_rows, 1, owners)
        p, length = curvature.lines.p, curvature.lines.length
        weights, information, drift = new_vector(n_rows), new_lines(p + 2, length), new_matrix(p + 1, n_levels)
        curvature.weights, curvature.information, rates = data(weights), data(information), data(drift)
        curvature.with_root, work.observed = data(information) + (p + 1) * length, work.scores + held.room
        curvature.spare = <double*>scratch(owners, (length + 1) * (n_nodes + 1) * sizeof(double))
    with nogil:
        for level in range(n_levels):
            rule, first, stop = held.rule_of(level), held.starts[level], held.starts[level + 1]
            out[level] = integrate_level(&held.model, &held.rows, first, stop, &rule, &work, scores)
            if work.observed:
                add_curvature(&held.rows, first, stop, &rule, &work, &curvature, rates + level, n_levels)
    if capsule is None:
        return moments, mean_scores, None
    information[p] += information[p + 1]
    for j in range(p + 1):
        for k in range(j):
            curvature.information[k * length + j] = curvature.information[j * length + k]
    return moments, mean_scores, (weights, information[:p + 1, :p + 1], drift)
