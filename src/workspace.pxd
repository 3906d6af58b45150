# Set the loop up from Python's records.

from arrays cimport scratch
from cholesky cimport SPARE_ROWS, allocate_factor
from codes cimport OBSERVED, SCORE_ONLY, Curvature, Want
from secant cimport SECANT_VECTORS
from state cimport Goal, Loop, Traits
from step cimport is_dense
from sums cimport sums_length


cdef inline Traits read_traits(object given) except *:
    cdef Traits out
    out.eta_lower, out.eta_upper = given.predictors
    out.finite_lower, out.finite_upper = given.finite
    out.unit, out.share, out.near = given.unit, given.share, given.near
    out.curvature = <Curvature><int>given.curvature
    out.information_cost, out.free_blocks = given.information_cost, given.free_blocks
    return out


cdef inline Goal read_goal(object given) except *:
    cdef Goal out
    out.tol, out.row_tol, out.skip_tol, out.max_iter = given.tol, given.row_tol, given.skip_tol, given.max_iter
    out.final, out.patience, out.stride = <Want><int>given.final, given.patience, given.stride
    return out


cdef inline void allocate_loop(Loop* loop, Py_ssize_t p, list owners) except *:
    """Give a loop, which is zeroed but for any structure, its working memory."""
    cdef Py_ssize_t length = sums_length(p, SCORE_ONLY), square = 0
    loop.stepper.p = p
    if is_dense(&loop.stepper):
        allocate_factor(&loop.stepper.factor, p, owners)
        # Either set of sums has room for invert() to work in.
        length, square = max(sums_length(p, OBSERVED), (p + SPARE_ROWS) * loop.stepper.factor.stride), p * p
    else:
        loop.stepper.factor.diagonal = <double*>scratch(owners, p * sizeof(double))
    loop.here.coef = <double*>scratch(owners, (10 * p + 2 * length + square) * sizeof(double))
    loop.secants.vectors = <double*>scratch(owners, SECANT_VECTORS * p * is_dense(&loop.stepper) * sizeof(double))
    loop.trial.coef = loop.here.coef + p
    loop.solution = loop.trial.coef + p
    loop.step.move = loop.solution + p
    loop.step.taken = loop.step.move + p
    loop.extents = loop.step.taken + p
    loop.floors = loop.extents + p
    loop.spare = loop.floors + p
    loop.stepper.gradient = loop.spare + 2 * p
    loop.here.sums = loop.stepper.gradient + p
    loop.trial.sums = loop.here.sums + length
    loop.reference = loop.trial.sums + length
