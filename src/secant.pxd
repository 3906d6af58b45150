# Steps on an old or estimated information, corrected by what the steps since have shown: limited-memory BFGS.
#
# The exit check never believes such a step, so this changes how soon the loop gets there, and not where.

from libc.string cimport memcpy

from cholesky cimport unwhiten, whiten
from step cimport Step, Stepper
from vectors cimport add_multiple, dot

cdef enum:
    MOST_SECANTS = 8
    SECANT_VECTORS = 2 * MOST_SECANTS + 3

cdef struct Secants:
    int n  # pairs of a move and the fall in the gradient along it
    bint begun  # the slot after those holds the last coefficients and gradient
    double* vectors


cdef inline void forget(Secants* secants) noexcept nogil:
    secants.n, secants.begun = 0, False


cdef inline void learn(Secants* secants, const double* coef, const double* gradient, Py_ssize_t p) noexcept nogil:
    """A curvature far from the one that the move was made on is rounding, or the objective is far from quadratic."""
    cdef double* move = secants.vectors + 2 * secants.n * p
    cdef double* fall = move + p
    cdef double expected
    cdef Py_ssize_t j
    if secants.begun and secants.n < MOST_SECANTS:
        for j in range(p):
            move[j] = coef[j] - move[j]
        expected = dot(move, fall, p)
        add_multiple(fall, -1.0, gradient, p)
        secants.n += 0 < 0.2 * expected < dot(move, fall, p) < 5 * expected
    memcpy(secants.vectors + 2 * secants.n * p, coef, p * sizeof(double))
    memcpy(secants.vectors + (2 * secants.n + 1) * p, gradient, p * sizeof(double))
    secants.begun = True


cdef inline void correct_step(Secants* secants, const Stepper* stepper, const double* coef, Step* step) noexcept nogil:
    """For a step that find_step has just worked out, with no lasso or constraint."""
    cdef Py_ssize_t k, p = stepper.p
    cdef double* pull = secants.vectors + (SECANT_VECTORS - 1) * p
    cdef const double* move
    cdef double shares[MOST_SECANTS]
    learn(secants, coef, stepper.gradient, p)
    if secants.n == 0:
        return
    memcpy(pull, stepper.gradient, p * sizeof(double))
    for k in range(secants.n - 1, -1, -1):
        move = secants.vectors + 2 * k * p
        shares[k] = dot(move, pull, p) / dot(move, move + p, p)
        add_multiple(pull, -shares[k], move + p, p)
    whiten(&stepper.factor, pull, step.move)
    unwhiten(&stepper.factor, step.move)
    for k in range(secants.n):
        move = secants.vectors + 2 * k * p
        add_multiple(step.move, shares[k] - dot(move + p, step.move, p) / dot(move, move + p, p), move, p)
    step.size = step.gain = dot(step.move, stepper.gradient, p)
