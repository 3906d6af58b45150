# The quadratic model that the loop steps on: its penalty, its constraints, and the factor of its curvature.

from libc.math cimport fabs
from libc.string cimport memcpy

from cholesky cimport Cholesky, add_matrix, decompose, original, set_matrix
from descent cimport Lasso, convexify_zeros, lasso_value
from projection cimport Polyhedron
from vectors cimport add_multiple, dot

cdef struct Penalty:  # adds (coef - centre)' ridge (coef - centre) to the deviance
    const double* ridge
    const double* centre

cdef struct Constraints:  # engine.records.Constraints
    Py_ssize_t n, n_equal
    const double* rows
    const double* limits
    const double* margins
    Polyhedron shape

cdef struct Step:
    double* move
    double* taken  # the part of it being tried
    double size  # move' H move: the Newton decrement, when no constraint binds
    double gain  # half the rate at which the objective falls along the move
    double change  # no row's eta changes by more; known only to a Structure
    bint approaching  # a row is held short of its margin, so this cannot be the last step

cdef struct Structure:  # linear algebra that the owner does, for engine/structure.py; NULL functions if dense
    void* owner
    # Factor the information of the sweep that filled `information`'s sums; 1 if it is positive definite.
    int (*factor)(void* owner, const double* information, double damping, double* diagonal) except -1 nogil
    int (*solve)(void* owner, const double* score, double settled, Step* step) except -1 nogil

cdef struct Stepper:
    Structure structure
    Py_ssize_t p
    Penalty penalty
    Lasso lasso  # adds 2 weights . |coef| to the deviance
    Constraints constraints
    Cholesky factor
    bint convex  # the information being offered has no negative weights
    const double* shift  # what was subtracted from each column, or NULL
    double* gradient


cdef inline bint is_dense(const Stepper* stepper) noexcept nogil:
    return stepper.structure.solve == NULL


cdef inline int factorise_structure(Stepper* stepper, const double* information, double damping) except -1 nogil:
    cdef int sound = stepper.structure.factor(stepper.structure.owner, information, damping, stepper.factor.diagonal)
    stepper.factor.least_ratio, stepper.factor.indefinite = sound, not sound
    return sound


cdef inline double penalty_value(const Stepper* stepper, const double* coef) noexcept nogil:
    cdef Py_ssize_t j, p = stepper.p
    cdef double total = 2 * lasso_value(&stepper.lasso, coef)
    cdef double* away = stepper.gradient
    if stepper.penalty.ridge:
        for j in range(p):
            away[j] = coef[j] - (stepper.penalty.centre[j] if stepper.penalty.centre else 0)
        for j in range(p):
            total += away[j] * dot(stepper.penalty.ridge + j * p, away, p)
    return total


cdef inline void set_gradient(Stepper* stepper, const double* coef, const double* score) noexcept nogil:
    cdef Py_ssize_t j, p = stepper.p
    memcpy(stepper.gradient, score, p * sizeof(double))
    if stepper.penalty.ridge:
        for j in range(p):
            add_multiple(stepper.gradient, (stepper.penalty.centre[j] if stepper.penalty.centre else 0) - coef[j],
                         stepper.penalty.ridge + j * p, p)


cdef inline void set_curvature(Stepper* stepper, const double* information) noexcept nogil:
    set_matrix(&stepper.factor, information)
    if stepper.penalty.ridge:
        add_matrix(&stepper.factor, 1.0, stepper.penalty.ridge)


cdef inline bint knows_edge(const Stepper* stepper) noexcept nogil:
    """Whether any row of the edge has been in the way. They are added after the caller's own constraints."""
    return stepper.constraints.n > 0 and stepper.constraints.margins[stepper.constraints.n - 1] > 0


cdef inline bint is_held_by_edge(const Stepper* stepper) noexcept nogil:
    """Whether a row on the edge of the valid range limited the last step."""
    cdef const Constraints* constraints = &stepper.constraints
    cdef Py_ssize_t k
    for k in range(constraints.shape.n_active):
        if constraints.shape.active[k] < constraints.n and constraints.margins[constraints.shape.active[k]] > 0:
            return True
    return False


cdef inline bint is_unbounded(const Stepper* stepper) noexcept nogil:
    """Whether nothing but the valid range limits a longer step."""
    cdef const Constraints* constraints = &stepper.constraints
    return constraints.n == 0 or constraints.margins[0] > 0 and constraints.shape.n_active == 0


cdef inline bint descends(const Stepper* stepper) noexcept nogil:
    return stepper.lasso.weights != NULL and stepper.constraints.n == 0


