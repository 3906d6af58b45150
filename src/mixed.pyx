"""The passes over the rows and the levels of a model with random effects. None holds the GIL while it works."""

cimport numpy as cnp
from libc.string cimport memcpy, memset

from arrays cimport checked, data, doubles, integers, new_matrix, new_vector, scratch
from block cimport BLOCK
from codes cimport N_TOTALS, Want
from elimination cimport Slots, complete_inverse, eliminate, invert_blocks
from families cimport Terms, detail_needed, terms_of
from incidence cimport Entries, Entry, gather, scatter
from links cimport Mean, mean_of
from observations cimport (
    Model, Observations, RowValues, Running, add_given_terms, check_domain, finish_running, measure_movement,
    parse_model, parse_observations, read_observations, start_running, start_totals, weigh_terms,
)
from quadrature cimport Moments, Rule, SortedRows, integrate_level
from simd cimport LANES, Vec, load, select, store
from sums cimport Request
from third cimport observed_slope
from vectors cimport round_up

cnp.import_array()


cdef inline bint are_within(const int* codes, Py_ssize_t n, Py_ssize_t stop) noexcept nogil:
    cdef unsigned highest = 0
    cdef Py_ssize_t i
    for i in range(n):
        highest = max(highest, <unsigned>codes[i])
    return n == 0 or <Py_ssize_t>highest < stop


cdef inline const Py_ssize_t* checked_starts(cnp.ndarray starts, Py_ssize_t n_items) except NULL:
    """Where each level's items start, and then their number."""
    cdef const Py_ssize_t* first = <Py_ssize_t*>checked(starts, cnp.NPY_INTP, len(starts))
    cdef Py_ssize_t k, last = len(starts) - 1
    cdef bint sound = last >= 0 and first[0] == 0 and first[last] == n_items
    for k in range(last):
        sound &= first[k] <= first[k + 1]
    if not sound:
        raise ValueError(f"The kernel needs starts that rise from 0 to {n_items}.")
    return first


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
        with nogil:
            scatter(self.entries, 0, self.n_rows, given, out)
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
            memcpy(rows.eta, base + start, n * sizeof(double))
            gather(design.entries, start, n, request.coef, rows.eta)
            if not check_domain(&model, &rows, padded, out[0]):
                break
            if written:
                add_given_terms(&model, &rows, written + start, n_rows, n, request.want, out[0])
            else:
                add_derivatives(&model, &rows, padded, request.want, out[0], spare)
                memcpy(kept + 2 * n_rows + start, spare, n * sizeof(double))
            memcpy(kept + start, rows.score, n * sizeof(double))
            memcpy(kept + n_rows + start, rows.working, n * sizeof(double))
            scatter(design.entries, start, n, rows.score, out[1])
            scatter(pairs.entries, start, n, rows.working, out[2])
            if request.move:
                memset(spare, 0, padded * sizeof(double))
                gather(design.entries, start, n, request.move, spare)
                measure_movement(&model, &rows, spare, &request, padded, out[0])
            start += BLOCK
    return totals, score[0], gram[0]


def invert(cnp.ndarray blocks not None):
    """Invert width x width x levels blocks in place, and give their pivots."""
    cdef Py_ssize_t width = len(blocks), n = blocks.size // (width * width)
    cdef double* own = doubles(blocks, width * width * n)
    cdef cnp.ndarray pivots = new_vector(width * n)
    cdef double* out = data(pivots)
    with nogil:
        invert_blocks(own, width, n, out)
    return pivots


