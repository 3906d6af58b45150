"""The sweep for rows that have several linear predictors. It is made of the stages of the sweep for one."""

cimport numpy as cnp
from libc.math cimport INFINITY
from libc.string cimport memcpy, memset

from arrays cimport data, doubles, integers, new_gram, new_matrix, scratch
from block cimport BLOCK, TILE_STRIDE, predict_block
from codes cimport DEVIANCE, HURDLE, INFLATED, MAGNITUDE, ORDINAL, PEARSON, SCORE_ONLY, Structure, Want
from crossed cimport Crossed, add_crossed, allocate_crossed, collect_crossed, goes_first, score_length
from layout cimport lay_out, spread
from likelihoods cimport Derivatives, Likelihood, differentiate, get, pair_index
from observations cimport (
    Model, Observations, RowValues, check_domain, measure_movement, parse_model, parse_observations, read_observations,
    start_totals,
)
from products cimport add_gram, add_score, finish_score, raise_extents
from simd cimport LANES, TILE_ROWS, Vec, fabs, fma, reduce_add
from sums cimport Request, extents_in, information_in, score_in, sums_length
from sweep cimport Sweep, collect_gram, visit
from vectors cimport round_up, sum_of

cnp.import_array()

cdef struct Predictor:
    Sweep* sweep  # of its design, which the predictor before it may share
    bint shared
    Model model  # for its valid range and its scale of movement
    const int* positions  # of its coefficients among all; -1 for one that is held at zero
    # Per slot.
    double* coef
    double* move
    double* score

cdef struct Pair:  # X' W Z for two predictors, or for one with itself
    Predictor* first
    Predictor* second
    double* gram  # if they share a design
    Crossed crossed  # if not


cdef Likelihood parse_likelihood(object given) except *:
    cdef Likelihood out
    out.structure, out.model, out.beta = <Structure><int>given.structure, parse_model(given.model), given.beta
    out.n_predictors, out.n_categories, out.precision = given.n_predictors, given.n_categories, given.precision
    if out.n_predictors < (3 if out.structure == ORDINAL else 2 if out.structure in (INFLATED, HURDLE) else 1):
        raise ValueError(f"The likelihood needs more than {out.n_predictors} predictors.")
    return out


cdef Derivatives allocate_derivatives(Py_ssize_t count, list owners) except *:
    cdef double* memory = <double*>scratch(owners, (1 + 2 * count + pair_index(count, 0)) * BLOCK * sizeof(double))
    return Derivatives(eta=memory, loglike=memory + count * BLOCK, score=memory + (count + 1) * BLOCK,
                       observed=memory + (2 * count + 1) * BLOCK)