cdef inline int keep_for_descent(Stepper* stepper, const double* information) except -1 nogil:
    """Coordinate descent needs the matrix itself, which may be singular but not indefinite."""
    cdef Lasso* lasso = &stepper.lasso
    cdef Py_ssize_t j, p = stepper.p
    cdef const double* row
    memcpy(lasso.hessian, information, p * p * sizeof(double))
    if stepper.penalty.ridge:
        add_multiple(lasso.hessian, 1.0, stepper.penalty.ridge, p * p)
    lasso.factored = stepper.factor.indefinite = False
    for j in range(p):
        stepper.factor.diagonal[j] = lasso.hessian[j * (p + 1)]
    if not stepper.convex:
        set_matrix(&stepper.factor, lasso.hessian)
        for j in range(p):  # all the levels of a factor, or more columns than rows, make it singular
            stepper.factor.lower[j * (stepper.factor.stride + 1)] *= 1 + 1e-10
        decompose(&stepper.factor, 1e-11, NULL)
        if not lasso.has_target:  # the first matrix is kept for damping, so it should be a sound one
            return stepper.factor.least_ratio > 1e-8
        if stepper.factor.indefinite:
            return convexify_zeros(lasso, stepper.factor.lower)
        for j in range(p):  # only a column with no rows may have been skipped
            row = lasso.hessian + original(&stepper.factor, j) * p
            if stepper.factor.reciprocals[j] == 0 and dot(row, row, p) != 0:
                return 0
    return 1


cdef inline int decompose_curvature(Stepper* stepper, double least_ratio, const double* floors) except -1 nogil:
    """Factor the matrix that has been set; 1 if it is positive definite. A lasso keeps its lower triangle."""
    cdef Py_ssize_t j, p = stepper.p
    for j in range(p if stepper.lasso.weights and not descends(stepper) else 0):
        memcpy(stepper.lasso.hessian + j * p, stepper.factor.lower + j * stepper.factor.stride,
               (j + 1) * sizeof(double))
    decompose(&stepper.factor, least_ratio, floors)
    return stepper.factor.n_skipped == 0


cdef inline int factorise(
    Stepper* stepper, const double* information, double least_ratio, const double* floors
) except -1 nogil:
    """Take `information` as the curvature; 1 if it is positive definite, else 0."""
    if not is_dense(stepper):
        return factorise_structure(stepper, information, 0)
    if descends(stepper):
        return keep_for_descent(stepper, information)
    set_curvature(stepper, information)
    return decompose_curvature(stepper, least_ratio, floors)


cdef inline int factorise_damped(Stepper* stepper, const double* information, const double* reference) except -1 nogil:
    """Add the least multiple of a sound matrix, or failing that of the diagonal, that makes it positive definite."""
    cdef double damping = 1e-8 if reference else 1e-4, diagonal
    cdef Py_ssize_t j, _
    for _ in range(45):
        if reference and damping > 1e6:  # a lasso's may itself be singular, or indefinite where coefficients are zero
            reference, damping = <const double*>NULL, 1e-4
        if not is_dense(stepper):
            if factorise_structure(stepper, information, damping):
                return 1
            damping *= 10
            continue
        set_curvature(stepper, information)
        if reference:
            add_matrix(&stepper.factor, damping, reference)
        for j in range(stepper.p):
            diagonal = fabs(information[j * (stepper.p + 1)])
            diagonal = 1e-4 * diagonal if reference else diagonal if diagonal > 1e-290 else 1
            stepper.factor.lower[j * (stepper.factor.stride + 1)] += damping * diagonal
        if decompose_curvature(stepper, 1e-13, NULL):
            return 1
        damping *= 10
    return 0


cdef inline int factorise_on_face(Stepper* stepper, const double* information, const double* reference) except -1 nogil:
    """Stiffen the directions that the last step's constraints held, which leaves Newton's step along them exact."""
    cdef const Polyhedron* shape = &stepper.constraints.shape
    cdef Py_ssize_t i, j, k, p = stepper.p, n = stepper.constraints.n
    cdef double* normal = stepper.gradient
    cdef double length
    set_curvature(stepper, information)
    for k in range(shape.n_active):
        i, length = shape.active[k], 0
        for j in range(p):
            normal[j] = stepper.constraints.rows[i * p + j] if i < n else j == i - n  # past n, a lasso's zero
            length += normal[j] * normal[j] / reference[j * (p + 1)] if reference[j * (p + 1)] > 0 else 0
        for j in range(p if length > 0 else 0):
            if normal[j]:
                add_multiple(stepper.factor.lower + j * stepper.factor.stride, 1e3 / length * normal[j], normal, j + 1)
    return decompose_curvature(stepper, 1e-11, NULL)
