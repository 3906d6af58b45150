"""Run the loop on model after model of one design, without the GIL."""

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.string cimport memcpy, memset

from arrays cimport checked, data, doubles, new_matrix
from block cimport Strided
from cholesky cimport Cholesky, new_rows, whiten_rows
from codes cimport CONVERGED, PEARSON
from loop cimport run_loop
from observations cimport Observations
from state cimport Loop, total
from sums cimport Sweeper
from sweep cimport Sweep
from tally cimport TALLY_LENGTH, tally_rows
from vectors cimport dot
from workspace cimport allocate_loop, read_goal, read_traits

cnp.import_array()

cdef enum:  # what is reported of each model, after its coefficients and their variances
    OUT_DEVIANCE, OUT_PEARSON, OUT_N_ITER, OUT_SETTLED, N_FIGURES

cdef struct PerModel:
    const double* values
    Py_ssize_t step  # from one model to the next; 0 where they share their values

cdef struct Batch:
    PerModel y, weights, freq_weights, offset


cdef PerModel parse_values(cnp.ndarray values, Py_ssize_t n_models, Py_ssize_t n_rows) except *:
    if values is None or values.ndim == 1:
        return PerModel(doubles(values, n_rows), 0)
    return PerModel(doubles(values, n_models * n_rows), n_rows)


cdef Batch parse_batch(batch, Py_ssize_t n_models, Py_ssize_t n_rows) except *:
    if batch.y is None:
        raise ValueError("A batch of models needs responses.")
    return Batch(parse_values(batch.y, n_models, n_rows), parse_values(batch.weights, n_models, n_rows),
                 parse_values(batch.freq_weights, n_models, n_rows), parse_values(batch.offset, n_models, n_rows))


cdef inline const double* values_of(PerModel given, Py_ssize_t k) noexcept nogil:
    return given.values + k * given.step


cdef inline Observations observations_of(const Batch* batch, Py_ssize_t k) noexcept nogil:
    cdef Strided y = Strided(<const char*>values_of(batch.y, k), sizeof(double), cnp.NPY_FLOAT64)
    return Observations(y, values_of(batch.weights, k), values_of(batch.freq_weights, k), values_of(batch.offset, k))


def tallies(batch, Py_ssize_t n_models, Py_ssize_t n_rows):
    """One row of the figures of data.tally.Tally for each model."""
    cdef Batch values = parse_batch(batch, n_models, n_rows)
    cdef cnp.ndarray figures = new_matrix(n_models, TALLY_LENGTH)
    cdef double* out = data(figures)
    cdef Observations observations
    cdef Py_ssize_t k
    with nogil:
        for k in range(n_models):
            observations = observations_of(&values, k)
            tally_rows(&observations, n_rows, 1, out + k * TALLY_LENGTH)
    return figures


cdef int report(
    const Loop* loop, const double* to_user, Py_ssize_t n_columns, double* work, double* out
) except -1 nogil:
    """The user's coefficient b' coef has the variance |L^-1 b|^2, so no inverse need be formed."""
    cdef const Cholesky* factor = &loop.stepper.factor
    cdef Py_ssize_t j, p = factor.p
    for j in range(n_columns):
        out[j] = dot(to_user + j * p, loop.solution, p)
        memcpy(work + j * factor.stride, to_user + j * p, p * sizeof(double))
    whiten_rows(factor, work, n_columns, False)
    for j in range(n_columns):
        out[n_columns + j] = dot(work + j * factor.stride, work + j * factor.stride, p)
    out += 2 * n_columns
    out[<int>OUT_DEVIANCE], out[<int>OUT_PEARSON] = loop.deviance, total(&loop.here, PEARSON)
    out[<int>OUT_N_ITER], out[<int>OUT_SETTLED] = loop.counts.iterations, 1
    return 0


def fit_models(sweeper, batch, cnp.ndarray starts not None, cnp.ndarray wanted not None, traits, goal, shift,
               cnp.ndarray to_user not None, double sound_ratio):
    """Fit each model in the mask `wanted` from its row of `starts`.

    `sweeper` is the capsule of a Rows that no other thread is using. Each model gets a row of user coefficients,
    their unscaled variances, the deviance, Pearson's statistic, the steps taken and a 1. The row is all zeros unless
    the model converged to a finite, well-conditioned optimum.
    """
    cdef Loop loop
    memset(&loop, 0, sizeof(loop))
    loop.sweeper = (<Sweeper*>PyCapsule_GetPointer(sweeper, "glmfast.Sweeper"))[0]
    cdef Sweep* sweep = <Sweep*>loop.sweeper.rows
    cdef Observations own = sweep.observations
    cdef Py_ssize_t k, p = loop.sweeper.n_coef, n_models = len(starts), n_columns = len(to_user)
    cdef Py_ssize_t width = 2 * n_columns + N_FIGURES
    cdef Batch values = parse_batch(batch, n_models, sweep.layout.block.n_rows)
    cdef const double* first = doubles(starts, n_models * p)
    cdef const double* change = doubles(to_user, n_columns * p)
    cdef const cnp.npy_bool* chosen = <cnp.npy_bool*>checked(wanted, cnp.NPY_BOOL, n_models)
    cdef cnp.ndarray results = new_matrix(n_models, width)
    cdef double* out = data(results)
    cdef list owners = []
    allocate_loop(&loop, p, owners)
    loop.traits, loop.goal, loop.stepper.shift = read_traits(traits), read_goal(goal), doubles(shift, p)
    cdef double* work = new_rows(&loop.stepper.factor, n_columns, owners)
    with nogil:
        for k in range(n_models):
            if not chosen[k]:
                continue
            sweep.observations = observations_of(&values, k)
            memcpy(loop.here.coef, first + k * p, p * sizeof(double))
            if (run_loop(&loop, NULL, 0, True) == CONVERGED and loop.movement <= loop.goal.row_tol
                    and loop.stepper.factor.least_ratio > sound_ratio):
                report(&loop, change, n_columns, work, out + k * width)
        sweep.observations = own
    return results
