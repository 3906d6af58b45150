# One step of the loop: the best move on the quadratic model of step.pxd, under its penalty and its constraints.

from libc.math cimport copysign, fabs
from libc.string cimport memcpy, memset

from cholesky cimport Cholesky, unwhiten, whiten, whiten_rows
from descent cimport Lasso, descend, factor_support
from projection cimport Polyhedron, project
from step cimport Constraints, Step, Stepper, descends, is_dense, set_gradient
from vectors cimport add_multiple, dot


cdef inline double slack_of(const Stepper* stepper, const double* coef, Py_ssize_t i) noexcept nogil:
    return dot(stepper.constraints.rows + i * stepper.p, coef, stepper.p) - stepper.constraints.limits[i]


cdef inline void set_polyhedron(Stepper* stepper, const double* coef, double approach, bint restore) noexcept nogil:
    """A row with a margin keeps at least `approach` of its slack; with `restore`, one well inside it moves out.

    Under a lasso only the columns in its `members` move, and each penalised one keeps to its sign.
    """
    cdef Constraints* constraints = &stepper.constraints
    cdef Polyhedron* shape = &constraints.shape
    cdef const Lasso* lasso = &stepper.lasso
    cdef Py_ssize_t i, j, p = stepper.p
    cdef double slack, margin
    shape.n, shape.p = constraints.n, lasso.support.p if lasso.weights else p
    for i in range(constraints.n):
        slack, margin = slack_of(stepper, coef, i), constraints.margins[i]
        shape.limits[i] = (max(margin, approach * slack) if margin > 0 else 0) - slack
        if i < constraints.n_equal or shape.limits[i] > 0 and not (restore and slack < margin / 2 and margin > 0):
            shape.limits[i] = 0
        for j in range(shape.p):
            shape.normals[i * shape.stride + j] = constraints.rows[i * p + (lasso.members[j] if lasso.weights else j)]
    for i in range(shape.p if lasso.weights else 0):
        j = lasso.members[i]
        memset(shape.normals + shape.n * shape.stride, 0, shape.p * sizeof(double))
        shape.normals[shape.n * shape.stride + i], shape.limits[shape.n] = lasso.signs[j], -lasso.signs[j] * coef[j]
        shape.n += 1


cdef inline int constrain(
    Stepper* stepper, const Cholesky* factor, const double* coef, const double* pull, double approach, Step* step
) except -1 nogil:
    """The move that `pull` asks for, projected onto the constraints, and its size."""
    cdef Constraints* constraints = &stepper.constraints
    cdef Polyhedron* shape = &constraints.shape
    cdef Py_ssize_t i, k
    for k in range(2):  # the second polyhedron is never empty: it holds the zero move
        whiten(factor, pull, step.move)
        set_polyhedron(stepper, coef, approach, k == 0)
        whiten_rows(factor, shape.normals, shape.n, False)
        if project(shape, step.move):
            break
    step.size, step.approaching = dot(step.move, step.move, factor.p), False
    unwhiten(factor, step.move)
    for k in range(shape.n_active):
        i = shape.active[k]
        if i < constraints.n and 0 < constraints.margins[i] < approach * slack_of(stepper, coef, i):
            step.approaching = True
    return 0


cdef inline int constrain_members(Stepper* stepper, const double* coef, double approach, Step* step) except -1 nogil:
    """Move the free coefficients, and those that have a sign. For fixed signs the lasso is linear."""
    cdef Lasso* lasso = &stepper.lasso
    cdef Py_ssize_t j, k, count = 0
    for j in range(stepper.p):
        if lasso.signs[j] != 0 or lasso.weights[j] == 0:
            lasso.members[count], lasso.work[count] = j, stepper.gradient[j] - lasso.signs[j] * lasso.weights[j]
            count += 1
    factor_support(lasso, count)
    constrain(stepper, &lasso.support, coef, lasso.work, approach, step)
    memcpy(lasso.work, step.move, count * sizeof(double))
    memset(step.move, 0, stepper.p * sizeof(double))
    for k in range(count):
        step.move[lasso.members[k]] = lasso.work[k]
    return 0


cdef inline bint flip_signs(Stepper* stepper) noexcept nogil:
    """Flip each sign that presses on zero harder than the penalty holds it; say whether there was any."""
    cdef Lasso* lasso = &stepper.lasso
    cdef const Polyhedron* shape = &stepper.constraints.shape
    cdef Py_ssize_t i, j, k
    cdef bint flipped = False
    for k in range(shape.n_active):
        i = shape.active[k]
        if i >= stepper.constraints.n:
            j = lasso.members[i - stepper.constraints.n]
            if shape.multipliers[k] > 2.000001 * lasso.weights[j] * shape.lengths[i]:
                lasso.signs[j], flipped = -lasso.signs[j], True
    return flipped