cdef class _Pass:
    """One sweep of a chunk, with its working memory."""

    cdef Likelihood likelihood
    cdef Observations observations
    cdef Derivatives values
    cdef Request request
    cdef Predictor* predictors
    cdef Pair* pairs
    cdef Py_ssize_t count, n_pairs, n_coef, n_rows, every
    cdef double* spare  # room for the products of any pair
    cdef list owners

    def __cinit__(self, likelihood, predictors, chunk, request):
        cdef Py_ssize_t a, b, widest = max([len(each.positions) for each in predictors])
        self.owners, self.likelihood = [predictors, chunk, request], parse_likelihood(likelihood)
        self.count, self.n_coef, self.n_rows = self.likelihood.n_predictors, len(request.coef), chunk.design.n_rows
        self.request = Request(doubles(request.coef, self.n_coef), <Want><int>request.want,
                               doubles(request.move, self.n_coef), request.scale_share, 0, 0, request.extents)
        self.observations, self.every = parse_observations(chunk, self.n_rows), max(1, chunk.every)
        if len(predictors) != self.count or chunk.response is None:
            raise ValueError(f"The sweep needs a response and {self.count} predictors.")
        self.values = allocate_derivatives(self.count, self.owners)
        self.n_pairs = 0 if self.request.want == SCORE_ONLY else pair_index(self.count, 0)
        self.spare = <double*>scratch(self.owners, widest * (widest if self.n_pairs else 1) * sizeof(double))
        self.predictors = <Predictor*>scratch(self.owners, self.count * sizeof(Predictor))
        self.pairs = <Pair*>scratch(self.owners, self.n_pairs * sizeof(Pair))
        for a in range(self.count):
            self.set_predictor(&self.predictors[a], predictors[a], predictors[a - 1] if a else None)
            for b in range(a + 1 if self.n_pairs else 0):
                self.set_pair(&self.pairs[pair_index(a, b)], &self.predictors[a], &self.predictors[b])

    cdef void set_predictor(self, Predictor* out, object given, object previous) except *:
        cdef Py_ssize_t j, n_slots
        out.shared = previous is not None and given.design is previous.design and given.basis is previous.basis
        out.sweep = (out - 1).sweep if out.shared else self.new_sweep(given.design, given.basis)
        out.model = self.likelihood.model
        if previous is not None:
            out.model.eta_lower, out.model.eta_upper, out.model.eta_inside = -INFINITY, INFINITY, 0
        out.model.unit, out.model.y_lower = given.unit, INFINITY  # no score, as under a hurdle, is no plateau
        out.positions, n_slots = integers(given.positions, out.sweep.layout.n_coef), out.sweep.layout.block.n_all_slots
        for j in range(out.sweep.layout.n_coef):
            if out.positions[j] >= self.n_coef:
                raise ValueError(f"There is no coefficient {out.positions[j]}.")
        out.coef = <double*>scratch(self.owners, (2 * n_slots + score_length(&out.sweep.layout.block)) * sizeof(double))
        out.move, out.score = out.coef + n_slots, out.coef + 2 * n_slots
        self.gather(out, self.request.coef, out.coef)
        if self.request.move:
            self.gather(out, self.request.move, out.move)

    cdef Sweep* new_sweep(self, object design, object basis) except NULL:
        cdef Sweep* sweep = <Sweep*>scratch(self.owners, sizeof(Sweep))
        cdef Py_ssize_t j, n_slots
        lay_out(&sweep.layout, design, basis, self.owners)
        if sweep.layout.block.n_rows != self.n_rows:
            raise ValueError(f"Each design must have {self.n_rows} rows.")
        n_slots, sweep.every = sweep.layout.block.n_all_slots, self.every
        sweep.panel = <double*>scratch(self.owners, (TILE_ROWS * TILE_STRIDE + 2 * n_slots) * sizeof(double))
        sweep.extents = sweep.panel + TILE_ROWS * TILE_STRIDE
        sweep.score = sweep.extents + n_slots  # only for collect_gram to work in
        for j in range(sweep.layout.block.n_dense, sweep.layout.block.n_slots):
            sweep.extents[j] = sweep.layout.block.plain_factors
        return sweep

    cdef void set_pair(self, Pair* out, Predictor* one, Predictor* other) except *:
        cdef Py_ssize_t n_slots = one.sweep.layout.block.n_all_slots
        if not goes_first(&one.sweep.layout.block, &other.sweep.layout.block):
            one, other = other, one
        out.first, out.second = one, other
        if one.sweep == other.sweep:
            out.gram = new_gram(self.owners, n_slots)
        else:
            allocate_crossed(&out.crossed, &one.sweep.layout, &other.sweep.layout, self.owners)

    cdef void gather(self, const Predictor* predictor, const double* coef, double* by_slot) noexcept:
        cdef Py_ssize_t j
        for j in range(predictor.sweep.layout.n_coef):
            self.spare[j] = 0 if predictor.positions[j] < 0 else coef[predictor.positions[j]]
        spread(&predictor.sweep.layout, self.spare, by_slot)

    cdef bint predict(self, Py_ssize_t start, Py_ssize_t n, RowValues* rows, double* totals) noexcept nogil:
        """Fill in every predictor of a block, and say whether they are all valid."""
        cdef Py_ssize_t a, r
        cdef Predictor* each
        for a in range(self.count):
            each = &self.predictors[a]
            visit(each.sweep, start, n)
            predict_block(&each.sweep.layout.block, each.coef, each.sweep.layout.block.n_dense, rows.eta)
            for r in range(n if a == 0 and self.observations.offset else 0):
                rows.eta[r] += self.observations.offset[start + r]
            for r in range(n if a == 0 and self.likelihood.structure == HURDLE else 0):
                if rows.y[r] == 0:  # its mean plays no part, and so need not be valid
                    rows.eta[r] = each.model.eta_inside
            if not check_domain(&each.model, rows, round_up(n, LANES), totals):
                return False
            memcpy(self.values.eta + a * BLOCK, rows.eta, sizeof(rows.eta))
        return True

    cdef void add_predictor(self, Py_ssize_t a, RowValues* rows, double* totals) noexcept nogil:
        cdef Predictor* each = &self.predictors[a]
        cdef Py_ssize_t k, padded = each.sweep.layout.block.padded
        cdef double change[BLOCK]
        cdef Vec eta, magnitude = Vec(0.0), unit = Vec(each.model.unit * each.model.unit)
        add_score(&each.sweep.layout.block, self.values.score + a * BLOCK, each.score)
        for k in range(padded // LANES):
            eta = get(self.values.eta, a, k * LANES)
            magnitude = fma(fabs(get(self.values.observed, pair_index(a, a), k * LANES)), fma(eta, eta, unit),
                            magnitude)
        totals[<int>MAGNITUDE] += reduce_add(magnitude)
        if self.request.move:
            memcpy(rows.eta, self.values.eta + a * BLOCK, sizeof(rows.eta))
            memcpy(rows.score, self.values.score + a * BLOCK, sizeof(rows.score))
            predict_block(&each.sweep.layout.block, each.move, each.sweep.layout.block.n_dense, change)
            measure_movement(&each.model, rows, change, &self.request, padded, totals)
        if self.request.extents and not each.shared:
            raise_extents(&each.sweep.layout.block, rows.weights, False, each.sweep.extents)

    cdef void add_pair(self, Pair* pair, const double* weights) noexcept nogil:
        if pair.gram:
            add_gram(&pair.first.sweep.layout.block, weights, pair.first.sweep.panel, pair.gram)
        else:
            add_crossed(&pair.crossed, weights)

    cdef void collect_predictor(self, const Predictor* each, double* sums) noexcept nogil:
        """Extents are in the predictor's unit, so that the loop's bound on a movement holds for them all."""
        cdef Py_ssize_t j, at, slot
        finish_score(&each.sweep.layout.block, each.score)
        for j in range(each.sweep.layout.n_coef):
            at, slot = each.positions[j], each.sweep.layout.slots[j]
            if at >= 0:
                extents_in(sums)[at] = max(extents_in(sums)[at], each.sweep.extents[slot] / each.model.unit)
                score_in(sums, self.n_coef)[at] += each.score[slot]

    cdef void collect_pair(self, const Pair* pair, double* information) noexcept nogil:
        cdef Py_ssize_t i, j, row, column, width = pair.second.sweep.layout.n_coef
        if pair.gram:
            pair.first.sweep.gram = pair.gram
            collect_gram(pair.first.sweep, self.spare)
        else:
            collect_crossed(&pair.crossed, self.spare)
        for i in range(pair.first.sweep.layout.n_coef):
            for j in range(width):
                row, column = pair.first.positions[i], pair.second.positions[j]
                if row >= 0 and column >= 0:
                    information[row * self.n_coef + column] += self.spare[i * width + j]
                    if pair.first != pair.second:
                        information[column * self.n_coef + row] += self.spare[i * width + j]

    cdef void run(self, double* sums) noexcept nogil:
        cdef RowValues rows
        cdef Py_ssize_t start = 0, n, k
        start_totals(sums)
        while start < self.n_rows:
            n = min(<Py_ssize_t>BLOCK, self.n_rows - start)
            if read_observations(&self.observations, start, n, &rows):
                if not self.predict(start, n, &rows, sums):
                    return
                differentiate(&self.likelihood, &rows, round_up(n, LANES), self.n_pairs > 0, &self.values)
                sums[<int>DEVIANCE] -= 2 * sum_of(self.values.loglike, n)
                sums[<int>PEARSON] += sum_of(rows.weights, n)
                for k in range(self.count):
                    self.add_predictor(k, &rows, sums)
                for k in range(self.n_pairs):
                    self.add_pair(&self.pairs[k], self.values.observed + k * BLOCK)
            start += BLOCK * self.every
        for k in range(self.count):
            self.collect_predictor(&self.predictors[k], sums)
        for k in range(self.n_pairs):
            self.collect_pair(&self.pairs[k], information_in(sums, self.n_coef))


def sums(likelihood, predictors, chunk, request):
    """The sums of sums.pxd, with the observed information.

    The deviance is minus twice the log-likelihood, and the total weight of the rows stands in for Pearson's statistic.
    """
    cdef _Pass sweep = _Pass(likelihood, predictors, chunk, request)
    cdef cnp.ndarray result = new_matrix(1, sums_length(sweep.n_coef, sweep.request.want))
    cdef double* out = data(result)
    with nogil:
        sweep.run(out)
    return result[0]


def row_terms(likelihood, cnp.ndarray eta not None, chunk):
    """The log-likelihood of each row of a chunk, then its score in each row of `eta`, with its weights in both."""
    cdef Likelihood own = parse_likelihood(likelihood)
    cdef Py_ssize_t a, n, start = 0, count = own.n_predictors, n_rows = chunk.design.n_rows
    cdef Observations observations = parse_observations(chunk, n_rows)
    cdef const double* given = doubles(eta, count * n_rows)
    cdef list owners = []
    cdef Derivatives values = allocate_derivatives(count, owners)
    cdef cnp.ndarray result = new_matrix(1 + count, n_rows)
    cdef double* out = data(result)
    cdef RowValues rows
    if chunk.response is None:
        raise ValueError("Row terms need a response.")
    with nogil:
        while start < n_rows:
            n = min(<Py_ssize_t>BLOCK, n_rows - start)
            read_observations(&observations, start, n, &rows)
            memset(values.eta, 0, count * BLOCK * sizeof(double))
            for a in range(count):
                memcpy(values.eta + a * BLOCK, given + a * n_rows + start, n * sizeof(double))
            differentiate(&own, &rows, round_up(n, LANES), False, &values)
            for a in range(1 + count):  # the scores follow the log-likelihood
                memcpy(out + a * n_rows + start, values.loglike + a * BLOCK, n * sizeof(double))
            start += BLOCK
    return result
