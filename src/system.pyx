"""The algebra of random effects by level, on vectors and entries that stand as glmfast/mixed/layout.py has them."""

cimport numpy as cnp
from libc.math cimport fabs
from libc.string cimport memset

from arrays cimport as_doubles, checked, data, doubles, integers, new_matrix, new_vector, scratch
from elimination cimport Slots, complete_inverse, eliminate, invert_blocks, mix
from hessian cimport LevelPoint, add_level, room_for_level
from incidence cimport are_within, checked_starts
from lines cimport new_lines
from vectors cimport add_multiple, dot

cnp.import_array()

cdef enum:
    STRETCH = 512  # of a product's sum, so that its vectors stay in cache

cdef struct Range:  # a factor's share of a vector of effects, or a pair's of the entries
    Py_ssize_t first, height, width, count


cdef Range within(Range own, Py_ssize_t size) except *:
    if min(own.first, own.height, own.width, own.count) < 0 or own.first + own.height * own.width * own.count > size:
        raise ValueError(f"The kernel needs a layout that fits in {size} values.")
    return own


cdef Range effects_of(factor, Py_ssize_t size) except *:
    return within(Range(factor.first, len(factor.columns), 1, factor.n_levels), size)


cdef Range entries_of(pair, Py_ssize_t size) except *:
    height, width, count = pair.shape
    return within(Range(pair.first, height, width, count), size)


cdef inline Py_ssize_t length_of(cnp.ndarray vectors) noexcept:
    """That of the last axis."""
    return max(vectors.shape[vectors.ndim - 1], 1) if vectors.ndim else 1


cdef inline cnp.ndarray zeros_like(cnp.ndarray values):
    return cnp.PyArray_ZEROS(values.ndim, values.shape, cnp.NPY_FLOAT64, 0)


