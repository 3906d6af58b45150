# The exact Hessian of Laplace's approximation for one factor, whose levels each add a term.
#
# The parameters are the coefficients, and the free entries of the Cholesky factor L. With working weights w, G = Z'WZ,
# H = L'GL + I, the modes u and r = Z' score, let a subscript be a total derivative, which allows for the way that u
# moves. Then minus the Hessian is
#
#     sum of c eta_a eta_b  +  u_a' u_b  -  tr(H^-1 H_a H^-1 H_b) / 2  +  m_ab + m_ba,
#     m_ab = tr(H^-1 L_a' (G_b L + G L_b / 2))  -  (r + tilts - G L v)' L_a u_b  -  (L_a v)' r_b,
#
# where v is the adjustment of mixed/marginal.py, and a row of variance h has c = w + h w'' / 2 + w' z'Lv.
#
# A *line* below has a derivative for each parameter. A level's sums are lines too: with x in the slots of the
# coefficients and z in the next ones, they add up w z[i], c z[i] and w' z[i] z[j] (for j <= i) times those.

from lines cimport add_line, add_outer

cdef struct LevelPoint:
    Py_ssize_t q, p, size  # the numbers of a level's effects, of the coefficients, and of all parameters
    Py_ssize_t length  # of a line; a multiple of LANES
    Py_ssize_t n_levels
    const int* places  # the rows of L's free entries, and then their columns
    const double* root
    const double* inverse  # H^-1. These have the levels on their last axis
    const double* modes
    const double* score
    const double* tilts
    const double* adjustment
    double* drift  # gets u_a


cdef inline Py_ssize_t room_for_level(const LevelPoint* point) noexcept nogil:
    return (5 * point.q + 4 * point.q * point.q) * point.length


cdef inline void add_total(
    const LevelPoint* point, double* out, double factor, const double* sums, const double* moves, double share
) noexcept nogil:
    """From sums with x and z to that with eta_a, where the effects have a `share` of these `moves`."""
    cdef Py_ssize_t k
    for k in range(point.p):
        out[k] += factor * sums[k]
    for k in range(point.q):
        add_line(out, factor * share * sums[point.p + k], moves + k * point.length, point.length)


cdef inline void add_level(
    const LevelPoint* point, Py_ssize_t level, const double* sums, double* room, double* half
) noexcept nogil:
    """Add to `half`, whose sum with its transpose is minus the Hessian but for X'CX. `room` starts at zero."""
    cdef Py_ssize_t q = point.q, p = point.p, n = point.length, count = point.n_levels, n_free = point.size - p
    cdef Py_ssize_t i, j, k, m, a
    cdef const double* L = point.root
    cdef const double* inverse = point.inverse + level
    cdef const double* adjustment = point.adjustment + level
    cdef double* moves = room  # of the effects, L u
    cdef double* pushes = moves + q * n  # H u_a
    cdef double* drift = pushes + q * n
    cdef double* scores = drift + q * n  # r_a
    cdef double* spare = scores + q * n
    cdef double* slopes = spare + q * n  # G_a. These have q x q lines
    cdef double* rights = slopes + q * q * n  # G_a L + G L_a / 2
    cdef double* changes = rights + q * q * n  # H_a
    cdef double* shares = changes + q * q * n  # H^-1 H_a
    cdef double value

    for a in range(n_free):
        i, j = point.places[a], point.places[n_free + a]
        moves[i * n + p + a], pushes[j * n + p + a] = point.modes[j * count + level], point.score[i * count + level]
    for i in range(q):
        for j in range(i + 1):
            add_total(point, pushes + j * n, -L[i * q + j], sums + i * n, moves, 1)
    for i in range(q):
        for j in range(q):
            add_line(drift + i * n, inverse[(i * q + j) * count], pushes + j * n, n)
        for j in range(i + 1):
            add_line(moves + i * n, L[i * q + j], drift + j * n, n)
        for a in range(point.size):
            point.drift[(a * q + i) * count + level] = drift[i * n + a]

    for i in range(q):
        add_total(point, scores + i * n, -1, sums + i * n, moves, 1)
        add_total(point, spare + i * n, 1, sums + (q + i) * n, moves, 0.5)
        add_outer(half, point.size, 1, moves + i * n, spare + i * n, n)
        add_outer(half, point.size, 0.5, drift + i * n, drift + i * n, n)
        for j in range(q):
            k = max(i, j) * (max(i, j) + 1) // 2 + min(i, j)
            add_total(point, slopes + (i * q + j) * n, 1, sums + (2 * q + k) * n, moves, 1)
    for i in range(q):
        for k in range(q):
            for j in range(k + 1):
                add_line(rights + (i * q + j) * n, L[k * q + j], slopes + (i * q + k) * n, n)
        for j in range(i + 1):
            add_line(changes + j * q * n, L[i * q + j], rights + i * q * n, q * n)
    for a in range(n_free):
        i, j = point.places[a], point.places[n_free + a]
        for k in range(q):
            value = sums[k * n + p + i]
            rights[(k * q + j) * n + p + a] += value / 2
            for m in range(k + 1):
                changes[(m * q + j) * n + p + a] += L[k * q + m] * value
                changes[(j * q + m) * n + p + a] += L[k * q + m] * value
    for i in range(q):
        for j in range(q):
            add_line(shares + i * q * n, inverse[(i * q + j) * count], changes + j * q * n, q * n)
    for i in range(q):
        for j in range(i + 1):
            value = -0.25 if i == j else -0.5
            add_outer(half, point.size, value, shares + (i * q + j) * n, shares + (j * q + i) * n, n)

    for a in range(n_free):
        i, j = point.places[a], point.places[n_free + a]
        value = point.score[i * count + level] + point.tilts[i * count + level]
        for k in range(q):
            add_line(half + (p + a) * n, inverse[(k * q + j) * count], rights + (i * q + k) * n, n)
            for m in range(k + 1):
                value -= sums[i * n + p + k] * L[k * q + m] * adjustment[m * count]
        add_line(half + (p + a) * n, -value, drift + j * n, n)
        add_line(half + (p + a) * n, -adjustment[j * count], scores + i * n, n)
