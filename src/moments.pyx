"""Weighted powers of the rows' projections on many directions at once, for the skewness of a posterior."""

cimport numpy as cnp

from arrays cimport data, doubles, new_matrix, new_vector, scratch
from block cimport BLOCK, TILE_STRIDE, Block, fill_entries, load_block
from layout cimport Layout, lay_out
from products cimport add_score, finish_score
from simd cimport LANES, Vec, fma, load, store
from splines cimport RUN, carry_rows
from vectors cimport round_up

cnp.import_array()

cdef enum:
    GROUP = 8  # rows whose chains of additions overlap; BLOCK is a multiple


cdef inline void project(const Block* block, Py_ssize_t top, const double* table, Vec* along) noexcept nogil:
    """A group of rows on one vector of directions, which `table` holds slot by slot."""
    cdef Py_ssize_t j, r, e
    cdef Vec factors
    for r in range(GROUP):
        along[r] = Vec(0.0)
    for j in range(block.n_dense):
        factors = load(table + j * LANES)
        for r in range(GROUP):
            along[r] = fma(Vec(block.tile[j * TILE_STRIDE + top + r]), factors, along[r])
    if block.has_entries:
        for r in range(GROUP):
            if top + r < block.n:
                for e in range(block.row_ends[top + r], block.row_ends[top + r + 1]):
                    along[r] = fma(Vec(block.entries[e].value), load(table + block.entries[e].slot * LANES), along[r])
    for r in range(min(<Py_ssize_t>GROUP, block.n - top) if block.n_splines else 0):
        for e in range((top + r) * block.runs.count, (top + r + 1) * block.runs.count):
            for j in range(RUN):
                factors = load(table + (block.runs.slots[e] + j) * LANES)
                along[r] = fma(Vec(block.runs.values[e * RUN + j]), factors, along[r])


cdef inline void add_powers(
    const Block* block, const double* table, const double* of_squares, const double* of_cubes, double* squares,
    double* cubes
) noexcept nogil:
    cdef Vec along[GROUP]
    cdef Vec square, second = load(squares), third = load(cubes)
    cdef Py_ssize_t top = 0, r
    while top < block.n:
        project(block, top, table, along)
        for r in range(GROUP):
            if top + r < block.n:
                square = along[r] * along[r]
                second = fma(square, Vec(of_squares[top + r]), second)
                third = fma(square * along[r], Vec(of_cubes[top + r]), third)
        top += GROUP
    store(squares, second)
    store(cubes, third)


def power_sums(design, basis, cnp.ndarray directions not None, cnp.ndarray of_rows not None,
               cnp.ndarray of_squares not None, cnp.ndarray of_cubes not None):
    """With u = X @ directions.T: ``of_rows @ X``, ``of_squares @ u**2`` and ``of_cubes @ u**3``."""
    cdef Layout layout
    cdef list owners = []
    lay_out(&layout, design, basis, owners)
    cdef Block* block = &layout.block
    cdef Py_ssize_t j, k, start = 0, count = len(directions), width = round_up(count, LANES)
    cdef Py_ssize_t stride = block.n_all_slots * LANES
    cdef const double* given = doubles(directions, count * layout.n_coef)
    cdef const double* first = doubles(of_rows, block.n_rows)
    cdef const double* second = doubles(of_squares, block.n_rows)
    cdef const double* third = doubles(of_cubes, block.n_rows)
    cdef double* table = <double*>scratch(owners, block.n_all_slots * width * sizeof(double))
    cdef double* by_slot = <double*>scratch(owners, block.n_scores * block.n_all_slots * sizeof(double))
    cdef double padded[BLOCK]
    cdef cnp.ndarray sums = new_matrix(2, width)
    cdef double* out = data(sums)
    with nogil:
        for k in range(count):
            for j in range(layout.n_coef):
                table[k // LANES * stride + layout.slots[j] * LANES + k % LANES] = given[k * layout.n_coef + j]
        for k in range(width // LANES):
            carry_rows(block.splines, block.n_splines, LANES, table + k * stride)
        while start < block.n_rows:
            load_block(block, start, min(<Py_ssize_t>BLOCK, block.n_rows - start))
            for j in range(block.padded):
                padded[j] = first[start + j] if j < block.n else 0
            add_score(block, padded, by_slot)
            fill_entries(block)
            for k in range(width // LANES):
                add_powers(block, table + k * stride, second + start, third + start, out + k * LANES,
                           out + width + k * LANES)
            start += BLOCK
        finish_score(block, by_slot)
    cdef cnp.ndarray total = new_vector(layout.n_coef)
    for j in range(layout.n_coef):
        data(total)[j] = by_slot[layout.slots[j]]
    return total, sums[0, :count], sums[1, :count]
