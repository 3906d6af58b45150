"""The fitting loop and its linear algebra, as Python calls them."""

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_CheckExact, PyCapsule_GetPointer
from libc.math cimport sqrt
from libc.string cimport memcpy

from arrays cimport as_doubles, data, doubles, new_matrix, new_vector
from cholesky cimport Cholesky, allocate_factor, decompose, invert, new_rows, set_matrix, unwhiten, whiten
from descent cimport allocate_lasso
from loop cimport resume_loop, run_loop
from projection cimport Polyhedron, allocate_polyhedron, project
from state cimport Loop, information_at, objective_noise, score_at
from step cimport Constraints
from sums cimport DEVIANCE, ETA_MIN, MINUS_ETA_MAX, PEARSON, Sweeper, Want, sums_length
from vectors cimport dot
from workspace cimport allocate_loop, parse_settings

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

    `sweep` is a Rows.sweeper_capsule(), or a function of the coefficients and a Want that gives the sums.
    """

    cdef Loop loop
    cdef list owners, constraint_owners
    cdef object sweep, find_edge
    cdef readonly object constraints

    def __cinit__(self, sweep, Py_ssize_t p):
        self.owners, self.sweep = [], sweep
        if PyCapsule_CheckExact(sweep):
            self.loop.sweeper = (<Sweeper*>PyCapsule_GetPointer(sweep, "glmfast.Sweeper"))[0]
            if self.loop.sweeper.n_coef != p:
                raise ValueError(f"The sweep has {self.loop.sweeper.n_coef} coefficients, not {p}.")
        else:
            self.loop.sweeper.sweep, self.loop.sweeper.rows = call_sweep, <void*>self
        self.loop.owner = <void*>self
        allocate_loop(&self.loop, p, self.owners)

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

    def run(self, cnp.ndarray start, tuple settings not None, shift=None, penalty=None, constraints=None,
            find_edge=None, curvature=None, lasso=None, bint resumable=False):
        """Fit from `start`, and return a Status. See engine/options.py for the arguments.

        With no start, it goes on from the end of a converged, `resumable` run.
        `find_edge(coef, trial, constraints)` gives constraints with the blocking rows added, or None.
        """
        cdef Py_ssize_t p = self.loop.stepper.p
        cdef const double* estimate = doubles(curvature, p * p)
        cdef bint resuming = start is None
        cdef int status
        self.loop.settings, self.loop.stepper.shift = parse_settings(settings), doubles(shift, p)
        self.loop.stepper.penalty.ridge = doubles(None if penalty is None else penalty.ridge, p * p)
        self.loop.stepper.penalty.centre = doubles(None if penalty is None else penalty.centre, p)
        self.loop.settings.resumable = resumable
        self.loop.stepper.lasso.weights = doubles(lasso, p)
        if lasso is not None and not self.loop.stepper.lasso.hessian:
            allocate_lasso(&self.loop.stepper.lasso, p, self.owners)
        self.set_constraints(constraints)
        self.find_edge = find_edge
        self.loop.find_edge = NULL
        if find_edge is not None:
            self.loop.find_edge = call_find_edge
        if not resuming:
            memcpy(self.loop.here.coef, doubles(start, p), p * sizeof(double))
        try:
            with nogil:
                status = resume_loop(&self.loop) if resuming else run_loop(&self.loop, estimate)
        finally:
            self.find_edge = None
        return status

    @property
    def coef(self):
        return copy_of(self.loop.here.coef, self.loop.stepper.p)

    @property
    def move(self):
        """The step that would come next."""
        return copy_of(self.loop.step.move, self.loop.stepper.p)

    @property
    def score(self):
        return copy_of(score_at(&self.loop.here), self.loop.stepper.p)

    @property
    def information(self):
        """The information that the settings asked to end with, without the penalty."""
        cdef Py_ssize_t p = self.loop.stepper.p
        return copy_of(information_at(&self.loop, &self.loop.here), p * p).reshape(p, p)

    @property
    def active(self):
        """The constraints that bound the last step."""
        cdef const Polyhedron* shape = &self.loop.stepper.constraints.shape
        return [shape.active[k] for k in range(shape.n_active) if shape.active[k] < self.loop.stepper.constraints.n]

    @property
    def figures(self):
        """The fields of engine.options.Figures."""
        cdef const double* sums = self.loop.here.sums
        return (self.loop.here.objective, sums[<int>DEVIANCE], sums[<int>PEARSON], sums[<int>ETA_MIN],
                -sums[<int>MINUS_ETA_MAX], objective_noise(&self.loop), self.loop.stepper.factor.least_ratio,
                self.loop.doubtful, self.loop.n_iter, self.loop.n_sweeps)

    def covariance(self):
        """The inverse of the final information, penalty included."""
        cdef const Cholesky* factor = &self.loop.stepper.factor
        cdef double deviance = self.loop.trial.sums[<int>DEVIANCE]  # all that resuming needs of the trial's sums
        try:
            return inverse_of(factor, self.loop.trial.sums)
        finally:
            self.loop.trial.sums[<int>DEVIANCE] = deviance


cdef int call_sweep(void* owner, const double* coef, Want want, double* sums) except -1 with gil:
    cdef Solver solver = <Solver>owner
    cdef Py_ssize_t p = solver.loop.stepper.p, length = sums_length(p, want)
    cdef cnp.ndarray result = solver.sweep(copy_of(coef, p), want)
    if result is None:
        raise TypeError("The sweep returned no sums.")
    memcpy(sums, doubles(result, length), length * sizeof(double))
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
