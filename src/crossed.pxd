# X' W Z for two designs of the same rows, each loaded in a block of its own.

from arrays cimport scratch
from block cimport BLOCK, TILE_STRIDE, Block, fill_entries
from layout cimport Layout
from products cimport add_score, finish_score
from splines cimport RUN, add_row_runs, share_values
from vectors cimport multiply

cdef struct Crossed:
    Layout* first
    Layout* second
    # A dense column times the weights is a set of row scores, so its products are a score of the other design.
    double* of_first
    double* of_second  # NULL unless the first is sparse
    double* of_entries  # by all the slots of both, then room for one column; NULL unless both are sparse


cdef inline Py_ssize_t score_length(const Block* block) noexcept nogil:
    return block.n_scores * block.n_all_slots


cdef inline bint is_sparse(const Block* block) noexcept nogil:
    """Whether it has any columns beside those of its tile."""
    return block.has_entries or block.n_splines > 0


cdef inline bint goes_first(const Block* block, const Block* other) noexcept nogil:
    """Whether the products take fewer passes with this block as the first."""
    return is_sparse(other) if is_sparse(block) != is_sparse(other) else block.n_dense <= other.n_dense


cdef inline void allocate_crossed(Crossed* crossed, Layout* first, Layout* second, list owners) except *:
    """`crossed` is zeroed."""
    crossed.first, crossed.second = first, second
    crossed.of_first = <double*>scratch(owners, first.block.n_dense * score_length(&second.block) * sizeof(double))
    if is_sparse(&first.block):
        crossed.of_second = <double*>scratch(owners, second.block.n_dense * score_length(&first.block) * sizeof(double))
    if is_sparse(&first.block) and is_sparse(&second.block):
        crossed.of_entries = <double*>scratch(
            owners, first.block.n_all_slots * (second.block.n_all_slots + 1) * sizeof(double))


cdef inline void add_columns(const Block* block, const Block* other, const double* weights, double* out) noexcept nogil:
    cdef double weighted[BLOCK]
    cdef Py_ssize_t j
    for j in range(block.n_dense):
        multiply(weighted, weights, block.tile + j * TILE_STRIDE, block.padded)
        add_score(other, weighted, out + j * score_length(other))


cdef inline void add_sparse_row(const Block* block, Py_ssize_t r, double factor, double* out) noexcept nogil:
    cdef Py_ssize_t e
    for e in range(block.row_ends[r], block.row_ends[r + 1]):
        out[block.entries[e].slot] += factor * block.entries[e].value
    add_row_runs(block.runs, r, factor, out)


cdef inline void add_entry_products(Block* block, Block* other, const double* weights, double* out) noexcept nogil:
    cdef Py_ssize_t r, e, k, width = other.n_all_slots
    fill_entries(block)
    fill_entries(other)
    for r in range(block.n):
        for e in range(block.row_ends[r], block.row_ends[r + 1]):
            add_sparse_row(other, r, weights[r] * block.entries[e].value, out + block.entries[e].slot * width)
        for e in range(r * block.runs.count, (r + 1) * block.runs.count):
            for k in range(RUN):
                add_sparse_row(other, r, weights[r] * block.runs.values[e * RUN + k],
                               out + (block.runs.slots[e] + k) * width)


cdef inline void share_splines(const Block* block, const Block* other, double* products) noexcept nogil:
    """Move the products of B-splines to the designs' own slots: along each row, and then down each column."""
    cdef Py_ssize_t i, j, height = block.n_all_slots, width = other.n_all_slots
    cdef double* column = products + height * width
    for i in range(height if other.n_splines else 0):
        share_values(other.splines, other.n_splines, products + i * width)
    for j in range(other.n_slots if block.n_splines else 0):
        for i in range(height):
            column[i] = products[i * width + j]
        share_values(block.splines, block.n_splines, column)
        for i in range(height):
            products[i * width + j] = column[i]


cdef inline void add_crossed(Crossed* crossed, const double* weights) noexcept nogil:
    add_columns(&crossed.first.block, &crossed.second.block, weights, crossed.of_first)
    if crossed.of_second:
        add_columns(&crossed.second.block, &crossed.first.block, weights, crossed.of_second)
    if crossed.of_entries:
        add_entry_products(&crossed.first.block, &crossed.second.block, weights, crossed.of_entries)


cdef inline void collect_crossed(const Crossed* crossed, double* out) noexcept nogil:
    """From slots to coefficients, with a row for each of the first design's."""
    cdef const Block* first = &crossed.first.block
    cdef const Block* second = &crossed.second.block
    cdef Py_ssize_t i, j, row, column, width = crossed.second.n_coef
    for i in range(first.n_dense):
        finish_score(second, crossed.of_first + i * score_length(second))
    for j in range(second.n_dense if crossed.of_second else 0):
        finish_score(first, crossed.of_second + j * score_length(first))
    if crossed.of_entries:
        share_splines(first, second, crossed.of_entries)
    for i in range(crossed.first.n_coef):
        for j in range(width):
            row, column = crossed.first.slots[i], crossed.second.slots[j]
            if row < first.n_dense:
                out[i * width + j] = crossed.of_first[row * score_length(second) + column]
            elif column < second.n_dense:
                out[i * width + j] = crossed.of_second[column * score_length(first) + row] if crossed.of_second else 0
            else:
                out[i * width + j] = crossed.of_entries[row * second.n_all_slots + column] if crossed.of_entries else 0
