"""The passes over rows that have effects by level. None holds the GIL while it works."""

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport INFINITY, log

import numpy as np

from arrays cimport checked, data, doubles, integers, new_matrix, new_vector, scratch
from band cimport factor_band, solve_band
from block cimport BLOCK, convert, predict_block
from codes cimport DEVIANCE, SCORE_ONLY, Want
from layout cimport spread
from observations cimport (
    Model, RowValues, add_given_terms, add_row_terms, check_domain, measure_movement, read_observations,
)
from panel cimport (
    Part, Projection, Span, add_by_level, add_effects, add_reduced, add_shared_weights, next_span, project,
)
from peeling cimport KEPT, Level, Peeling, peel_rows
from sums cimport Request, Sweeper, sums_length
from sweep cimport Sweep, add_block, collect_sums, predict_rows, start_request

cnp.import_array()


cdef const int* codes_below(cnp.ndarray codes, Py_ssize_t size, Py_ssize_t limit) except? NULL:
    """The data of an int32 array whose values can all index `limit` items."""
    cdef const int* values = integers(codes, size)
    cdef unsigned largest = 0
    cdef Py_ssize_t k
    with nogil:
        for k in range(size):
            largest = max(largest, <unsigned>values[k])
    if size and largest >= limit:
        raise ValueError(f"The kernel needs codes from 0 to {limit - 1}.")
    return values


cdef void add_barrier(const Model* model, RowValues* rows, Py_ssize_t n, double height, double* totals) noexcept nogil:
    """Add -2 height log(distance) to the deviance, for each row and each edge of the valid range."""
    cdef Py_ssize_t r
    cdef int side
    cdef double distance
    for side in range(-1, 2, 2):
        for r in range(n):
            distance = rows.eta[r] - model.eta_lower if side > 0 else model.eta_upper - rows.eta[r]
            if distance < INFINITY and rows.weights[r] > 0:
                totals[<int>DEVIANCE] -= 2 * height * log(distance)
                rows.score[r] += side * height / distance
                rows.working[r] += height / (distance * distance)


