"""The passes over a chunk of rows. None holds the GIL while it works."""

cimport numpy as cnp
from libc.math cimport NAN, isnan
from libc.string cimport memcpy, memset

from ahead cimport fetch
from arrays cimport checked, data, doubles, integers, new_gram, new_matrix, new_vector, scratch_apart
from block cimport BLOCK, TILE_STRIDE, Block, convert
from codes cimport DEVIANCE, INVALID, MEAN, N_ROW_FIGURES, N_TOTALS, OBSERVED, SCORE_ONLY, TERMS, Want
from layout cimport lay_out, spread, spread_matrix
from observations cimport (
    RowValues, add_given_terms, add_row_terms, add_streams, check_domain, invert_link, parse_model,
    parse_observations, read_observations, read_padded, start_totals,
)
from products cimport add_gram, add_row, add_score, add_squares, quadratic_form, raise_extents
from simd cimport TILE_COLUMNS, TILE_ROWS
from sums cimport Request, Sweeper, add_sums, capsule_of, read_request, sums_length
from sweep cimport Sweep, add_block, collect_sums, predict_rows, run_sweep, start_request, start_sums, visit

cnp.import_array()

BLOCK_ROWS = BLOCK
REGISTER_TILE = TILE_ROWS, TILE_COLUMNS


