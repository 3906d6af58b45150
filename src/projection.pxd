# The nearest point of a polyhedron, by the dual active-set method of Goldfarb and Idnani (1983).
# In coordinates that whiten the information, that is the constrained Newton step.

from libc.math cimport INFINITY, fabs, hypot, sqrt
from libc.string cimport memcpy

from arrays cimport scratch
from vectors cimport add_multiple, dot

cdef struct Polyhedron:  # normals . z >= limits; the first n_equal hold with equality
    Py_ssize_t p, stride, n, n_equal
    double* normals
    double* limits
    double* lengths  # of the normals, before they were scaled to 1
    # The active set, as normals = triangle' basis, with an orthonormal basis.
    Py_ssize_t n_active, capacity
    Py_ssize_t* active
    double* multipliers
    double* basis
    double* triangle  # column k, at k * capacity, holds the k-th active normal in the basis
    double* along  # the entering normal in the basis,
    double* across  # its part outside the basis,
    double* exchange  # and the same normal as a combination of the active ones
    Py_ssize_t* pending  # the constraints that were broken at the last look at them all


cdef inline void allocate_polyhedron(
    Polyhedron* shape, Py_ssize_t p, Py_ssize_t stride, Py_ssize_t n, Py_ssize_t n_equal, list owners
) except *:
    cdef Py_ssize_t capacity = min(p, n) + 1
    shape.p, shape.stride, shape.n, shape.n_equal, shape.capacity = p, stride, n, n_equal, capacity
    shape.active = <Py_ssize_t*>scratch(owners, (capacity + n) * sizeof(Py_ssize_t))
    shape.pending = shape.active + capacity
    cdef Py_ssize_t size = (n + 4) * stride + 2 * n + capacity * (p + capacity + 3) + p
    shape.normals = <double*>scratch(owners, size * sizeof(double))
    shape.limits = shape.normals + (n + 4) * stride
    shape.lengths = shape.limits + n
    shape.multipliers = shape.lengths + n
    shape.basis = shape.multipliers + capacity
    shape.triangle = shape.basis + capacity * p
    shape.along = shape.triangle + capacity * capacity
    shape.exchange = shape.along + capacity
    shape.across = shape.exchange + capacity


cdef inline void normalise(Polyhedron* shape) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef double* normal
    cdef double length
    for i in range(shape.n):
        normal = shape.normals + i * shape.stride
        shape.lengths[i] = length = sqrt(dot(normal, normal, shape.p))
        if length > 0:
            shape.limits[i] /= length
            for j in range(shape.p):
                normal[j] /= length


cdef inline double split_normal(Polyhedron* shape, const double* normal) noexcept nogil:
    """Fill along, across and exchange; return the squared length of across."""
    cdef Py_ssize_t k, _, p = shape.p
    cdef double share
    memcpy(shape.across, normal, p * sizeof(double))
    for k in range(shape.n_active):
        shape.along[k] = 0
    for _ in range(2):  # Gram-Schmidt needs a second round to stay orthogonal
        for k in range(shape.n_active):
            share = dot(shape.basis + k * p, shape.across, p)
            shape.along[k] += share
            add_multiple(shape.across, -share, shape.basis + k * p, p)
    memcpy(shape.exchange, shape.along, shape.n_active * sizeof(double))
    for k in range(shape.n_active - 1, -1, -1):
        shape.exchange[k] /= shape.triangle[k * shape.capacity + k]
        add_multiple(shape.exchange, -shape.exchange[k], shape.triangle + k * shape.capacity, k)
    return dot(shape.across, shape.across, p)


cdef inline void rotate(double* a, double* b, Py_ssize_t n, Py_ssize_t stride, double c, double s) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        a[i * stride], b[i * stride] = c * a[i * stride] + s * b[i * stride], c * b[i * stride] - s * a[i * stride]


cdef inline void release(Polyhedron* shape, Py_ssize_t leaving) noexcept nogil:
    cdef Py_ssize_t k, size = shape.capacity
    cdef double* corner
    cdef double length, c, s
    shape.n_active -= 1
    for k in range(leaving, shape.n_active):
        shape.active[k], shape.multipliers[k] = shape.active[k + 1], shape.multipliers[k + 1]
        memcpy(shape.triangle + k * size, shape.triangle + (k + 1) * size, (k + 2) * sizeof(double))
    for k in range(leaving, shape.n_active):
        corner = shape.triangle + k * size + k
        length = hypot(corner[0], corner[1])
        c, s = corner[0] / length, corner[1] / length
        rotate(corner, corner + 1, shape.n_active - k, size, c, s)
        rotate(shape.basis + k * shape.p, shape.basis + (k + 1) * shape.p, shape.p, 1, c, s)