cdef class Levels:
    """Some consecutive lead levels of a panel; see panel.pxd.

    Arrays with an entry for each row cover the whole panel. Those for lead levels cover this part's alone.
    """

    cdef Part part
    cdef Py_ssize_t n_rows
    cdef tuple owners

    def __cinit__(self, cnp.ndarray starts not None, cnp.ndarray codes not None, Py_ssize_t n_rest):
        self.owners, (self.n_rows, self.part.n_factors) = (starts, codes), np.shape(codes)
        self.part.n_lead, self.part.n_rest = len(starts) - 1, n_rest
        self.part.starts = <cnp.int64_t*>checked(starts, cnp.NPY_INT64, len(starts))
        if np.diff(starts, prepend=0, append=self.n_rows).min() < 0 or not len(starts):
            raise ValueError("The kernel needs ascending starts among the panel's rows.")
        self.part.codes = integers(codes, codes.size)
        own = codes[starts[0]:starts[self.part.n_lead]]
        codes_below(own, own.size, n_rest)

    cdef Span before_first(self) noexcept nogil:
        return Span(self.part.starts[0], 0, 0)

    def sweep(self, capsule, given, lead, rest, cnp.ndarray pairs not None, weights, terms, double barrier):
        """The sums for the dense columns, and the score and weight of each level of the rest.

        `capsule` is the sweeper of this part's rows, and `given` a request for those columns. `lead` and `rest` each
        hold effects and their move, or None. The lead's scores and weights are added to `pairs`, and the working
        weights go to any `weights`. `terms` are as for Rows.sums_of_terms, or None for a compiled family.
        """
        cdef Sweep* sweep = <Sweep*>(<Sweeper*>PyCapsule_GetPointer(capsule, "glmfast.Sweeper")).rows
        cdef Py_ssize_t p = sweep.layout.n_coef, n = sweep.layout.block.n_rows, first = self.part.starts[0]
        cdef Request request = Request(doubles(given.coef, p), <Want><int>given.want, doubles(given.move, p),
                                       given.scale_share, given.scale_floor, given.near, False)
        cdef const double* on_lead[2]
        cdef const double* on_rest[2]
        on_lead[:] = [doubles(lead[0], self.part.n_lead), doubles(lead[1], self.part.n_lead)]
        on_rest[:] = [doubles(rest[0], self.part.n_rest), doubles(rest[1], self.part.n_rest)]
        if n != self.part.starts[self.part.n_lead] - first or not (request.coef and on_lead[0] and on_rest[0]):
            raise ValueError("A sweep needs this part's rows, and all their coefficients.")
        cdef cnp.ndarray sums = new_vector(sums_length(p, request.want)), rest_pairs = new_matrix(self.part.n_rest, 2)
        cdef double* out = data(sums)
        cdef double* lead_sums = doubles(pairs, 2 * self.part.n_lead)
        cdef double* rest_sums = data(rest_pairs)
        cdef double* working = doubles(weights, self.n_rows)
        cdef const double* given_terms = doubles(terms, 5 * n)
        cdef bint measuring = request.move and on_lead[1] and on_rest[1]
        cdef double change[BLOCK]
        cdef Span span = self.before_first()
        cdef RowValues rows
        with nogil:
            spread(&sweep.layout, request.coef, sweep.coef)
            start_request(sweep, &request, out)
            request.move = NULL  # add_block would measure the dense columns' move alone
            while next_span(&self.part, &span, BLOCK):
                read_observations(&sweep.observations, span.first - first, span.n, &rows)
                predict_rows(sweep, span.first - first, span.n, rows.eta, False)
                add_effects(&self.part, span, on_lead[0], on_rest[0], rows.eta)
                if not check_domain(&sweep.model, &rows, sweep.layout.block.padded, out):
                    break
                if given_terms:
                    add_given_terms(&sweep.model, &rows, given_terms + span.first - first, n, span.n, request.want, out)
                else:
                    add_row_terms(&sweep.model, &rows, sweep.layout.block.padded, request.want, out, NULL,
                                  sweep.layout.block.ahead)
                if barrier:
                    add_barrier(&sweep.model, &rows, span.n, barrier, out)
                add_block(sweep, &request, &rows, out)
                add_by_level(&self.part, span, rows.score, rows.working, lead_sums, rest_sums)
                if working:
                    convert(<const double*>rows.working, sizeof(double), span.n, 0.0, working + span.first)
                if measuring:
                    predict_block(&sweep.layout.block, sweep.move, sweep.layout.block.n_dense, change)
                    add_effects(&self.part, span, on_lead[1], on_rest[1], change)
                    measure_movement(&sweep.model, &rows, change, &request, sweep.layout.block.padded, out)
            collect_sums(sweep, request.want != SCORE_ONLY, out)
        return sums, rest_pairs

    def add_effects(self, cnp.ndarray lead not None, cnp.ndarray rest not None, cnp.ndarray values not None):
        """Add each row's effects to its value, in place. `values` covers this part's rows alone."""
        cdef const double* on_lead = doubles(lead, self.part.n_lead)
        cdef const double* on_rest = doubles(rest, self.part.n_rest)
        cdef double* out = doubles(values, self.part.starts[self.part.n_lead] - self.part.starts[0])
        cdef Span span = self.before_first()
        with nogil:
            while next_span(&self.part, &span, BLOCK):
                add_effects(&self.part, span, on_lead, on_rest, out + span.first - self.part.starts[0])

    def project(self, cnp.ndarray weights not None, cnp.ndarray reciprocals not None, Py_ssize_t width, columns,
                effects, totals, means, bint summing):
        """The `sums` of a Projection, if `summing`. `columns` is width x rows, with a spare row at the end of each."""
        if width not in (1, 2, 4, 8):
            raise ValueError("A projection has 1, 2, 4 or 8 columns.")
        cdef cnp.ndarray sums = new_matrix(self.part.n_rest * summing, width)
        cdef Projection job = Projection(
            doubles(weights, self.n_rows), doubles(reciprocals, self.part.n_lead),
            doubles(columns, width * (self.n_rows + 1)), self.n_rows + 1, doubles(effects, self.part.n_rest * width),
            doubles(totals, self.part.n_lead * width), doubles(means, self.part.n_lead * width),
            NULL)
        if sums.size:
            job.sums = data(sums)
        with nogil:
            project(self.part, job, width)
        return sums

    def shared_weights(self, cnp.ndarray weights not None, cnp.ndarray reciprocals not None):
        """What eliminating the lead takes from each diagonal entry of the rest."""
        cdef const double* of_rows = doubles(weights, self.n_rows)
        cdef const double* of_lead = doubles(reciprocals, self.part.n_lead)
        cdef cnp.ndarray both = new_matrix(2, self.part.n_rest)
        cdef double* out = data(both)
        with nogil:
            add_shared_weights(self.part, of_rows, of_lead, out + self.part.n_rest, out)
        return both[0]

    def reduced(self, cnp.ndarray weights not None, cnp.ndarray reciprocals not None):
        """This part's share of the rest's information, as `add_reduced` gives it."""
        cdef const double* of_rows = doubles(weights, self.n_rows)
        cdef const double* of_lead = doubles(reciprocals, self.part.n_lead)
        cdef Py_ssize_t size = self.part.n_rest
        cdef cnp.ndarray matrix = new_matrix(size, size)
        cdef double* out = data(matrix)
        cdef list owners = []
        cdef double* cells = <double*>scratch(owners, 2 * size * sizeof(double) + (size + 1) * sizeof(int))
        with nogil:
            add_reduced(self.part, of_rows, of_lead, cells, <int*>(cells + 2 * size), out)
        return matrix