cdef class Rows:
    """A design in a basis, with working memory for one thread.

    `chunk` supplies the responses, weights and offset, and `model` the family and link; the passes that need
    neither work without them.
    """

    cdef Sweep sweep
    cdef Sweeper sweeper
    cdef Block* block
    cdef list owners
    cdef bint has_chunk, has_model

    def __cinit__(self, design, basis, chunk=None, model=None):
        cdef Py_ssize_t n_slots
        self.owners = [design, basis, chunk]
        lay_out(&self.sweep.layout, design, basis, self.owners)
        self.block = &self.sweep.layout.block
        self.sweep.every, self.sweep.stop = 1, self.block.n_rows
        self.has_chunk, self.has_model = chunk is not None and chunk.response is not None, model is not None
        if chunk is not None:
            self.sweep.observations = parse_observations(chunk, self.block.n_rows)
            self.sweep.every = max(1, chunk.every)
            add_streams(&self.sweep.observations, self.block.ahead)
        if self.has_model:
            self.sweep.model = parse_model(model)
        n_slots = self.block.n_all_slots
        self.sweep.panel = <double*>scratch_apart(
            self.owners, (TILE_ROWS * TILE_STRIDE + (3 + self.block.n_scores) * n_slots) * sizeof(double))
        self.sweep.coef = self.sweep.panel + TILE_ROWS * TILE_STRIDE
        self.sweep.move = self.sweep.coef + n_slots
        self.sweep.extents = self.sweep.move + n_slots
        self.sweep.score = self.sweep.extents + n_slots

    cdef double* gram(self) except NULL:
        if not self.sweep.gram:
            self.sweep.gram = new_gram(self.owners, self.block.n_all_slots)
        return self.sweep.gram

    cdef void prepare(self, Want want) except *:
        if not (self.has_chunk and self.has_model):
            raise ValueError("A sweep needs a chunk and a model.")
        if want != SCORE_ONLY:
            self.gram()

    cdef Request prepare_for(self, object given) except *:
        cdef Request out = read_request(given, self.sweep.layout.n_coef)
        self.prepare(out.want)
        return out

    cdef Py_ssize_t length(self, Py_ssize_t start) noexcept nogil:
        return min(<Py_ssize_t>BLOCK, self.block.n_rows - start)

    cdef Py_ssize_t n_blocks(self) noexcept nogil:
        return (self.block.n_rows + BLOCK - 1) // BLOCK

    def sweeper_capsule(self):
        """The sweep as the compiled loop calls it, in a capsule that keeps this object alive."""
        self.prepare(OBSERVED)
        self.sweeper.sweep, self.sweeper.rows, self.sweeper.n_coef = run_sweep, &self.sweep, self.sweep.layout.n_coef
        return capsule_of(&self.sweeper, self)

    def sums(self, given):
        """The fused sweep, for an engine.sums.Request. The result is laid out as in sums.pxd."""
        cdef Request request = self.prepare_for(given)
        cdef cnp.ndarray sums = new_vector(sums_length(self.sweep.layout.n_coef, request.want))
        cdef double* out = data(sums)
        with nogil:
            run_sweep(&self.sweep, &request, out)
        return sums

    def sums_of_terms(self, given, cnp.ndarray eta not None, cnp.ndarray terms not None):
        """The same sums from row terms worked out elsewhere: five rows, in the order of families.Terms."""
        cdef Request request = self.prepare_for(given)
        cdef Py_ssize_t b, n, start, n_rows = self.block.n_rows
        cdef const double* predictor = doubles(eta, n_rows)
        cdef const double* values = doubles(terms, 5 * n_rows)
        cdef cnp.ndarray sums = new_vector(sums_length(self.sweep.layout.n_coef, request.want))
        cdef double* out = data(sums)
        cdef RowValues rows
        with nogil:
            start_request(&self.sweep, &request, out)
            for b in range(self.n_blocks()):
                start, n = b * BLOCK, self.length(b * BLOCK)
                visit(&self.sweep, start, n)
                read_observations(&self.sweep.observations, start, n, &rows)
                read_padded(predictor + start, n, rows.eta)
                if not check_domain(&self.sweep.model, &rows, self.block.padded, out):
                    break
                add_given_terms(&self.sweep.model, &rows, values + start, n_rows, n, request.want, out)
                add_block(&self.sweep, &request, &rows, out)
            collect_sums(&self.sweep, request.want != SCORE_ONLY, out)
        return sums

    def predict(self, cnp.ndarray coef not None, bint means=False):
        """X coef, plus the chunk's offset if there is a chunk. A matrix gives one result per row of it.

        With `means`, the model's link is inverted too, and a row with no valid mean gets NaN.
        """
        cdef Py_ssize_t b, k, n, p = self.sweep.layout.n_coef, n_rows = self.block.n_rows
        cdef Py_ssize_t count = coef.shape[0] if coef.ndim == 2 else 1
        cdef const double* at = doubles(coef, count * p)
        cdef cnp.ndarray eta = new_vector(count * n_rows)
        cdef double* out = data(eta)
        cdef double part[BLOCK]
        cdef bint in_place = count == 1 and (self.block.plain_rows or self.sweep.layout.lines.starts != NULL)
        with nogil:
            for b in range(self.n_blocks()):
                n = self.length(b * BLOCK)
                for k in range(count):
                    if b == 0 or count > 1:
                        spread(&self.sweep.layout, at + k * p, self.sweep.coef)
                    predict_rows(&self.sweep, b * BLOCK, n, part, in_place)
                    if means:
                        invert_link(&self.sweep.model, part, n)
                    convert(<const double*>part, sizeof(double), n, 0.0, out + k * n_rows + b * BLOCK)
        return eta.reshape(count, n_rows) if coef.ndim == 2 else eta

    def figures(self, cnp.ndarray coef not None, Py_ssize_t first, Py_ssize_t stop):
        """A range of each row's figures, which codes.RowFigure lists, and the deviance: NaN if any eta is invalid."""
        self.prepare(SCORE_ONLY)
        if not 0 <= first <= stop <= <int>N_ROW_FIGURES:
            raise ValueError(f"There are {<int>N_ROW_FIGURES} figures.")
        cdef Py_ssize_t b, k, n, n_rows = self.block.n_rows
        cdef cnp.npy_intp[2] shape = [stop - first, n_rows]
        cdef cnp.ndarray result = cnp.PyArray_EMPTY(2, shape, cnp.NPY_FLOAT64, 0)
        cdef double* out = data(result)
        cdef double values[<int>N_ROW_FIGURES][BLOCK]
        cdef double totals[<int>N_TOTALS]
        cdef RowValues rows
        spread(&self.sweep.layout, doubles(coef, self.sweep.layout.n_coef), self.sweep.coef)
        with nogil:
            start_totals(totals)
            for b in range(self.n_blocks()):
                n = self.length(b * BLOCK)
                read_observations(&self.sweep.observations, b * BLOCK, n, &rows)
                predict_rows(&self.sweep, b * BLOCK, n, rows.eta, False)
                for k in range(first, min(stop, <Py_ssize_t>TERMS)):
                    convert(<const double*>rows.eta, sizeof(double), n, 0.0, values[k])
                    if k == <int>MEAN:
                        invert_link(&self.sweep.model, values[k], n)
                if check_domain(&self.sweep.model, &rows, self.block.padded, totals):
                    add_row_terms(&self.sweep.model, &rows, self.block.padded, SCORE_ONLY, totals,
                                  &values[<int>TERMS][0] if stop > <int>TERMS else NULL, self.block.ahead)
                else:
                    memset(values[<int>TERMS], 0, 5 * BLOCK * sizeof(double))
                for k in range(first, stop):
                    convert(<const double*>values[k], sizeof(double), n, 0.0, out + (k - first) * n_rows + b * BLOCK)
        return result, NAN if totals[<int>INVALID] else totals[<int>DEVIANCE]

    def accumulate(self, values=None, weights=None):
        """X' values and X' diag(weights) X; each is None where its argument is."""
        cdef Py_ssize_t b, p = self.sweep.layout.n_coef
        cdef const double* first = doubles(values, self.block.n_rows)
        cdef const double* second = doubles(weights, self.block.n_rows)
        cdef cnp.ndarray sums = new_vector(sums_length(p, OBSERVED if second else SCORE_ONLY))
        cdef double* out = data(sums)
        cdef double part[BLOCK]
        if second:
            self.gram()
        with nogil:
            start_sums(&self.sweep, second != NULL)
            for b in range(self.n_blocks()):
                visit(&self.sweep, b * BLOCK, self.length(b * BLOCK))
                if first:
                    read_padded(first + b * BLOCK, self.block.n, part)
                    add_score(self.block, part, self.sweep.score)
                if second:
                    read_padded(second + b * BLOCK, self.block.n, part)
                    add_gram(self.block, part, self.sweep.panel, self.sweep.gram)
            collect_sums(&self.sweep, second != NULL, out)
        b = sums_length(p, SCORE_ONLY)
        return sums[b - p:b] if first else None, sums[b:].reshape(p, p) if second else None

    def squares(self, cnp.ndarray weights not None):
        """The diagonal of X' diag(weights) X."""
        cdef Py_ssize_t b
        cdef const double* given = doubles(weights, self.block.n_rows)
        cdef cnp.ndarray sums = new_matrix(1, self.block.n_slots)
        cdef double* out = data(sums)
        cdef double part[BLOCK]
        with nogil:
            for b in range(self.n_blocks()):
                visit(&self.sweep, b * BLOCK, self.length(b * BLOCK))
                read_padded(given + b * BLOCK, self.block.n, part)
                add_squares(self.block, part, self.sweep.panel, out)
        return self.by_coefficient(sums)[0]

    def quadratic(self, cnp.ndarray matrix not None):
        """x' M x for each row, for a symmetric M."""
        cdef Py_ssize_t b, p = self.sweep.layout.n_coef
        cdef const double* given = doubles(matrix, p * p)
        cdef double* by_slot = self.gram()
        cdef cnp.ndarray forms = new_vector(self.block.n_rows)
        cdef double* out = data(forms)
        with nogil:
            spread_matrix(&self.sweep.layout, given, by_slot)
            for b in range(self.n_blocks()):
                visit(&self.sweep, b * BLOCK, self.length(b * BLOCK))
                quadratic_form(self.block, by_slot, out + b * BLOCK)
        return forms

    cdef cnp.ndarray by_coefficient(self, cnp.ndarray by_slot):
        cdef cnp.npy_intp p = self.sweep.layout.n_coef
        return by_slot.take(cnp.PyArray_SimpleNewFromData(1, &p, cnp.NPY_INT32, self.sweep.layout.slots), axis=-1)

    def take(self, cnp.ndarray positions not None):
        """The rows at these int64 positions, as a dense matrix."""
        cdef Py_ssize_t k, count = len(positions)
        cdef const cnp.int64_t* wanted = <cnp.int64_t*>checked(positions, cnp.NPY_INT64, count)
        cdef cnp.ndarray rows = new_matrix(count, self.block.n_slots)
        for k in range(count):
            if not 0 <= wanted[k] < self.block.n_rows:
                raise IndexError(f"There is no row {wanted[k]}.")
            visit(&self.sweep, wanted[k], 1)
            add_row(self.block, 0, 1.0, data(rows) + k * self.block.n_slots)
        return self.by_coefficient(rows)

    def scatter(self, cnp.ndarray positions not None, cnp.ndarray out not None):
        """Write the rows into a dense matrix of columns x places, at these int32 positions."""
        cdef Py_ssize_t b, r, j, p = self.sweep.layout.n_coef, n_places = out.size // max(p, 1)
        cdef const int* at = integers(positions, self.block.n_rows)
        cdef const int* slots = self.sweep.layout.slots
        cdef double* columns = doubles(out, p * n_places)
        cdef double* row = self.sweep.score
        if p and self.block.n_rows and not 0 <= positions.min() <= positions.max() < n_places:
            raise IndexError(f"There are {n_places} places.")
        with nogil:
            for b in range(self.n_blocks()):
                visit(&self.sweep, b * BLOCK, self.length(b * BLOCK))
                if self.block.n_dense == p:  # all are in the tile
                    for j in range(p):
                        for r in range(self.block.n):
                            columns[j * n_places + at[r]] = self.block.tile[slots[j] * TILE_STRIDE + r]
                else:
                    for r in range(self.block.n):
                        memset(row, 0, self.block.n_all_slots * sizeof(double))
                        add_row(self.block, r, 1.0, row)
                        for j in range(p):
                            columns[j * n_places + at[r]] = row[slots[j]]
                at += BLOCK

    def group_sums(self, cnp.ndarray values not None, cnp.ndarray groups not None, Py_ssize_t n_groups):
        """The sum of value * x over the rows of each group, given as int64 codes; other codes are skipped."""
        cdef Py_ssize_t b, r, row, count, n_slots = self.block.n_slots
        cdef Py_ssize_t chosen[BLOCK]
        cdef const double* factors = doubles(values, self.block.n_rows)
        cdef const cnp.int64_t* codes = <cnp.int64_t*>checked(groups, cnp.NPY_INT64, self.block.n_rows)
        cdef cnp.ndarray sums = new_matrix(n_groups, self.block.n_slots)
        cdef double* out = data(sums)
        with nogil:
            for b in range(self.n_blocks()):
                count = 0
                for r in range(self.length(b * BLOCK)):  # without a branch, which scattered codes would defeat
                    chosen[count] = r
                    count += <size_t>codes[b * BLOCK + r] < <size_t>n_groups
                if count:
                    visit(&self.sweep, b * BLOCK, self.length(b * BLOCK))
                for r in range(count if n_groups * n_slots > 100_000 else 0):  # so that the cache misses overlap
                    fetch(<const char*>(out + codes[b * BLOCK + chosen[r]] * n_slots),
                          (self.block.n_dense + 2) * sizeof(double))
                for r in range(count):
                    row = b * BLOCK + chosen[r]
                    add_row(self.block, chosen[r], factors[row], out + codes[row] * n_slots)
        return self.by_coefficient(sums)

    def extents(self):
        """The largest |x| in each column, over the chunk's present rows."""
        cdef cnp.ndarray largest = new_matrix(1, self.block.n_slots)
        cdef double* out = data(largest)
        cdef Py_ssize_t start = 0
        cdef RowValues rows
        if not self.has_chunk:
            raise ValueError("This pass needs a chunk.")
        with nogil:
            while start < self.block.n_rows:
                if read_observations(&self.sweep.observations, start, self.length(start), &rows):
                    visit(&self.sweep, start, self.length(start))
                    raise_extents(self.block, rows.weights, True, out)
                start += BLOCK * self.sweep.every
        return self.by_coefficient(largest)[0]

    def centres(self):
        """The mean of each dense column over about 64 evenly spread present rows, and zero for other columns.

        A column with a zero in those rows gets zero too: centring could gain little, and would smear an indicator's
        rounding over the rows of other levels.
        """
        cdef Py_ssize_t j, row, start = 0, count = 0, step = max(1, self.block.n_rows // 64)
        cdef const double* weights = self.sweep.observations.weights
        cdef const double* repeats = self.sweep.observations.freq_weights
        cdef cnp.ndarray centres = new_vector(self.sweep.layout.n_coef)
        start_sums(&self.sweep, False)
        while start < self.block.n_rows:
            if weights and weights[start] == 0 or repeats and repeats[start] == 0:
                start += 1
                continue
            row = start if self.block.n_rows <= BLOCK else 0
            visit(&self.sweep, start - row, self.block.n_rows if self.block.n_rows <= BLOCK else 1)
            for j in range(self.block.n_read):
                self.sweep.score[j] += self.block.tile[j * TILE_STRIDE + row] or NAN
            start, count = start + step, count + 1
        for j in range(self.sweep.layout.n_coef):
            start = self.sweep.layout.slots[j]
            data(centres)[j] = self.sweep.score[start] / count if 0 < start < self.block.n_read else 0
            if isnan(data(centres)[j]):
                data(centres)[j] = 0
        return centres


def merge_sums(cnp.ndarray total not None, cnp.ndarray part not None, Py_ssize_t n_coef):
    """The sums of two chunks together."""
    cdef Py_ssize_t size = max(len(total), sums_length(max(n_coef, 0), SCORE_ONLY))
    cdef const double* first = doubles(total, size)
    cdef const double* second = doubles(part, size)
    cdef cnp.ndarray merged = new_vector(size)
    cdef double* out = data(merged)
    memcpy(out, first, size * sizeof(double))
    add_sums(out, second, max(n_coef, 0), size)
    return merged
