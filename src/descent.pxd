# The lasso step: minimise -gradient . move + move' H move / 2 + weights . |coef + move|.
#
# Coordinate descent finds which coefficients are zero, but crawls on correlated columns. So whenever it has spent
# about what a Cholesky factor costs, the nonzero coefficients are solved for exactly.

from libc.math cimport copysign, fabs
from libc.string cimport memcpy

from arrays cimport scratch
from cholesky cimport Cholesky, allocate_factor, decompose, unwhiten, whiten
from vectors cimport add_multiple, dot

cdef struct Lasso:
    Py_ssize_t p
    const double* weights  # NULL for no lasso
    double* hessian
    double* target  # coef + move
    double* residual  # gradient - H move
    double* signs
    double* work  # three vectors
    Cholesky support  # the factor of H on the columns in `members`
    Py_ssize_t* members
    bint factored


cdef inline void allocate_lasso(Lasso* lasso, Py_ssize_t p, list owners) except *:
    lasso.p, lasso.hessian = p, <double*>scratch(owners, (p * p + 6 * p) * sizeof(double))
    lasso.target = lasso.hessian + p * p
    lasso.residual, lasso.signs, lasso.work = lasso.target + p, lasso.target + 2 * p, lasso.target + 3 * p
    lasso.members = <Py_ssize_t*>scratch(owners, p * sizeof(Py_ssize_t))
    allocate_factor(&lasso.support, p, owners)


cdef inline double lasso_value(const Lasso* lasso, const double* coef) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t j
    for j in range(lasso.p if lasso.weights else 0):
        total += lasso.weights[j] * fabs(coef[j])
    return total


cdef inline void set_coordinate(Lasso* lasso, Py_ssize_t j, double value) noexcept nogil:
    if value != lasso.target[j]:
        add_multiple(lasso.residual, lasso.target[j] - value, lasso.hessian + j * lasso.p, lasso.p)
        lasso.target[j] = value


cdef inline double cycle(Lasso* lasso, bint* reshaped) noexcept nogil:
    """One pass over the coordinates. Returns how far it moved, and notes whether any sign changed."""
    cdef double moved = 0, curvature, pull, old, new
    cdef Py_ssize_t j
    reshaped[0] = False
    for j in range(lasso.p):
        curvature, old = lasso.hessian[j * (lasso.p + 1)], lasso.target[j]
        pull = lasso.residual[j] + curvature * old
        if fabs(pull) <= lasso.weights[j] * (1 + 1e-12):  # a tie, as between equal columns, stays at zero
            new = 0
        else:
            new = (pull - copysign(lasso.weights[j], pull)) / curvature if curvature > 0 else old
        reshaped[0] |= lasso.weights[j] > 0 and ((new > 0) != (old > 0) or (new < 0) != (old < 0))
        moved += curvature * (new - old) * (new - old)
        set_coordinate(lasso, j, new)
    return moved


cdef inline Py_ssize_t find_support(Lasso* lasso) noexcept nogil:
    cdef Py_ssize_t j, count = 0
    for j in range(lasso.p):
        if lasso.target[j] != 0 or lasso.weights[j] == 0:
            lasso.factored &= lasso.members[count] == j
            lasso.members[count] = j
            count += 1
    lasso.factored &= count == lasso.support.p
    return count


cdef inline int factor_support(Lasso* lasso, Py_ssize_t count) except -1 nogil:
    cdef Py_ssize_t i, k
    cdef double* row
    for i in range(count):
        row = lasso.support.lower + i * lasso.support.stride
        for k in range(i + 1):
            row[k] = lasso.hessian[lasso.members[i] * lasso.p + lasso.members[k]]
        row[i] *= 1 + 1e-11  # dependent columns then give a long move, which ends when one of them reaches zero
    lasso.support.p, lasso.factored = count, True
    return decompose(&lasso.support, 1e-14, NULL)


cdef inline double model_value(const Lasso* lasso, const double* coef, const double* gradient) noexcept nogil:
    cdef double total = lasso_value(lasso, lasso.target)
    cdef Py_ssize_t j
    for j in range(lasso.p):
        total -= 0.5 * (gradient[j] + lasso.residual[j]) * (lasso.target[j] - coef[j])
    return total


cdef inline void move_support(Lasso* lasso, const double* move, double length) noexcept nogil:
    """A penalised coefficient that would change sign stops at zero."""
    cdef Py_ssize_t i, j
    cdef double value
    for i in range(lasso.support.p):
        j = lasso.members[i]
        value = lasso.target[j] + length * move[i]
        set_coordinate(lasso, j, 0 if lasso.weights[j] > 0 and value / lasso.target[j] < 1e-14 else value)


cdef inline bint solve_support(Lasso* lasso, const double* coef, const double* gradient) noexcept nogil:
    """Go to the minimum for the present signs. False if a sign changed on the way."""
    cdef Py_ssize_t i, j, p = lasso.p
    cdef double* move = lasso.work
    cdef double* saved = lasso.work + p
    cdef double length = 1, before
    for i in range(lasso.support.p):
        j = lasso.members[i]
        saved[i] = lasso.residual[j] - copysign(lasso.weights[j], lasso.target[j])
    whiten(&lasso.support, saved, move)
    unwhiten(&lasso.support, move)
    for i in range(lasso.support.p):
        j = lasso.members[i]
        if lasso.weights[j] > 0 and move[i] * lasso.target[j] < 0:
            length = min(length, -lasso.target[j] / move[i])
    if length < 1:  # going all the way settles many signs at once, if it is downhill
        before = model_value(lasso, coef, gradient)
        memcpy(saved, lasso.target, 2 * p * sizeof(double))
        move_support(lasso, move, 1)
        if model_value(lasso, coef, gradient) < before:
            return False
        memcpy(lasso.target, saved, 2 * p * sizeof(double))
    move_support(lasso, move, length)
    return length == 1


cdef inline double descend(Lasso* lasso, const double* coef, const double* gradient, double* move) except -1 nogil:
    """Fill `move`, and return move' H move."""
    cdef Py_ssize_t j, count, p = lasso.p, n_cycles = 0, _
    cdef double moved, total = 0
    cdef bint reshaped, solved = False
    memcpy(lasso.target, coef, p * sizeof(double))
    memcpy(lasso.residual, gradient, p * sizeof(double))
    for _ in range(10_000):
        moved = cycle(lasso, &reshaped)
        total, n_cycles = total + moved, n_cycles + 1
        if solved and not reshaped or moved <= 1e-14 * total:
            break
        count, solved = find_support(lasso), False
        if lasso.factored or n_cycles > 2 + count // 60:
            if not lasso.factored:
                factor_support(lasso, count)
            solved, n_cycles = solve_support(lasso, coef, gradient), 0
    for j in range(p):
        move[j] = lasso.target[j] - coef[j]
        lasso.work[j] = gradient[j] - lasso.residual[j]
    return fabs(dot(move, lasso.work, p))