cdef class Elimination:
    """The pattern of elimination.Slots, for a complement that is held in `size` numbers."""

    cdef Slots slots
    cdef Py_ssize_t size
    cdef tuple owners

    def __cinit__(self, Py_ssize_t width, cnp.ndarray starts not None, cnp.ndarray columns not None,
                  cnp.ndarray dense_rows not None, Py_ssize_t size):
        cdef Py_ssize_t n_slots = len(columns), level, a, row
        self.owners, self.size = (starts, columns, dense_rows), size
        self.slots = Slots(len(starts) - 1, n_slots, width, checked_starts(starts, n_slots), integers(columns, n_slots),
                           <Py_ssize_t*>checked(dense_rows, cnp.NPY_INTP, len(dense_rows)))
        cdef const int* met = self.slots.columns
        cdef bint sound = are_within(met, n_slots, len(dense_rows))
        for level in range(self.slots.n_levels if sound else 0):
            for a in range(self.slots.starts[level], self.slots.starts[level + 1]):
                row = self.slots.dense_rows[met[a]]
                sound &= 0 <= row + met[self.slots.starts[level]] and row + met[a] < size
                sound &= a == self.slots.starts[level] or met[a - 1] < met[a]
        if not sound:
            raise ValueError("The kernel needs each level's columns to ascend, within one dense block.")

    def eliminate(self, cnp.ndarray inverses not None, cnp.ndarray shared not None, cnp.ndarray dense not None):
        """Turn `dense` into the Schur complement, and give the multipliers."""
        cdef Py_ssize_t width = self.slots.width
        cdef const double* blocks = doubles(inverses, width * width * self.slots.n_levels)
        cdef const double* given = doubles(shared, width * self.slots.n_slots)
        cdef double* complement = doubles(dense, self.size)
        cdef cnp.ndarray multipliers = new_matrix(width, self.slots.n_slots)
        cdef double* out = data(multipliers)
        with nogil:
            eliminate(&self.slots, blocks, given, out, complement)
        return multipliers

    def complete(self, cnp.ndarray multipliers not None, cnp.ndarray dense not None, cnp.ndarray leading not None):
        """Turn `leading` into its part of the whole inverse, and give the shared part."""
        cdef Py_ssize_t width = self.slots.width
        cdef const double* given = doubles(multipliers, width * self.slots.n_slots)
        cdef const double* inverse = doubles(dense, self.size)
        cdef double* blocks = doubles(leading, width * width * self.slots.n_levels)
        cdef cnp.ndarray shared = new_matrix(width, self.slots.n_slots)
        cdef double* out = data(shared)
        with nogil:
            complete_inverse(&self.slots, given, inverse, out, blocks)
        return shared


def integrate(kernel_model, slab, cnp.ndarray fixed not None, given, terms=None):
    """The quadrature.Moments of each level of a slab, as four columns, and each row's mean score.

    The rule's nodes and weights have one row for all levels, or one for each.
    """
    cdef Model model = parse_model(kernel_model)
    cdef Py_ssize_t n_rows = len(fixed), n_levels = len(slab.starts) - 1, level, longest = 0
    cdef Py_ssize_t n_rules = len(given.nodes), n_nodes = given.nodes.shape[1]
    if n_nodes % LANES or n_rules not in (1, n_levels):
        raise ValueError(f"The kernel needs a multiple of {LANES} nodes, for all levels or for each.")
    cdef const Py_ssize_t* starts = checked_starts(slab.starts, n_rows)
    cdef SortedRows rows = SortedRows(
        doubles(<cnp.ndarray?>slab.y, n_rows), doubles(slab.prior, n_rows), doubles(slab.weights, n_rows),
        doubles(slab.z, n_rows), doubles(fixed, n_rows), doubles(terms, 2 * n_rows * n_nodes), n_rows)
    cdef Rule rule = Rule(n_nodes, doubles(given.nodes, n_rules * n_nodes),
                          doubles(<cnp.ndarray?>given.log_weights, n_rules * n_nodes), 0, 0, given.root,
                          given.precision)
    cdef const double* centres = doubles(<cnp.ndarray?>given.centres, n_levels)
    cdef const double* scales = doubles(<cnp.ndarray?>given.scales, n_levels)
    for level in range(n_levels):
        longest = max(longest, starts[level + 1] - starts[level])
    cdef cnp.ndarray work = new_vector((longest + 2) * n_nodes), moments = new_matrix(n_levels, 4)
    cdef cnp.ndarray mean_scores = new_vector(n_rows)
    cdef double* room = data(work)
    cdef double* scores = data(mean_scores)
    cdef Moments* out = <Moments*>data(moments)
    with nogil:
        for level in range(n_levels):
            rule.centre, rule.scale = centres[level], scales[level]
            out[level] = integrate_level(&model, &rows, starts[level], starts[level + 1], &rule, room, scores)
            if n_rules > 1:
                rule.nodes, rule.log_weights = rule.nodes + n_nodes, rule.log_weights + n_nodes
    return moments, mean_scores
