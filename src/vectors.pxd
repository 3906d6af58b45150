# Dot products and their blocked form, shared by the sweep and the Cholesky factor.

from ragged cimport load_part, store_part
from simd cimport LANES, TILE_COLUMNS, TILE_ROWS, Mask, Vec, fma, lane_sums, load, reduce_add, select, store


cdef inline Py_ssize_t round_up(Py_ssize_t n, Py_ssize_t unit) noexcept nogil:
    return (n + unit - 1) // unit * unit


cdef inline double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef Vec sums[4]
    cdef Py_ssize_t i = 0, k
    cdef double total = 0
    if n >= LANES:
        for k in range(4):
            sums[k] = Vec(0.0)
        while i + 4 * LANES <= n:
            for k in range(4):
                sums[k] = fma(load(a + i + k * LANES), load(b + i + k * LANES), sums[k])
            i += 4 * LANES
        while i + LANES <= n:
            sums[0] = fma(load(a + i), load(b + i), sums[0])
            i += LANES
        total = reduce_add((sums[0] + sums[1]) + (sums[2] + sums[3]))
    for k in range(LANES - 1):  # a known count, which the compiler unrolls rather than vectorises
        if i + k >= n:
            break
        total += a[i + k] * b[i + k]
    return total


cdef inline Vec multiply_group(
    const char* first, Py_ssize_t stride, Py_ssize_t n, const double* coef, Py_ssize_t whole, Py_ssize_t available,
    Vec last, Mask used,
) noexcept nogil:
    """Up to LANES rows, which share one horizontal sum. After `whole` values, a row's `used` lanes meet `last`."""
    cdef Vec sums[LANES]
    cdef Py_ssize_t j, k
    for k in range(LANES):
        sums[k] = load_part(<const double*>(first + min(k, n - 1) * stride) + whole, available)
        sums[k] = select(used, sums[k] * last, Vec(0.0))
    for j in range(whole // LANES):
        for k in range(LANES):
            sums[k] = fma(load(<const double*>(first + min(k, n - 1) * stride) + j * LANES), load(coef + j * LANES),
                          sums[k])
    return lane_sums(sums)


cdef inline void multiply_rows(
    const char* first, Py_ssize_t stride, Py_ssize_t n, const double* coef, Py_ssize_t p, double constant, double* out
) noexcept nogil:
    """out[r] = constant + row r . coef, for rows `stride` bytes apart."""
    cdef Py_ssize_t r = 0, k, whole = (p - 1) // LANES * LANES
    cdef Py_ssize_t n_inside = n - (LANES * 8 + stride - 1) // stride  # a load may run past the end of these rows
    cdef double positions[LANES]
    for k in range(LANES):
        positions[k] = whole + k
    cdef Mask used = load(positions) < <double>p
    cdef Vec sums, last = load_part(coef + whole, p - whole)
    while r + LANES <= n_inside:
        store(out + r, multiply_group(first + r * stride, stride, LANES, coef, whole, LANES, last, used) + constant)
        r += LANES
    while r < n:
        sums = multiply_group(first + r * stride, stride, n - r, coef, whole, p - whole, last, used)
        store_part(out + r, sums + constant, n - r)
        r += LANES


cdef inline double sum_of(const double* x, Py_ssize_t n) noexcept nogil:
    cdef Vec sums = Vec(0.0)
    cdef Py_ssize_t i
    for i in range(n // LANES):
        sums = sums + load(x + i * LANES)
    cdef double total = reduce_add(sums)
    for i in range(n - n % LANES, n):
        total += x[i]
    return total


cdef inline void add_multiple(double* out, double factor, const double* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] += factor * x[i]


cdef inline void multiply(double* out, const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    """`n` is a multiple of LANES."""
    cdef Py_ssize_t i
    for i in range(n // LANES):
        store(out + i * LANES, load(a + i * LANES) * load(b + i * LANES))


ctypedef struct One:
    char count[1]
ctypedef struct Two:
    char count[2]
ctypedef struct Three:
    char count[3]
ctypedef struct Full:
    char count[TILE_ROWS]

ctypedef fused Height:  # a size known when compiling, so that the sums stay in registers
    One
    Two
    Three
    Full


cdef inline void dot_rows(
    const Height* _, const double* a, const double* b, Py_ssize_t stride, Py_ssize_t n, double* out
) noexcept nogil:
    cdef Vec sums[32]
    cdef Vec left[4]
    cdef Vec right
    cdef Py_ssize_t i, j, k, height = sizeof(Height)
    for i in range(round_up(height * TILE_COLUMNS, LANES)):
        sums[i] = Vec(0.0)
    for k in range(n // LANES):
        for i in range(height):
            left[i] = load(a + i * stride + k * LANES)
        for j in range(TILE_COLUMNS):
            right = load(b + j * stride + k * LANES)
            for i in range(height):
                sums[i * TILE_COLUMNS + j] = fma(left[i], right, sums[i * TILE_COLUMNS + j])
    for i in range((height * TILE_COLUMNS + LANES - 1) // LANES):
        store(out + i * LANES, lane_sums(sums + i * LANES))


cdef inline void dot_tile(
    const double* a, Py_ssize_t height, const double* b, Py_ssize_t stride, Py_ssize_t n, double* out
) noexcept nogil:
    """out[i, j] = a[i] . b[j], for up to TILE_ROWS vectors of `a` and TILE_COLUMNS of `b`, each `stride` apart.

    `n` is a multiple of LANES, and `out` has room for 32 values.
    """
    if height >= TILE_ROWS:
        dot_rows(<const Full*>NULL, a, b, stride, n, out)
    elif height == 1:
        dot_rows(<const One*>NULL, a, b, stride, n, out)
    elif height == 2:
        dot_rows(<const Two*>NULL, a, b, stride, n, out)
    else:
        dot_rows(<const Three*>NULL, a, b, stride, n, out)


cdef inline void weigh_rows(
    const Height* _, const double* a, const double* weights, Py_ssize_t stride, Py_ssize_t n, double* weighted,
    double* out
) noexcept nogil:
    cdef Vec sums[16]
    cdef Vec rows[4]
    cdef Vec left
    cdef Py_ssize_t i, j, k, height = sizeof(Height), count = height * (height + 1) // 2
    for i in range(round_up(count, LANES)):
        sums[i] = Vec(0.0)
    for k in range(n // LANES):
        for i in range(height):
            rows[i] = load(a + i * stride + k * LANES)
        for i in range(height):
            left = rows[i] * load(weights + k * LANES)
            store(weighted + i * stride + k * LANES, left)
            for j in range(i + 1):
                sums[i * (i + 1) // 2 + j] = fma(left, rows[j], sums[i * (i + 1) // 2 + j])
    for i in range((count + LANES - 1) // LANES):
        store(out + i * LANES, lane_sums(sums + i * LANES))


cdef inline void dot_triangle(
    const double* a, Py_ssize_t height, const double* weights, Py_ssize_t stride, Py_ssize_t n, double* weighted,
    double* out
) noexcept nogil:
    """As dot_tile, for weighted[i] = weights * a[i] against a[j], j <= i. `out` gets the rows of that triangle."""
    if height >= TILE_ROWS:
        weigh_rows(<const Full*>NULL, a, weights, stride, n, weighted, out)
    elif height == 1:
        weigh_rows(<const One*>NULL, a, weights, stride, n, weighted, out)
    elif height == 2:
        weigh_rows(<const Two*>NULL, a, weights, stride, n, weighted, out)
    else:
        weigh_rows(<const Three*>NULL, a, weights, stride, n, weighted, out)
