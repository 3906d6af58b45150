"""The fitting loop and its linear algebra, as Python calls them."""

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_CheckExact, PyCapsule_GetPointer
from libc.math cimport sqrt
from libc.string cimport memcpy

from arrays cimport as_doubles, data, doubles, new_matrix, new_vector
from cholesky cimport Cholesky, allocate_factor, decompose, invert, new_rows, set_matrix, unwhiten, whiten
from codes cimport ETA_MAX, MINUS_ETA_MIN, PEARSON, SCORE_ONLY
from descent cimport allocate_lasso
from loop cimport resume_loop, run_loop
from projection cimport Polyhedron, allocate_polyhedron, project
from state cimport Loop, information_at, objective_noise, score_at, total
from step cimport Constraints, Step, is_dense
from sums cimport Request, Sweeper, information_in, sums_length
from vectors cimport dot
from workspace cimport allocate_loop, read_goal, read_traits

cnp.import_array()


cdef cnp.ndarray copy_of(const double* values, Py_ssize_t n):
    cdef cnp.ndarray out = new_vector(n)
    memcpy(data(out), values, n * sizeof(double))
    return out


cdef cnp.ndarray inverse_of(const Cholesky* factor, double* work):
    cdef cnp.ndarray inverse = new_matrix(factor.p, factor.p)
    cdef double* out = data(inverse)
    with nogil:
        invert(factor, work, out)
    return inverse


cdef class Solver:
    """The loop, with its working memory. After `run`, the properties describe where it ended.

    `sweep` is a Rows.sweeper_capsule(), or a function that takes the fields of engine.sums.Request and gives the sums.
    `shift` is what was subtracted from each column, if anything. A `structured` sweep also gives its information
    (see engine/structure.py), and the loop then holds no matrix.
    """

    cdef Loop loop
    cdef list owners, constraint_owners
    cdef object sweep, find_edge, penalty, inverse
    cdef dict held  # the structured information of each of the loop's two points
    cdef readonly object constraints, factor

    def __cinit__(self, sweep, Py_ssize_t p, traits, shift, bint structured=False):
        self.owners, self.sweep, self.held = [shift], sweep, {}
        if structured:
            self.loop.stepper.structure.owner = <void*>self
            self.loop.stepper.structure.factor, self.loop.stepper.structure.solve = call_factor, call_solve
        self.loop.traits, self.loop.stepper.shift = read_traits(traits), doubles(shift, p)
        if PyCapsule_CheckExact(sweep):
            self.loop.sweeper = (<Sweeper*>PyCapsule_GetPointer(sweep, "glmfast.Sweeper"))[0]
            if self.loop.sweeper.n_coef != p:
                raise ValueError(f"The sweep has {self.loop.sweeper.n_coef} coefficients, not {p}.")
        else:
            self.loop.sweeper.sweep, self.loop.sweeper.rows = call_sweep, <void*>self
        self.loop.owner = <void*>self
        allocate_loop(&self.loop, p, self.owners)

    cdef void require_dense(self) except *:
        if not is_dense(&self.loop.stepper):
            raise TypeError("This needs a dense information matrix.")

    cdef void set_constraints(self, object given) except *:
        cdef Constraints* constraints = &self.loop.stepper.constraints
        cdef Py_ssize_t n = 0 if given is None else len(given.limits), p = self.loop.stepper.p
        constraints.n, constraints.shape.n_active, self.constraints = 0, 0, given
        if n:
            constraints.rows, constraints.limits = doubles(given.rows, n * p), doubles(given.limits, n)
            constraints.margins, constraints.n_equal = doubles(given.margins, n), min(given.n_equal, n)
            self.constraint_owners = []
            allocate_polyhedron(&constraints.shape, p, self.loop.stepper.factor.stride,
                                n + (p if self.loop.stepper.lasso.weights else 0), constraints.n_equal,
                                self.constraint_owners)
            constraints.n = n

    def run(self, start, goal, penalty, find_edge=None, bint check_rank=False, bint resumable=False):
        """Fit, and return a Status. engine/records.py describes the first three arguments.

        A start with no coefficients goes on from the end of a converged, `resumable` run.
        `find_edge(coef, trial, constraints)` gives constraints with the blocking rows added, or None.
        """
        cdef Py_ssize_t p = self.loop.stepper.p
        cdef object ridge = penalty.ridge
        cdef const double* estimate = doubles(start.information, p * p)
        cdef const double* coef = doubles(start.coef, p)
        cdef double age = start.age
        cdef bint resuming = start.coef is None
        cdef int status
        if ridge is not None or penalty.lasso is not None or penalty.constraints is not None or resumable:
            self.require_dense()
        self.loop.goal, self.loop.keep_latest, self.penalty = read_goal(goal), resumable, penalty
        self.loop.stepper.penalty.ridge = doubles(None if ridge is None else ridge.matrix, p * p)
        self.loop.stepper.penalty.centre = doubles(None if ridge is None else ridge.centre, p)
        self.loop.stepper.lasso.weights = doubles(penalty.lasso, p)
        if penalty.lasso is not None and not self.loop.stepper.lasso.hessian:
            allocate_lasso(&self.loop.stepper.lasso, p, self.owners)
        self.set_constraints(penalty.constraints)
        self.find_edge, self.inverse = find_edge, None
        self.loop.find_edge = NULL
        if find_edge is not None:
            self.loop.find_edge = call_find_edge
        if not resuming:
            memcpy(self.loop.here.coef, coef, p * sizeof(double))
        try:
            with nogil:
                status = resume_loop(&self.loop) if resuming else run_loop(&self.loop, estimate, age, check_rank)
        finally:
            self.find_edge = None
        return status

    @property
    def coef(self):
        return copy_of(self.loop.solution, self.loop.stepper.p)

    @property
    def move(self):
        """The last step worked out."""
        return copy_of(self.loop.step.move, self.loop.stepper.p)

    @property
    def score(self):
        return copy_of(score_at(&self.loop, &self.loop.here), self.loop.stepper.p)

    @property
    def information(self):
        """The information that the goal asked to end with, without the penalty."""
        cdef Py_ssize_t p = self.loop.stepper.p
        self.require_dense()
        return copy_of(information_at(&self.loop, &self.loop.here), p * p).reshape(p, p)

    @property
    def active(self):
        """The constraints that bound the last step."""
        cdef const Polyhedron* shape = &self.loop.stepper.constraints.shape
        return [shape.active[k] for k in range(shape.n_active) if shape.active[k] < self.loop.stepper.constraints.n]

    def figures(self, record):
        """As an engine.records.Figures."""
        cdef const Loop* loop = &self.loop
        return record(
            objective=loop.here.objective, deviance=loop.deviance, pearson=total(&loop.here, PEARSON),
            eta_min=-total(&loop.here, MINUS_ETA_MIN), eta_max=total(&loop.here, ETA_MAX), noise=objective_noise(loop),
            least_ratio=loop.stepper.factor.least_ratio, movement=loop.movement, n_iter=loop.counts.iterations,
            n_sweeps=loop.counts.sweeps,
        )

    @property
    def extents(self):
        """No less than each column's largest |x|."""
        return copy_of(self.loop.extents, self.loop.stepper.p)

    def covariance(self):
        """The inverse of the final information, penalty included."""
        self.require_dense()
        if self.inverse is None:  # a run has no more use for its last trial
            self.inverse = inverse_of(&self.loop.stepper.factor, self.loop.trial.sums)
        return self.inverse

    def inflation(self):
        """The largest variance inflation factor, which is about how much the normal equations magnify rounding."""
        cdef Py_ssize_t j, p = self.loop.stepper.p
        cdef const double* inverse = data(self.covariance())
        cdef double most = 1
        for j in range(p):
            most = max(most, inverse[j * (p + 1)] * self.loop.stepper.factor.diagonal[j])
        return most