cdef inline void admit(Polyhedron* shape, Py_ssize_t entering, double multiplier, double length) noexcept nogil:
    cdef Py_ssize_t j, k = shape.n_active
    shape.active[k], shape.multipliers[k], shape.along[k] = entering, multiplier, length
    memcpy(shape.triangle + k * shape.capacity, shape.along, (k + 1) * sizeof(double))
    for j in range(shape.p):
        shape.basis[k * shape.p + j] = shape.across[j] / length
    shape.n_active += 1


cdef inline bint enforce(Polyhedron* shape, Py_ssize_t entering, double* z, double tolerance) noexcept nogil:
    """Move z onto one constraint, releasing others as their multipliers reach zero. False if it cannot be met."""
    cdef const double* normal = shape.normals + entering * shape.stride
    cdef double multiplier = 0, square, shortfall, full, partial, move
    cdef Py_ssize_t k, leaving
    while True:
        square, shortfall = split_normal(shape, normal), shape.limits[entering] - dot(normal, z, shape.p)
        full = shortfall / square if square > 1e-22 and shape.n_active < shape.p else INFINITY
        partial, leaving = INFINITY, -1
        for k in range(shape.n_active):
            if shape.active[k] >= shape.n_equal and shape.exchange[k] > 1e-11:
                if shape.multipliers[k] / shape.exchange[k] < partial:
                    partial, leaving = shape.multipliers[k] / shape.exchange[k], k
        move = min(full, partial)
        if not move < INFINITY:
            return fabs(shortfall) <= 1e3 * tolerance
        if full < INFINITY:
            add_multiple(z, move, shape.across, shape.p)
        add_multiple(shape.multipliers, -move, shape.exchange, shape.n_active)
        multiplier += move
        if full <= partial:
            admit(shape, entering, multiplier, sqrt(square))
            return True
        release(shape, leaving)


cdef inline void polish(Polyhedron* shape, double* z) noexcept nogil:
    """Put z back on the active constraints: coming from far away, it has picked up that distance's rounding."""
    cdef Py_ssize_t k, i
    cdef const double* column
    for k in range(shape.n_active):
        i, column = shape.active[k], shape.triangle + k * shape.capacity
        shape.along[k] = shape.limits[i] - dot(shape.normals + i * shape.stride, z, shape.p)
        shape.along[k] = (shape.along[k] - dot(column, shape.along, k)) / column[k]
    for k in range(shape.n_active):
        add_multiple(z, shape.along[k], shape.basis + k * shape.p, shape.p)


cdef inline Py_ssize_t most_broken(
    Polyhedron* shape, const double* z, double tolerance, Py_ssize_t* n_pending, double* most
) noexcept nogil:
    """The pending constraint that z is furthest from meeting, or -1. Those that it meets are no longer pending."""
    cdef Py_ssize_t i, k, worst = -1, count = 0
    cdef double shortfall
    most[0] = tolerance
    for k in range(n_pending[0]):
        i = shape.pending[k]
        shortfall = shape.limits[i] - dot(shape.normals + i * shape.stride, z, shape.p)
        shape.pending[count] = i
        count += shortfall > tolerance
        if shortfall > most[0]:
            most[0], worst = shortfall, i
    n_pending[0] = count
    return worst


cdef inline bint project(Polyhedron* shape, double* z) noexcept nogil:
    """Move z to the nearest point of the polyhedron. False if that is empty."""
    cdef Py_ssize_t i, worst, previous = -1, n_pending = 0, _
    cdef double start = sqrt(dot(z, z, shape.p)), length, tolerance, most
    normalise(shape)
    shape.n_active = 0
    for i in range(shape.n_equal):
        if not enforce(shape, i, z, 1e-14 * start):
            return False
    for _ in range(20 * (shape.p + 10)):
        length = sqrt(dot(z, z, shape.p))
        worst = most_broken(shape, z, 1e-9 * max(start, length), &n_pending, &most)  # far above what `polish` mends
        tolerance = 1e-14 * max(1e-3 * start, length)
        if worst < 0 or worst == previous:
            polish(shape, z)
            n_pending = shape.n - shape.n_equal
            for i in range(n_pending):
                shape.pending[i] = shape.n_equal + i
            worst = most_broken(shape, z, tolerance, &n_pending, &most)
        if worst < 0 or worst == previous:  # the same again: only rounding is left
            return True
        if not enforce(shape, worst, z, tolerance):
            return False
        previous = worst
    return most <= 1e3 * tolerance
