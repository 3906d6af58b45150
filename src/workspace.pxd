# Set the loop up from Python's values.

from arrays cimport scratch
from cholesky cimport SPARE_ROWS, allocate_factor
from state cimport Loop, Settings
from sums cimport OBSERVED, Want, sums_length


cdef inline Settings parse_settings(tuple given) except *:
    cdef Settings out
    (out.eta_lower, out.eta_upper, out.canonical, out.constant_information, out.tol, out.max_iter,
     out.information_cost, out.cheap, out.patience, out.stop_damped, out.check_rank, final) = given
    out.rough, out.resumable = out.tol > 1e-3, False
    out.final = <Want><int>final
    return out


cdef inline void allocate_loop(Loop* loop, Py_ssize_t p, list owners) except *:
    """Give a zeroed loop its working memory."""
    loop.stepper.p = p
    allocate_factor(&loop.stepper.factor, p, owners)
    # Either set of sums has room for invert() to work in.
    cdef Py_ssize_t length = max(sums_length(p, OBSERVED), (p + SPARE_ROWS) * loop.stepper.factor.stride)
    loop.here.coef = <double*>scratch(owners, (4 * p + 2 * length + p * p) * sizeof(double))
    loop.trial.coef = loop.here.coef + p
    loop.step.move = loop.trial.coef + p
    loop.stepper.gradient = loop.step.move + p
    loop.here.sums = loop.stepper.gradient + p
    loop.trial.sums = loop.here.sums + length
    loop.reference = loop.trial.sums + length