cdef int call_sweep(void* owner, const Request* request, double* sums) except -1 with gil:
    cdef Solver solver = <Solver>owner
    cdef Py_ssize_t p = solver.loop.stepper.p, length = sums_length(p, request.want)
    solver.held.pop(<size_t>information_in(sums, p), None)  # which frees its memory first
    result = solver.sweep(
        coef=copy_of(request.coef, p), want=<int>request.want, move=copy_of(request.move, p) if request.move else None,
        scale_share=request.scale_share, scale_floor=request.scale_floor, near=request.near, extents=request.extents,
    )
    if not is_dense(&solver.loop.stepper):
        result, solver.held[<size_t>information_in(sums, p)] = result
        length = sums_length(p, SCORE_ONLY)
    if result is None:
        raise TypeError("The sweep returned no sums.")
    memcpy(sums, doubles(result, length), length * sizeof(double))
    return 0


cdef int call_factor(void* owner, const double* information, double damping, double* diagonal) except -1 with gil:
    cdef Solver solver = <Solver>owner
    cdef Py_ssize_t p = solver.loop.stepper.p
    # The other point is swept again before it is used, so its memory and the old factor's can go first.
    solver.factor, solver.held = None, {<size_t>information: solver.held[<size_t>information]}
    solver.factor = solver.held[<size_t>information].factor(damping)
    if solver.factor is None:
        return 0
    cdef cnp.ndarray given = as_doubles(solver.factor.diagonal)
    memcpy(diagonal, doubles(given, p), p * sizeof(double))
    return 1


