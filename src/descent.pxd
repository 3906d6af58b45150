# The lasso step: minimise -gradient . move + move' H move / 2 + weights . |coef + move|.
#
# Coordinate descent finds which coefficients are zero, but crawls on correlated columns. So whenever it has spent
# about what a Cholesky factor costs, the nonzero coefficients are solved for exactly.

from libc.math cimport copysign, fabs, sqrt
from libc.string cimport memcpy, memset

from arrays cimport scratch
from cholesky cimport Cholesky, allocate_factor, decompose, unwhiten, whiten, whiten_rows
from vectors cimport add_multiple, dot

cdef enum:
    MOST_DROPS = 128  # coefficients that may reach zero before the rest are factored again

cdef struct Lasso:
    Py_ssize_t p
    const double* weights  # NULL for no lasso
    double* hessian
    double* target  # coef + move
    double* residual  # gradient - H move
    double* signs
    double* work  # four vectors
    double* dropped  # an orthonormal basis of the whitened directions of the coefficients that have reached zero
    Cholesky support  # the factor of H on the columns in `members`
    Py_ssize_t* members
    bint factored
    bint has_target  # from the last step


cdef inline void allocate_lasso(Lasso* lasso, Py_ssize_t p, list owners) except *:
    lasso.p, lasso.hessian = p, <double*>scratch(owners, (p + 7 + min(p, <Py_ssize_t>MOST_DROPS)) * p * sizeof(double))
    lasso.target = lasso.hessian + p * p
    lasso.residual, lasso.signs, lasso.work = lasso.target + p, lasso.target + 2 * p, lasso.target + 3 * p
    lasso.dropped = lasso.work + 4 * p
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
    """A penalised coefficient that would change sign stops at zero, and one that is there stays."""
    cdef Py_ssize_t i, j
    cdef double value
    for i in range(lasso.support.p):
        j = lasso.members[i]
        value = lasso.target[j] + length * move[i]
        if lasso.weights[j] > 0 and (lasso.target[j] == 0 or value / lasso.target[j] < 1e-14):
            value = 0
        set_coordinate(lasso, j, value)


cdef inline double first_zero(const Lasso* lasso, const double* move, Py_ssize_t* first) noexcept nogil:
    """The share of the move at which the `first` penalised coefficient reaches zero, or 1."""
    cdef Py_ssize_t i, j
    cdef double length = 1
    for i in range(lasso.support.p):
        j = lasso.members[i]
        if lasso.weights[j] > 0 and move[i] * lasso.target[j] < 0 and -lasso.target[j] / move[i] < length:
            length, first[0] = -lasso.target[j] / move[i], i
    return length


cdef inline bint leaps(Lasso* lasso, const double* coef, const double* gradient, const double* move) noexcept nogil:
    """Going all the way settles many signs at once. Do so if it is downhill."""
    cdef double before = model_value(lasso, coef, gradient)
    cdef double* saved = lasso.work + 2 * lasso.p
    memcpy(saved, lasso.target, 2 * lasso.p * sizeof(double))
    move_support(lasso, move, 1)
    if model_value(lasso, coef, gradient) < before:
        return True
    memcpy(lasso.target, saved, 2 * lasso.p * sizeof(double))
    return False


cdef inline void drop(Lasso* lasso, Py_ssize_t i, Py_ssize_t n_dropped, double* whitened) noexcept nogil:
    """Take the part that would move one more member out of a whitened move, which spares a new factor."""
    cdef Py_ssize_t k, _, count = lasso.support.p
    cdef double* unit = lasso.work + 2 * lasso.p
    cdef double* normal = lasso.dropped + n_dropped * count
    memset(unit, 0, count * sizeof(double))
    unit[i] = 1
    whiten(&lasso.support, unit, normal)
    for _ in range(2):  # as in projection.split_normal
        for k in range(n_dropped):
            add_multiple(normal, -dot(lasso.dropped + k * count, normal, count), lasso.dropped + k * count, count)
    cdef double length = sqrt(dot(normal, normal, count))
    for k in range(count if length > 0 else 0):
        normal[k] /= length
    add_multiple(whitened, -dot(normal, whitened, count), normal, count)


cdef inline bint solve_support(Lasso* lasso, const double* coef, const double* gradient) noexcept nogil:
    """Go to the minimum for the present signs, leaving behind any coefficient that reaches zero. False if one did."""
    cdef Py_ssize_t i, j, n_dropped, first = 0, count = lasso.support.p
    cdef double* move = lasso.work
    cdef double* whitened = lasso.work + lasso.p
    cdef double length
    for i in range(count):
        j = lasso.members[i]
        move[i] = lasso.residual[j] - copysign(lasso.weights[j], lasso.target[j])
    whiten(&lasso.support, move, whitened)
    for n_dropped in range(min(count, <Py_ssize_t>MOST_DROPS)):
        memcpy(move, whitened, count * sizeof(double))
        unwhiten(&lasso.support, move)
        length = first_zero(lasso, move, &first)
        if length < 1 and n_dropped == 0 and leaps(lasso, coef, gradient, move):
            break
        move_support(lasso, move, length)
        if length == 1:
            return n_dropped == 0
        for i in range(count):
            whitened[i] *= 1 - length
        drop(lasso, first, n_dropped, whitened)
    return count == 0


cdef inline int convexify_zeros(Lasso* lasso, double* rows) except -1 nogil:
    """Make an indefinite matrix definite, leaving Newton's step on the last target's support exact; 0 if none is.

    What the support does not explain of the other columns keeps only the size of its diagonal. `rows` has room for a
    factor.
    """
    cdef Py_ssize_t i, j, k, p = lasso.p, count = find_support(lasso), stride = lasso.support.stride, n_zeros = 0
    cdef Py_ssize_t* zeros = lasso.members + count
    cdef double explained
    factor_support(lasso, count)
    lasso.factored = False
    if lasso.support.n_skipped or lasso.support.least_ratio < 1e-10:
        return 0
    for j in range(p):
        if lasso.target[j] == 0 and lasso.weights[j] > 0:
            for k in range(count):
                rows[n_zeros * stride + k] = lasso.hessian[j * p + lasso.members[k]]
            zeros[n_zeros], n_zeros = j, n_zeros + 1
    whiten_rows(&lasso.support, rows, n_zeros, False)
    for i in range(n_zeros):
        for k in range(i + 1):
            explained = dot(rows + i * stride, rows + k * stride, count)
            if k == i:
                explained += fabs(lasso.hessian[zeros[i] * (p + 1)] - explained) + 1e-9 * explained
            lasso.hessian[zeros[i] * p + zeros[k]] = lasso.hessian[zeros[k] * p + zeros[i]] = explained
    return 1


cdef inline void bend_flat_columns(Lasso* lasso, const double* gradient) noexcept nogil:
    """The likelihood can be a straight slope, as for a level with no events. A slight bend sends it to the edge."""
    cdef Py_ssize_t j
    for j in range(lasso.p):
        if lasso.hessian[j * (lasso.p + 1)] <= 0 and fabs(gradient[j]) > lasso.weights[j]:
            lasso.hessian[j * (lasso.p + 1)], lasso.factored = 1e-8 * gradient[j] * gradient[j], False


cdef inline double descend(Lasso* lasso, const double* coef, const double* gradient, double* move) except -1 nogil:
    """Fill `move`, and return move' H move."""
    cdef Py_ssize_t j, count, p = lasso.p, n_cycles = 0, _
    cdef double moved, total = 0
    cdef bint reshaped, solved = False
    lasso.has_target = True
    bend_flat_columns(lasso, gradient)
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