cdef inline bint give_signs(Stepper* stepper, const double* move) noexcept nogil:
    """The same for the coefficients that were held at zero. Only the hardest pressed join at once."""
    cdef Lasso* lasso = &stepper.lasso
    cdef const Polyhedron* shape = &stepper.constraints.shape
    cdef Py_ssize_t i, j, k, hardest, p = stepper.p
    cdef double* pull = lasso.residual
    cdef double* excess = lasso.work
    memcpy(pull, stepper.gradient, p * sizeof(double))
    for j in range(p):
        if move[j]:
            add_multiple(pull, -move[j], lasso.hessian + j * p, j)
        pull[j] -= dot(lasso.hessian + j * p, move, j + 1)
    for k in range(shape.n_active):
        i = shape.active[k]
        if i < stepper.constraints.n:
            add_multiple(pull, shape.multipliers[k] / shape.lengths[i], stepper.constraints.rows + i * p, p)
    for j in range(p):
        excess[j] = fabs(pull[j]) / lasso.weights[j] if lasso.signs[j] == 0 and lasso.weights[j] > 0 else 0
    for k in range(20 + lasso.support.p // 4):
        hardest = 0
        for j in range(p):
            if excess[j] > excess[hardest]:
                hardest = j
        if not excess[hardest] > 1 + 1e-9:
            return k > 0
        lasso.signs[hardest], excess[hardest] = copysign(1.0, pull[hardest]), 0
    return True


cdef inline void list_zeros(Stepper* stepper) noexcept nogil:
    """Leave every coefficient that the lasso holds at zero among the active constraints, as its column past n."""
    cdef const Lasso* lasso = &stepper.lasso
    cdef Polyhedron* shape = &stepper.constraints.shape
    cdef Py_ssize_t j, k, n = stepper.constraints.n
    for k in range(shape.n_active):
        if shape.active[k] >= n:
            shape.active[k] = n + lasso.members[shape.active[k] - n]
    for j in range(stepper.p):
        if lasso.signs[j] == 0 and lasso.weights[j] > 0:
            shape.active[shape.n_active] = n + j
            shape.n_active += 1


cdef inline double gain_of(const Stepper* stepper, const double* coef, const double* move) noexcept nogil:
    cdef double gain = dot(move, stepper.gradient, stepper.p)
    cdef Py_ssize_t j
    for j in range(stepper.p if stepper.lasso.weights else 0):
        gain -= stepper.lasso.weights[j] * (fabs(coef[j] + move[j]) - fabs(coef[j]))
    return gain


cdef inline int constrain_lasso(
    Stepper* stepper, const double* coef, double approach, double settled, Step* step
) except -1 nogil:
    """Solve on the nonzero coefficients, and let in others until the rest are held at zero by their penalty.

    A step that is far too long to be the last need not be exact.
    """
    cdef Lasso* lasso = &stepper.lasso
    cdef Py_ssize_t j, _
    cdef double fall = 0, before
    for j in range(stepper.p):
        lasso.signs[j] = copysign(1.0, coef[j]) if lasso.weights[j] > 0 and coef[j] != 0 else 0
    for _ in range(100 + stepper.p):
        constrain_members(stepper, coef, approach, step)
        before, fall = fall, gain_of(stepper, coef, step.move) - step.size / 2
        if step.size > 1e6 * settled and 0 < fall < 1.05 * before:
            break
        if not (flip_signs(stepper) | give_signs(stepper, step.move)):
            break
    list_zeros(stepper)
    lasso.factored = lasso.has_target = False
    return 0


cdef inline bint is_within_margins(const Stepper* stepper, Py_ssize_t j, double change) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(stepper.constraints.n):
        if fabs(stepper.constraints.rows[i * stepper.p + j] * change) > 1e-3 * stepper.constraints.margins[i]:
            return False
    return True


cdef inline void land_on_zero(Stepper* stepper, const double* coef, Step* step) noexcept nogil:
    """Clear what rounding leaves of a zero: that of the move, or that of eta where rows on the edge pin it there."""
    cdef const double* diagonal = stepper.factor.diagonal
    cdef Py_ssize_t j
    cdef double eta_size = 0, left
    for j in range(stepper.p):
        eta_size += coef[j] * coef[j] * diagonal[j]
    for j in range(stepper.p):
        left = coef[j] + step.move[j]
        if stepper.lasso.weights[j] > 0 and left != 0 and (
                left * left * diagonal[j] <= 1e-18 * step.size
                or left * left * diagonal[j] <= 1e-26 * eta_size and is_within_margins(stepper, j, left)):
            step.move[j] = -coef[j]


cdef inline int find_step(
    Stepper* stepper, const double* coef, const double* score, double approach, double settled, Step* step
) except -1 nogil:
    cdef Lasso* lasso = &stepper.lasso
    step.approaching = False
    if not is_dense(stepper):
        stepper.structure.solve(stepper.structure.owner, score, settled, step)
        step.size = step.gain = dot(step.move, score, stepper.p)
        return 0
    set_gradient(stepper, coef, score)
    if descends(stepper):
        step.size = descend(lasso, coef, stepper.gradient, step.move)
    elif lasso.weights:
        constrain_lasso(stepper, coef, approach, settled, step)
        land_on_zero(stepper, coef, step)
    elif stepper.constraints.n:
        constrain(stepper, &stepper.factor, coef, stepper.gradient, approach, step)
    else:
        whiten(&stepper.factor, stepper.gradient, step.move)
        step.size = dot(step.move, step.move, stepper.p)
        unwhiten(&stepper.factor, step.move)
    step.gain = gain_of(stepper, coef, step.move)
    return 0
