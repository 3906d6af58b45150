# Products of a loaded block with per-row values. Per-row inputs are zero from block.n to block.padded.

from libc.math cimport fabs
from libc.string cimport memset

from block cimport BLOCK, TILE_STRIDE, Block, Entry, add_dense_product
from simd cimport TILE_COLUMNS, TILE_ROWS
from vectors cimport dot, dot_tile, multiply


cdef inline void add_score(const Block* block, const double* values, double* score) noexcept nogil:
    """score += X' values, per slot."""
    cdef double products[32]
    cdef Py_ssize_t left = 0, j, r, e
    cdef double value
    while left < block.n_dense:
        dot_tile(values, 1, block.tile + left * TILE_STRIDE, TILE_STRIDE, block.padded, products)
        for j in range(min(<Py_ssize_t>TILE_COLUMNS, block.n_dense - left)):
            score[left + j] += products[j]
        left += TILE_COLUMNS
    if block.has_entries:
        for r in range(block.n):
            value = values[r]
            for e in range(block.row_ends[r], block.row_ends[r + 1]):
                score[block.entries[e].slot] += value * block.entries[e].value


cdef inline void add_dense_gram(const Block* block, const double* weights, double* panel, double* gram) noexcept nogil:
    cdef double products[32]
    cdef Py_ssize_t top = 0, left, i, j, height
    while top < block.n_dense:
        height = min(<Py_ssize_t>TILE_ROWS, block.n_dense - top)
        for i in range(height):
            multiply(panel + i * TILE_STRIDE, weights, block.tile + (top + i) * TILE_STRIDE, block.padded)
        left = 0
        while left < top + height:
            dot_tile(panel, height, block.tile + left * TILE_STRIDE, TILE_STRIDE, block.padded, products)
            for i in range(height):
                for j in range(min(<Py_ssize_t>TILE_COLUMNS, top + i + 1 - left)):
                    gram[(top + i) * block.n_slots + left + j] += products[i * TILE_COLUMNS + j]
            left += TILE_COLUMNS
        top += TILE_ROWS


cdef inline void add_entry_gram(const Block* block, const double* weights, double* gram) noexcept nogil:
    cdef Py_ssize_t r, j, n_dense = block.n_dense, n_slots = block.n_slots
    cdef const Entry* first
    cdef const Entry* last
    cdef const Entry* entry
    cdef const Entry* other
    cdef const double* tile = block.tile
    cdef double* row
    cdef double weighted
    for r in range(block.n):
        first, last = block.entries + block.row_ends[r], block.entries + block.row_ends[r + 1]
        entry = first
        while entry < last:
            weighted, row = weights[r] * entry.value, gram + entry.slot * n_slots
            for j in range(n_dense):
                row[j] += weighted * tile[j * TILE_STRIDE + r]
            other = first
            while other <= entry:
                row[other.slot] += weighted * other.value
                other += 1
            entry += 1


cdef inline void add_gram(const Block* block, const double* weights, double* panel, double* gram) noexcept nogil:
    """gram += X' W X, per pair of slots. Each pair lands on one side of the diagonal or the other."""
    add_dense_gram(block, weights, panel, gram)
    if block.has_entries:
        add_entry_gram(block, weights, gram)


cdef inline void quadratic_form(const Block* block, const double* matrix, double* out) noexcept nogil:
    """out[r] = x_r' M x_r, for a symmetric M over the slots."""
    cdef double partial[BLOCK]
    cdef Py_ssize_t r, j, e, f
    cdef const double* row
    cdef const double* x
    cdef double total
    memset(out, 0, block.n * sizeof(double))
    for j in range(block.n_dense):
        row, x = matrix + j * block.n_slots, block.tile + j * TILE_STRIDE
        memset(partial, 0, sizeof(partial))
        add_dense_product(block, row, j, partial)
        for r in range(block.n):
            out[r] += x[r] * (2 * partial[r] + row[j] * x[r])
    for r in range(block.n if block.has_entries else 0):
        for e in range(block.row_ends[r], block.row_ends[r + 1]):
            row, total = matrix + block.entries[e].slot * block.n_slots, 0
            for j in range(block.n_dense):
                total += row[j] * block.tile[j * TILE_STRIDE + r]
            for f in range(block.row_ends[r], e):
                total += row[block.entries[f].slot] * block.entries[f].value
            out[r] += block.entries[e].value * (2 * total + row[block.entries[e].slot] * block.entries[e].value)


cdef inline void add_row(const Block* block, Py_ssize_t r, double factor, double* out) noexcept nogil:
    """out += factor * x_r, per slot."""
    cdef Py_ssize_t j
    for j in range(block.n_dense):
        out[j] += factor * block.tile[j * TILE_STRIDE + r]
    if block.has_entries:
        for j in range(block.row_ends[r], block.row_ends[r + 1]):
            out[block.entries[j].slot] += factor * block.entries[j].value


cdef inline void add_squares(const Block* block, const double* weights, double* panel, double* out) noexcept nogil:
    """The diagonal of add_gram."""
    cdef Py_ssize_t j, r
    for j in range(block.n_dense):
        multiply(panel, weights, block.tile + j * TILE_STRIDE, block.padded)
        out[j] += dot(panel, block.tile + j * TILE_STRIDE, block.padded)
    for r in range(block.n if block.has_entries else 0):
        for j in range(block.row_ends[r], block.row_ends[r + 1]):
            out[block.entries[j].slot] += weights[r] * block.entries[j].value * block.entries[j].value


cdef inline void raise_reach(const Block* block, const double* weights, double* reach) noexcept nogil:
    """reach = max(reach, |x|) per slot, over the rows of positive weight."""
    cdef Py_ssize_t j, r
    for r in range(block.n):
        if weights[r] > 0:
            for j in range(block.n_dense):
                reach[j] = max(reach[j], fabs(block.tile[j * TILE_STRIDE + r]))
            if block.has_entries:
                for j in range(block.row_ends[r], block.row_ends[r + 1]):
                    reach[block.entries[j].slot] = max(reach[block.entries[j].slot], fabs(block.entries[j].value))