cdef class Band:
    """The factor of a matrix that is given as band.pxd describes it, and is overwritten."""

    cdef cnp.ndarray band, firsts
    cdef readonly bint definite

    def __cinit__(self, cnp.ndarray band not None):
        cdef Py_ssize_t n = len(band), width = band.size // max(n, 1)
        self.band, self.firsts = band, np.zeros(n, np.int32)
        cdef double* values = doubles(band, n * max(width, 1))
        cdef int* firsts = integers(self.firsts, n)
        with nogil:
            self.definite = factor_band(values, n, width, firsts)

    def solve(self, cnp.ndarray vector not None):
        """In place, for a `definite` matrix."""
        cdef Py_ssize_t n = len(self.band)
        cdef double* x = doubles(vector, n)
        if self.definite:
            solve_band(data(self.band), n, self.band.size // max(n, 1), integers(self.firsts, n), x)
        return vector


def peel(list codes, list n_levels, pulls, lone, cnp.ndarray fates not None, bint singletons):
    """Mark in `fates` the separated levels' rows, and any singletons. Gives each factor's kept rows by level."""
    cdef Py_ssize_t k, n = len(fates), n_factors = len(codes)
    cdef list owners = [], tables = [np.zeros((size, sizeof(Level) // sizeof(int)), np.int32) for size in n_levels]
    cdef Py_ssize_t* sizes = <Py_ssize_t*>scratch(owners, n_factors * sizeof(Py_ssize_t))
    cdef Peeling peeling = Peeling(
        n, n_factors, <const int**>scratch(owners, n_factors * sizeof(void*)),
        <Level**>scratch(owners, n_factors * sizeof(void*)), sizes, <signed char*>checked(pulls, cnp.NPY_INT8, n),
        <unsigned char*>checked(lone, cnp.NPY_BOOL, n), <unsigned char*>checked(fates, cnp.NPY_UINT8, n), NULL)
    peeling.marks = <unsigned char*>scratch(owners, max(n_levels))
    for k in range(n_factors):
        sizes[k], peeling.levels[k] = n_levels[k], <Level*>cnp.PyArray_DATA(tables[k])
        peeling.codes[k] = codes_below(codes[k], n, sizes[k])
    with nogil:
        peel_rows(&peeling, singletons)
    return [table[:, 0].copy() for table in tables]


def places(cnp.ndarray codes not None, cnp.ndarray fates not None, cnp.ndarray starts not None, int spare):
    """A counting sort: each kept row gets the next place from its level's start, and any other the `spare` one."""
    cdef Py_ssize_t row, n = len(codes)
    cdef const int* levels = codes_below(codes, n, len(starts))
    cdef const unsigned char* fate = <unsigned char*>checked(fates, cnp.NPY_UINT8, n)
    cdef cnp.ndarray cursors = starts.astype(np.int32), result = np.empty(n, np.int32)
    cdef int* following = integers(cursors, len(starts))
    cdef int* out = integers(result, n)
    cdef int place, kept
    with nogil:
        for row in range(n):
            place, kept = following[levels[row]], fate[row] == KEPT
            out[row], following[levels[row]] = spare + kept * (place - spare), place + kept
    return result


def place_codes(cnp.ndarray codes not None, cnp.ndarray numbers not None, cnp.ndarray positions not None,
                cnp.ndarray out not None, Py_ssize_t column):
    """out[positions, column] = numbers[codes], all of them int32."""
    cdef Py_ssize_t row, n = len(codes), width = out.size // max(len(out), 1)
    cdef const int* old = codes_below(codes, n, len(numbers))
    cdef const int* new = integers(numbers, len(numbers))
    cdef const int* at = codes_below(positions, n, len(out) if 0 <= column < width else 0)
    cdef int* table = integers(out, out.size)
    with nogil:
        for row in range(n):
            table[at[row] * width + column] = new[old[row]]


cdef inline int root_of(int* parents, int node) noexcept nogil:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


def connect(cnp.ndarray first not None, Py_ssize_t n_first, cnp.ndarray second not None, Py_ssize_t n_second,
            skipped=None):
    """The part of each level of two factors, which the rows connect unless they are `skipped`.

    A part goes by the least level of the second factor in it. A level of the first that has no row gets -1.
    Once there is just one part it stops, and gives None for the first factor.
    """
    cdef Py_ssize_t row, n = len(first), n_parts = n_second
    cdef const int* one = codes_below(first, n, n_first)
    cdef const int* other = codes_below(second, n, n_second)
    cdef const unsigned char* skip = <unsigned char*>checked(skipped, cnp.NPY_BOOL, n)
    cdef cnp.ndarray roots = np.arange(n_second, dtype=np.int32), met = np.full(n_first, -1, np.int32)
    cdef int* parents = integers(roots, n_second)
    cdef int* partners = integers(met, n_first)
    cdef int a, b
    with nogil:
        for row in range(n):
            if skip and skip[row]:
                continue
            a, b = partners[one[row]], other[row]
            if a >= 0 and parents[a] != parents[b]:
                a, b = root_of(parents, a), root_of(parents, b)
                parents[max(a, b)], n_parts = min(a, b), n_parts - (a != b)
                if n_parts == 1:
                    break
            partners[one[row]] = b
        for row in range(n_second):
            parents[row] = parents[parents[row]]
    return None if n_parts == 1 else np.append(roots, np.int32(-1))[met], roots


def add_by_code(cnp.ndarray codes not None, cnp.ndarray values not None, cnp.ndarray out not None):
    """out[codes] += values, with repeats."""
    cdef Py_ssize_t row, n = len(codes)
    cdef const int* at = codes_below(codes, n, len(out))
    cdef const double* given = doubles(values, n)
    cdef double* sums = doubles(out, len(out))
    with nogil:
        for row in range(n):
            sums[at[row]] += given[row]


def merge_cells(cnp.ndarray starts not None, cnp.ndarray codes not None, Py_ssize_t n_rest):
    """For one other factor, number the pairs of levels that occur. Gives each row's, and their starts and codes."""
    cdef Part part = Levels(starts, codes, n_rest).part
    cdef cnp.ndarray of_rows = np.empty(len(codes), np.int32), of_cells = np.empty(len(codes), np.int32)
    cdef cnp.ndarray last_cells = np.full(n_rest, -1, np.int32), firsts = np.zeros(len(starts), np.int32)
    cdef int* cells = integers(of_rows, codes.size)
    cdef int* cell_codes = integers(of_cells, codes.size)
    cdef int* last = integers(last_cells, n_rest)
    cdef int* cell_starts = integers(firsts, len(starts))
    cdef Py_ssize_t level, row
    cdef int count = 0, code, is_new
    with nogil:
        for level in range(part.n_lead):
            for row in range(part.starts[level], part.starts[level + 1]):
                code = part.codes[row]
                is_new = last[code] < cell_starts[level]
                cells[row] = last[code] = count if is_new else last[code]
                cell_codes[count], count = code, count + is_new
            cell_starts[level + 1] = count
    return of_rows, firsts.astype(np.int64), of_cells[:count, None].copy()