def times(layout, matrices, effects, bint transposed=False, double scale=1):
    """Each level's effects times its factor's matrix, or the transpose of that, along the last axis."""
    cdef cnp.ndarray given = as_doubles(effects), out = zeros_like(given), matrix
    cdef Py_ssize_t k, at, size = length_of(given)
    cdef Range own
    for factor, each in zip(layout.factors, matrices):
        own, matrix = effects_of(factor, size), as_doubles(each)
        doubles(matrix, own.height * own.height)
        for k in range(cnp.PyArray_SIZE(given) // size):
            at = k * size + own.first
            mix(data(out) + at, scale, data(matrix), own.height, transposed, data(given) + at, own.count)
    return out


def congruent(layout, matrices, cnp.ndarray entries not None, bint transposed=False, double scale=1):
    """Each block between its factors' matrices: left @ block @ right', or if `transposed`, left' @ block @ right."""
    cdef Py_ssize_t i, length, size = len(entries)
    cdef const double* given = doubles(entries, size)
    cdef cnp.ndarray out = zeros_like(entries), half, left, right
    cdef Range own
    for pair in layout.pairs:
        own, left, right = entries_of(pair, size), as_doubles(matrices[pair.left]), as_doubles(matrices[pair.right])
        length = own.width * own.count
        half = new_matrix(own.height, length)
        mix(data(half), scale, doubles(left, own.height * own.height), own.height, transposed, given + own.first,
            length)
        for i in range(own.height):
            mix(data(out) + own.first + i * length, 1, doubles(right, own.width * own.width), own.width, transposed,
                data(half) + i * length, own.count)
    return out


def mirror_blocks(layout, cnp.ndarray entries not None):
    """Fill in the upper triangles of the factors' own blocks, which a sweep leaves out."""
    cdef double* given = doubles(entries, len(entries))
    cdef Py_ssize_t i, j, n
    cdef Range own
    for pair in layout.pairs[:len(layout.factors)]:
        own = entries_of(pair, len(entries))
        for i in range(min(own.height, own.width)):
            for j in range(i):
                for n in range(own.first, own.first + own.count):
                    given[(j * own.width + i) * own.count + n] = given[(i * own.width + j) * own.count + n]


def diagonal(layout, cnp.ndarray entries not None, double factor=1, double shift=0, ridge=None):
    """The diagonal, as a vector of effects, once it is multiplied in place and has `shift` and any `ridge` added."""
    cdef Py_ssize_t j, n, at, size = layout.n_effects
    cdef cnp.ndarray result = new_vector(size)
    cdef double* given = doubles(entries, len(entries))
    cdef const double* more = doubles(ridge, size)
    cdef double* out = data(result)
    cdef double* values
    cdef Range own, place
    for each, pair in zip(layout.factors, layout.pairs):
        place = effects_of(each, size)
        own = within(Range(pair.first, place.height, place.height, place.count), len(entries))
        for j in range(own.height):
            values, at = given + own.first + j * (own.width + 1) * own.count, place.first + j * own.count
            for n in range(own.count):
                out[at + n] = values[n] = values[n] * factor + shift + (more[at + n] if more else 0)
    return result


def leading_times(cnp.ndarray blocks not None, vectors):
    """The first effects of each vector, times width x width x levels blocks. The other effects become zero."""
    cdef cnp.ndarray given = as_doubles(vectors), result = zeros_like(given)
    cdef Py_ssize_t k, i, j, n, size = length_of(given), width = len(blocks), count = length_of(blocks)
    cdef const double* matrices = doubles(blocks, width * width * count)
    cdef const double* vector
    cdef double* out
    within(Range(0, width, 1, count), size)
    for k in range(cnp.PyArray_SIZE(given) // size):
        vector, out = data(given) + k * size, data(result) + k * size
        for i in range(width):
            for j in range(width):
                for n in range(count):
                    out[i * count + n] += matrices[(i * width + j) * count + n] * vector[j * count + n]
    return result


def inner(cnp.ndarray first not None, cnp.ndarray second not None):
    """The product of two vectors. On long ones BLAS wakes its own threads, which take the cores from ours."""
    return dot(doubles(first, len(first)), doubles(second, len(first)), len(first))


def products(first, second):
    """first @ second.T, on this thread alone."""
    cdef cnp.ndarray left = as_doubles(first), right = as_doubles(second), result = new_matrix(len(left), len(right))
    cdef Py_ssize_t k, i, j, at, size = length_of(left), height = len(left), width = len(right)
    cdef const double* a = doubles(left, height * size)
    cdef const double* b = doubles(right, width * size)
    cdef double* out = data(result)
    for k in range((size + STRETCH - 1) // STRETCH):
        at = k * STRETCH
        for i in range(height):
            for j in range(width):
                out[i * width + j] += dot(a + i * size + at, b + j * size + at, min(<Py_ssize_t>STRETCH, size - at))
    return result


def combination(weights, cnp.ndarray vectors not None):
    """weights @ vectors, on this thread alone."""
    cdef cnp.ndarray given = as_doubles(weights), result = new_matrix(1, length_of(vectors))
    cdef Py_ssize_t k, count = len(vectors), size = length_of(vectors)
    for k in range(count):
        add_multiple(data(result), doubles(given, count)[k], doubles(vectors, count * size) + k * size, size)
    return result[0]


def level_products(layout, first, second):
    """For each factor, the sum of the outer products of its levels' parts of two vectors, or of two stacks of them."""
    cdef cnp.ndarray left = as_doubles(first), right = as_doubles(second), sums
    cdef Py_ssize_t k, i, j, at, size = length_of(left)
    cdef const double* other = doubles(right, cnp.PyArray_SIZE(left))
    cdef Range own
    cdef list found = []
    for factor in layout.factors:
        own = effects_of(factor, size)
        sums = new_matrix(own.height, own.height)
        for k in range(cnp.PyArray_SIZE(left) // size):
            at = k * size + own.first
            for i in range(own.height):
                for j in range(own.height):
                    data(sums)[i * own.height + j] += dot(data(left) + at + i * own.count, other + at + j * own.count,
                                                          own.count)
        found.append(sums)
    return found


def shrinkage(layout, cnp.ndarray entries not None):
    """For each factor, the sum over its levels of I less their block."""
    cdef const double* given = doubles(entries, len(entries))
    cdef Py_ssize_t k, n
    cdef double total, one
    cdef cnp.ndarray sums
    cdef Range own
    cdef list found = []
    for pair in layout.pairs[:len(layout.factors)]:
        own = entries_of(pair, len(entries))
        sums = new_matrix(own.height, own.width)
        for k in range(own.height * own.width):
            total, one = 0, k % (own.width + 1) == 0
            for n in range(own.count):
                total += one - given[own.first + k * own.count + n]
            data(sums)[k] = total
        found.append(sums)
    return found


def largest_change(layout, extents, cnp.ndarray moves not None):
    """A bound on how far these moves of the effects take any row's eta, given the extents of each factor's columns."""
    cdef const double* given = doubles(moves, len(moves))
    cdef const double* sizes
    cdef double bound = 0, largest, change
    cdef Py_ssize_t j, n
    cdef Range own
    for factor, each in zip(layout.factors, extents):
        own, largest = effects_of(factor, len(moves)), 0
        sizes = doubles(<cnp.ndarray?>each, own.height)
        for n in range(own.first, own.first + own.count):
            change = 0
            for j in range(own.height):
                change += sizes[j] * fabs(given[j * own.count + n])
            largest = change if change > largest or change != change else largest
        bound += largest
    return bound


def laplace_information(cnp.ndarray sums not None, Py_ssize_t first, given, cnp.ndarray drift not None):
    """The part of hessian.pxd that comes of the levels from `first` on, whose `sums` are levels x weights x slots.

    `given` is a mixed.curvature.LevelPoint. Those levels' parts of `drift`, parameters x effects, are filled in.
    """
    cdef Py_ssize_t level, q = len(given.root), size = len(drift), n_effects = length_of(drift)
    cdef Py_ssize_t n_levels = n_effects // max(q, 1), n_free = len(given.places) // 2, count = len(sums)
    cdef Py_ssize_t length = length_of(sums), n_sums = (2 * q + q * (q + 1) // 2) * length
    cdef LevelPoint point = LevelPoint(
        q, size - n_free, size, length, n_levels, integers(<cnp.ndarray?>given.places, 2 * n_free),
        doubles(<cnp.ndarray?>given.root, q * q), doubles(<cnp.ndarray?>given.inverse, q * n_effects),
        doubles(<cnp.ndarray?>given.modes, n_effects), doubles(<cnp.ndarray?>given.score, n_effects),
        doubles(<cnp.ndarray?>given.tilts, n_effects), doubles(<cnp.ndarray?>given.adjustment, n_effects),
        doubles(drift, size * n_effects))
    if not (0 < q <= n_free <= size <= length and 0 <= first <= n_levels - count and n_effects == q * n_levels
            and length % 8 == 0 and are_within(point.places, 2 * n_free, q)):
        raise ValueError("The kernel needs the sums and the parameters of one factor.")
    cdef const double* of_levels = doubles(sums, count * n_sums)
    cdef list owners = []
    cdef cnp.ndarray half = new_lines(size, length)
    cdef double* out = data(half)
    cdef double* room = <double*>scratch(owners, room_for_level(&point) * sizeof(double))
    with nogil:
        for level in range(count):
            memset(room, 0, room_for_level(&point) * sizeof(double))
            add_level(&point, first + level, of_levels + level * n_sums, room, out)
    return half[:, :size] + half[:, :size].T


def invert(cnp.ndarray blocks not None):
    """Invert width x width x levels blocks in place, and give their pivots."""
    cdef Py_ssize_t width = len(blocks), n = blocks.size // (width * width)
    cdef double* own = doubles(blocks, width * width * n)
    cdef cnp.ndarray pivots = new_vector(width * n)
    cdef double* out = data(pivots)
    with nogil:
        invert_blocks(own, width, n, out)
    return pivots


cdef class Elimination:
    """The pattern of elimination.Slots, for a complement that is held in `size` numbers."""

    cdef Slots slots
    cdef Py_ssize_t size
    cdef tuple owners

    def __cinit__(self, Py_ssize_t width, cnp.ndarray starts not None, cnp.ndarray columns not None,
                  cnp.ndarray dense_rows not None, Py_ssize_t size):
        cdef Py_ssize_t n_slots = len(columns), level, a, row
        self.owners, self.size = (starts, columns, dense_rows), size
        self.slots = Slots(len(starts) - 1, n_slots, width, checked_starts(starts, n_slots), integers(columns, n_slots),
                           <Py_ssize_t*>checked(dense_rows, cnp.NPY_INTP, len(dense_rows)))
        cdef const int* met = self.slots.columns
        cdef bint sound = are_within(met, n_slots, len(dense_rows))
        for level in range(self.slots.n_levels if sound else 0):
            for a in range(self.slots.starts[level], self.slots.starts[level + 1]):
                row = self.slots.dense_rows[met[a]]
                sound &= 0 <= row + met[self.slots.starts[level]] and row + met[a] < size
                sound &= a == self.slots.starts[level] or met[a - 1] < met[a]
        if not sound:
            raise ValueError("The kernel needs each level's columns to ascend, within one dense block.")

    def eliminate(self, cnp.ndarray inverses not None, cnp.ndarray shared not None, cnp.ndarray dense not None):
        """Turn `dense` into the Schur complement, and give the multipliers."""
        cdef Py_ssize_t width = self.slots.width
        cdef const double* blocks = doubles(inverses, width * width * self.slots.n_levels)
        cdef const double* given = doubles(shared, width * self.slots.n_slots)
        cdef double* complement = doubles(dense, self.size)
        cdef cnp.ndarray multipliers = new_matrix(width, self.slots.n_slots)
        cdef double* out = data(multipliers)
        with nogil:
            eliminate(&self.slots, blocks, given, out, complement)
        return multipliers

    def complete(self, cnp.ndarray multipliers not None, cnp.ndarray dense not None, cnp.ndarray leading not None):
        """Turn `leading` into its part of the whole inverse, and give the shared part."""
        cdef Py_ssize_t width = self.slots.width
        cdef const double* given = doubles(multipliers, width * self.slots.n_slots)
        cdef const double* inverse = doubles(dense, self.size)
        cdef double* blocks = doubles(leading, width * width * self.slots.n_levels)
        cdef cnp.ndarray shared = new_matrix(width, self.slots.n_slots)
        cdef double* out = data(shared)
        with nogil:
            complete_inverse(&self.slots, given, inverse, out, blocks)
        return shared
