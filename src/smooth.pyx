"""What choosing the smoothness needs beyond a fit: one more pass over the rows, and sums over the penalties."""

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport log

from arrays cimport as_doubles, data, doubles, new_matrix, new_vector
from block cimport BLOCK
from codes cimport N_TOTALS, SCORE_ONLY
from families cimport detail_needed
from layout cimport spread, spread_matrix
from links cimport Mean, mean_of
from observations cimport Model, RowValues, check_domain, read_observations, read_padded, start_totals
from products cimport add_score, quadratic_form
from simd cimport LANES, Vec, load, select, store
from sums cimport Sweeper, score_in, sums_length
from sweep cimport Sweep, collect_sums, predict_rows, start_sums
from third cimport observed_slope
from vectors cimport add_multiple, dot

cnp.import_array()


cdef inline void fill_slopes(const Model* model, const RowValues* rows, Py_ssize_t padded, double* out) noexcept nogil:
    cdef Mean mean
    cdef Vec eta
    cdef Py_ssize_t k, at
    for k in range(padded // LANES):
        at = k * LANES
        eta = load(rows.eta + at)
        mean_of(model.link, eta, detail_needed(model.family), &mean)
        store(out + at, observed_slope(model.link, model.family, load(rows.y + at), load(rows.prior + at), eta, &mean))


def determinant_slope(capsule, cnp.ndarray coef not None, cnp.ndarray covariance not None, more=None, given=None):
    """X' times each row's variance, x' covariance x + `more`, times the slope of its weight.

    `capsule` is a Rows.sweeper_capsule(). For formulas in Python the slopes are `given`, per unit of weight.
    """
    cdef Sweep* sweep = <Sweep*>(<Sweeper*>PyCapsule_GetPointer(capsule, "glmfast.Sweeper")).rows
    cdef Py_ssize_t b, k, n, p = sweep.layout.n_coef, n_rows = sweep.layout.block.n_rows
    cdef const double* at = doubles(coef, p)
    cdef const double* matrix = doubles(covariance, p * p)
    cdef const double* added = doubles(more, n_rows)
    cdef const double* written = doubles(given, n_rows)
    cdef cnp.ndarray sums = new_vector(sums_length(p, SCORE_ONLY))
    cdef double* out = data(sums)
    cdef double forms[BLOCK]
    cdef double slopes[BLOCK]
    cdef double totals[<int>N_TOTALS]
    cdef Vec weights
    cdef RowValues rows
    with nogil:
        spread(&sweep.layout, at, sweep.coef)
        spread_matrix(&sweep.layout, matrix, sweep.gram)
        start_sums(sweep, False)
        start_totals(totals)
        for b in range((n_rows + BLOCK - 1) // BLOCK):
            n = min(<Py_ssize_t>BLOCK, n_rows - b * BLOCK)
            read_observations(&sweep.observations, b * BLOCK, n, &rows)
            predict_rows(sweep, b * BLOCK, n, rows.eta, False)
            check_domain(&sweep.model, &rows, sweep.layout.block.padded, totals)
            if written:
                read_padded(written + b * BLOCK, n, slopes)
            else:
                fill_slopes(&sweep.model, &rows, sweep.layout.block.padded, slopes)
            quadratic_form(&sweep.layout.block, sweep.gram, forms)
            if added:
                add_multiple(forms, 1, added + b * BLOCK, n)
            for k in range(sweep.layout.block.padded // LANES):
                weights = load(rows.weights + k * LANES)
                store(slopes + k * LANES,
                      select(weights > 0.0, weights * load(slopes + k * LANES) * load(forms + k * LANES), Vec(0.0)))
            add_score(&sweep.layout.block, slopes, sweep.score)
        collect_sums(sweep, False, out)
    return sums[score_in(out, p) - out:]


def penalty_terms(cnp.ndarray parts not None, params, covariance, double dispersion):
    """What the criterion and its derivatives in the logarithms of the weights have of the penalties' `parts`.

    That is log|S|, the gradient and the Hessian at a fixed information and dispersion, each part's penalty over the
    dispersion, and minus the derivatives of the coefficients.
    """
    cdef Py_ssize_t count = len(parts), p = len(params), j, k, a
    cdef cnp.ndarray given = as_doubles(params), inverse = as_doubles(covariance), room = new_matrix(2, p)
    cdef cnp.ndarray gradient = new_matrix(1, count), hessian = new_matrix(count, count), sizes = new_matrix(1, count)
    cdef cnp.ndarray moves = new_matrix(count, p)
    cdef const double* diagonals = doubles(parts, count * p)
    cdef const double* coef = doubles(given, p)
    cdef const double* matrix = doubles(inverse, p * p)
    cdef const double* own
    cdef double* ridge = data(room)
    cdef double* line = ridge + p  # whose product with another part is an entry of the Hessian
    cdef double* move
    cdef double log_determinant = 0, share
    for k in range(count):
        add_multiple(ridge, 1, diagonals + k * p, p)
    for j in range(p):
        log_determinant += log(ridge[j]) if ridge[j] else 0
    for k in range(count):
        own, move = diagonals + k * p, data(moves) + k * p
        for j in range(p):
            line[j] = 0
        for j in range(p):
            if own[j]:
                share = own[j] / ridge[j]
                data(sizes)[k] += own[j] * coef[j] * coef[j] / dispersion
                data(gradient)[k] += (share - own[j] * matrix[j * (p + 1)]) / 2
                add_multiple(move, own[j] * coef[j], matrix + j * p, p)
                line[j] -= share / ridge[j] / 2
                for a in range(p):
                    line[a] += own[j] / 2 * matrix[j * p + a] * matrix[j * p + a]
        data(gradient)[k] -= data(sizes)[k] / 2
        for j in range(p):
            line[j] += move[j] * coef[j] / dispersion
        for j in range(k + 1):
            data(hessian)[k * count + j] = data(hessian)[j * count + k] = dot(line, diagonals + j * p, p)
    return log_determinant, gradient[0], hessian, sizes[0], moves
