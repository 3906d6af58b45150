# X' W Z for two designs of the same rows, each loaded in a block of its own.

from arrays cimport scratch
from block cimport BLOCK, TILE_STRIDE, Block, fill_entries
from layout cimport Layout
from products cimport add_score, finish_score
from vectors cimport multiply

cdef struct Crossed:
    Layout* first
    Layout* second
    # A dense column times the weights is a set of row scores, so its products are a score of the other design.
    double* of_first
    double* of_second  # NULL unless the first has entries
    double* of_entries  # by the slots of both; NULL unless both have entries


cdef inline Py_ssize_t score_length(const Block* block) noexcept nogil:
    return block.n_scores * block.n_all_slots


cdef inline bint goes_first(const Block* block, const Block* other) noexcept nogil:
    """Whether the products take fewer passes with this block as the first."""
    return other.has_entries if block.has_entries != other.has_entries else block.n_dense <= other.n_dense


cdef inline void allocate_crossed(Crossed* crossed, Layout* first, Layout* second, list owners) except *:
    crossed.first, crossed.second, crossed.of_second, crossed.of_entries = first, second, NULL, NULL
    crossed.of_first = <double*>scratch(owners, first.block.n_dense * score_length(&second.block) * sizeof(double))
    if first.block.has_entries:
        crossed.of_second = <double*>scratch(owners, second.block.n_dense * score_length(&first.block) * sizeof(double))
    if first.block.has_entries and second.block.has_entries:
        crossed.of_entries = <double*>scratch(owners, first.block.n_slots * second.block.n_slots * sizeof(double))


cdef inline void add_columns(const Block* block, const Block* other, const double* weights, double* out) noexcept nogil:
    cdef double weighted[BLOCK]
    cdef Py_ssize_t j
    for j in range(block.n_dense):
        multiply(weighted, weights, block.tile + j * TILE_STRIDE, block.padded)
        add_score(other, weighted, out + j * score_length(other))


cdef inline void add_entry_products(Block* block, Block* other, const double* weights, double* out) noexcept nogil:
    cdef Py_ssize_t r, e, f
    cdef double weighted
    cdef double* row
    fill_entries(block)
    fill_entries(other)
    for r in range(block.n):
        for e in range(block.row_ends[r], block.row_ends[r + 1]):
            weighted, row = weights[r] * block.entries[e].value, out + block.entries[e].slot * other.n_slots
            for f in range(other.row_ends[r], other.row_ends[r + 1]):
                row[other.entries[f].slot] += weighted * other.entries[f].value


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
    for i in range(crossed.first.n_coef):
        for j in range(width):
            row, column = crossed.first.slots[i], crossed.second.slots[j]
            if row < first.n_dense:
                out[i * width + j] = crossed.of_first[row * score_length(second) + column]
            elif column < second.n_dense:
                out[i * width + j] = crossed.of_second[column * score_length(first) + row] if crossed.of_second else 0
            else:
                out[i * width + j] = crossed.of_entries[row * second.n_slots + column] if crossed.of_entries else 0