cdef int call_solve(void* owner, const double* score, double settled, Step* step) except -1 with gil:
    cdef Solver solver = <Solver>owner
    cdef Py_ssize_t p = solver.loop.stepper.p
    move = solver.factor.solve(copy_of(score, p), settled)
    cdef cnp.ndarray given = as_doubles(move.step)
    memcpy(step.move, doubles(given, p), p * sizeof(double))
    step.change = move.largest_change
    return 0


cdef int call_find_edge(void* owner, const double* coef, const double* trial) except -1 with gil:
    cdef Solver solver = <Solver>owner
    cdef Py_ssize_t p = solver.loop.stepper.p
    grown = solver.find_edge(copy_of(coef, p), copy_of(trial, p), solver.constraints)
    if grown is not None:
        solver.set_constraints(grown)
    return grown is not None


cdef class Factorisation:
    """The Cholesky factor of a matrix, without each column whose pivot is under the ratio or its floor."""

    cdef Cholesky factor
    cdef list owners

    def __cinit__(self, cnp.ndarray matrix not None, double least_ratio=1e-15, floors=None):
        cdef Py_ssize_t p = len(matrix)
        cdef const double* least = doubles(floors, p)
        self.owners = []
        allocate_factor(&self.factor, p, self.owners)
        self.factor.in_order = True
        set_matrix(&self.factor, doubles(matrix, p * p))
        with nogil:
            decompose(&self.factor, least_ratio, least)

    @property
    def pivots(self):
        return copy_of(self.factor.pivots, self.factor.p)

    @property
    def kept(self):
        return copy_of(self.factor.reciprocals, self.factor.p) > 0

    def solve(self, cnp.ndarray vector not None):
        """The solution on the kept columns, with zeros for the others."""
        cdef cnp.ndarray solution = new_vector(self.factor.p)
        whiten(&self.factor, doubles(vector, self.factor.p), data(solution))
        unwhiten(&self.factor, data(solution))
        return solution

    def residual(self, Py_ssize_t j):
        """The combination of columns that is column j less its fit on the kept columns before it."""
        if not 0 <= j < self.factor.p:
            raise IndexError(f"There is no column {j}.")
        cdef cnp.ndarray combination = new_matrix(1, self.factor.p)[0]
        cdef Cholesky leading = self.factor
        leading.p = j
        memcpy(data(combination), self.factor.lower + j * self.factor.stride, j * sizeof(double))
        unwhiten(&leading, data(combination))
        data(combination)[j] = -1
        return -combination

    def inverse(self):
        return inverse_of(&self.factor, new_rows(&self.factor, self.factor.p, self.owners))


def uncentre(coef, cnp.ndarray shift not None):
    """Coefficients on columns that had `shift` subtracted, as those on the columns themselves."""
    cdef Py_ssize_t p = len(shift)
    cdef cnp.ndarray given = as_doubles(coef), own = copy_of(doubles(given, p), p)
    if p:
        data(own)[0] -= dot(data(own), doubles(shift, p), p)
    return own


def standard_errors(covariance, shift, double scale):
    """Of coefficients with this covariance times `scale`, after `uncentre` if there is a shift."""
    cdef Py_ssize_t j, p = len(covariance)
    cdef cnp.ndarray given = as_doubles(covariance), errors = new_vector(p)
    cdef const double* matrix = doubles(given, p * p)
    cdef const double* centres = doubles(shift, p)
    cdef double* out = data(errors)
    for j in range(p if centres else 0):  # each one's covariance with the new intercept
        out[j] = matrix[j * p] - dot(matrix + j * p, centres, p)
    for j in range(p):
        out[j] = sqrt(scale * (out[0] - dot(out, centres, p) if centres and j == 0 else matrix[j * (p + 1)]))
    return errors


def nearest_point(cnp.ndarray point not None, cnp.ndarray normals not None, cnp.ndarray limits not None,
                  Py_ssize_t n_equal=0):
    """The z nearest `point` with normals @ z >= limits (the first `n_equal` exactly), or None if there is none."""
    cdef Py_ssize_t p = len(point), n = len(limits)
    cdef cnp.ndarray nearest = copy_of(doubles(point, p), p)
    cdef double* z = data(nearest)
    cdef list owners = []
    cdef Polyhedron shape
    cdef bint found
    allocate_polyhedron(&shape, p, p, n, min(n_equal, n), owners)
    memcpy(shape.normals, doubles(normals, n * p), n * p * sizeof(double))
    memcpy(shape.limits, doubles(limits, n), n * sizeof(double))
    with nogil:
        found = project(&shape, z)
    return nearest if found else None
