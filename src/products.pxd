# Products of a loaded block with per-row values. Per-row inputs are zero from block.n to block.padded.

from libc.math cimport fabs
from libc.string cimport memset

from ahead cimport keep_pace
from block cimport BLOCK, TILE_STRIDE, Block, Entry, add_dense_product, fill_entries
from bundles cimport share_gram, share_score
from simd cimport LANES, TILE_COLUMNS, TILE_ROWS, Mask, Vec, fabs as lane_sizes, greater, load, reduce_max, select
from splines cimport (
    Runs, Spline, add_row_runs, add_run_pairs, bound_columns, column_value, dot_runs, row_slots, run_form,
    share_products, share_values,
)
from vectors cimport add_multiple, dot, dot_tile, dot_triangle, multiply, sum_of


cdef inline void add_several(
    const int* rows, const int* levels, Py_ssize_t count, const double* values, Py_ssize_t n, double* out
) noexcept nogil:
    cdef Py_ssize_t r, k
    cdef double* row
    cdef double value
    for r in range(n):
        row, value = out + rows[r] if rows else out, values[r]
        for k in range(count):
            row[levels[k * BLOCK + r]] += value


cdef inline void add_by_levels(
    const int* rows, const int* levels, Py_ssize_t n_bundles, const double* values, Py_ssize_t n, double* out
) noexcept nogil:
    """out[rows[r] + level] += values[r], for each bundle; several at a time, since runs of one level form a chain."""
    cdef Py_ssize_t count
    while n_bundles:
        count = 3 if n_bundles % 3 == 0 else min(n_bundles, 4)
        if count == 4:  # spelt out, so that the compiler unrolls each
            add_several(rows, levels, 4, values, n, out)
        elif count == 3:
            add_several(rows, levels, 3, values, n, out)
        elif count == 2:
            add_several(rows, levels, 2, values, n, out)
        else:
            add_several(rows, levels, 1, values, n, out)
        n_bundles, levels = n_bundles - count, levels + count * BLOCK


cdef inline void add_score(const Block* block, const double* values, double* score) noexcept nogil:
    """score += X' values, per slot, shared out among block.n_scores copies."""
    cdef double products[32]
    cdef Py_ssize_t left = 0, j, r, e
    cdef double value
    while left < block.n_dense:
        dot_tile(values, 1, block.tile + left * TILE_STRIDE, TILE_STRIDE, block.padded, products)
        for j in range(min(<Py_ssize_t>TILE_COLUMNS, block.n_dense - left)):
            score[left + j] += products[j]
        keep_pace(block.ahead, block.padded // 3)
        left += TILE_COLUMNS
    if block.plain_factors:
        add_by_levels(block.score_starts, block.levels, block.n_bundles, values, block.n, score)
    elif block.has_entries:
        for r in range(block.n):
            value = values[r]
            for e in range(block.row_ends[r], block.row_ends[r + 1]):
                score[block.entries[e].slot] += value * block.entries[e].value
    for r in range(block.n if block.n_splines else 0):
        add_row_runs(block.runs, r, values[r], score + block.score_starts[r] if block.n_scores > 1 else score)


cdef inline void finish_score(const Block* block, double* score) noexcept nogil:
    """Gather the copies, the joint levels and the B-splines into the design's own slots."""
    cdef Py_ssize_t k
    for k in range(1, block.n_scores):
        add_multiple(score, 1.0, score + k * block.n_all_slots, block.n_all_slots)
    share_score(block, score)
    share_values(block.splines, block.n_splines, score)


cdef inline void add_dense_gram(const Block* block, const double* weights, double* panel, double* gram) noexcept nogil:
    cdef double products[32]
    cdef Py_ssize_t top = 0, left, i, j, height
    while top < block.n_dense:
        height = min(<Py_ssize_t>TILE_ROWS, block.n_dense - top)
        dot_triangle(block.tile + top * TILE_STRIDE, height, weights, TILE_STRIDE, block.padded, panel, products)
        for i in range(height):
            for j in range(i + 1):
                gram[(top + i) * block.n_all_slots + top + j] += products[i * (i + 1) // 2 + j]
        keep_pace(block.ahead, 3 * block.padded)
        left = 0
        while left < top:
            dot_tile(panel, height, block.tile + left * TILE_STRIDE, TILE_STRIDE, block.padded, products)
            for i in range(height):
                for j in range(min(<Py_ssize_t>TILE_COLUMNS, top - left)):
                    gram[(top + i) * block.n_all_slots + left + j] += products[i * TILE_COLUMNS + j]
            keep_pace(block.ahead, 3 * block.padded)
            left += TILE_COLUMNS
        top += TILE_ROWS


cdef inline void add_factor_gram(const Block* block, const double* weights, double* panel, double* gram) noexcept nogil:
    """Leaves out the levels' own weights where finish_factor_gram can work them out."""
    cdef int rows[BLOCK]
    cdef Py_ssize_t f, j, r
    cdef bint alone = block.n_bundles == 1
    for j in range(block.intercept, block.n_dense):
        multiply(panel, weights, block.tile + j * TILE_STRIDE, block.padded)
        add_by_levels(NULL, block.levels, block.n_bundles, panel, block.n, gram + j * block.n_all_slots)
    for f in range(not alone, block.n_bundles):
        for r in range(block.n):
            rows[r] = block.levels[f * BLOCK + r] * block.n_all_slots
        add_by_levels(rows, block.levels, f + alone, weights, block.n, gram)


cdef inline void finish_factor_gram(const Block* block, double* spare, double* gram) noexcept nogil:
    """A level meets each other bundle once in every row, so its own weight follows from those cross terms.

    That weight is both its diagonal entry and its product with the intercept. `spare` has room for every slot.
    """
    cdef Py_ssize_t i, first = block.n_dense, n_slots = block.n_all_slots
    cdef Py_ssize_t stop = block.splines[0].first if block.n_splines else n_slots
    cdef double* row
    if block.n_bundles > 1:
        memset(spare, 0, n_slots * sizeof(double))
        for i in range(first, stop):
            row = gram + i * n_slots
            add_multiple(spare + first, 1.0, row + first, stop - first)
            spare[i] += sum_of(row + first, stop - first)
    for i in range(first, stop):
        if block.n_bundles > 1:
            gram[i * (n_slots + 1)] = spare[i] / (block.n_bundles - 1)
        if block.intercept:
            gram[i] = gram[i * (n_slots + 1)]
    share_gram(block, gram)


cdef inline void finish_gram(const Block* block, double* spare, double* gram) noexcept nogil:
    """Gather X'WX into the design's own slots."""
    if block.plain_factors:
        finish_factor_gram(block, spare, gram)
    if block.n_splines:
        share_products(block.splines, block.n_splines, block.n_slots, block.n_all_slots, gram)


cdef inline void add_spline_gram(const Block* block, const double* weights, double* gram) noexcept nogil:
    """The products of the B-splines with every column. Going row by row spaces out the sums to any one cell."""
    cdef Py_ssize_t r, j, size = block.n_all_slots
    cdef Runs runs = block.runs
    for r in range(block.n):
        for j in range(block.n_dense):
            add_row_runs(runs, r, weights[r] * block.tile[j * TILE_STRIDE + r], gram + j * size)
        for j in range(block.n_bundles):
            add_row_runs(runs, r, weights[r], gram + block.levels[j * BLOCK + r] * size)
        if block.has_entries and not block.plain_factors:
            for j in range(block.row_ends[r], block.row_ends[r + 1]):
                add_row_runs(runs, r, weights[r] * block.entries[j].value, gram + block.entries[j].slot * size)
        add_run_pairs(runs, r, weights[r], size, gram)


cdef inline void add_entry_gram(const Block* block, const double* weights, double* gram) noexcept nogil:
    cdef Py_ssize_t r, j, n_dense = block.n_dense, n_slots = block.n_all_slots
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
    if block.plain_factors:
        add_factor_gram(block, weights, panel, gram)
    elif block.has_entries:
        add_entry_gram(block, weights, gram)
    if block.n_splines:
        add_spline_gram(block, weights, gram)


cdef inline void add_spline_form(const Block* block, const double* matrix, double* out) noexcept nogil:
    """The part of quadratic_form that has a B-spline in it."""
    cdef Py_ssize_t r, j, size = block.n_all_slots
    cdef Runs runs = block.runs
    cdef double total
    for r in range(block.n):
        total = 0
        for j in range(block.n_dense):
            total += block.tile[j * TILE_STRIDE + r] * dot_runs(runs, r, matrix + j * size)
        if block.has_entries:
            for j in range(block.row_ends[r], block.row_ends[r + 1]):
                total += block.entries[j].value * dot_runs(runs, r, matrix + block.entries[j].slot * size)
        out[r] += 2 * total + run_form(runs, r, size, matrix)


cdef inline void quadratic_form(Block* block, const double* matrix, double* out) noexcept nogil:
    """out[r] = x_r' M x_r, for a symmetric M as layout.spread_matrix gives it."""
    cdef double partial[BLOCK]
    cdef Py_ssize_t r, j, e, f
    cdef const double* row
    cdef const double* x
    cdef double total
    fill_entries(block)
    memset(out, 0, block.n * sizeof(double))
    for j in range(block.n_dense):
        row, x = matrix + j * block.n_all_slots, block.tile + j * TILE_STRIDE
        memset(partial, 0, sizeof(partial))
        add_dense_product(block, row, j, partial)
        for r in range(block.n):
            out[r] += x[r] * (2 * partial[r] + row[j] * x[r])
    for r in range(block.n if block.has_entries else 0):
        for e in range(block.row_ends[r], block.row_ends[r + 1]):
            row, total = matrix + block.entries[e].slot * block.n_all_slots, 0
            for j in range(block.n_dense):
                total += row[j] * block.tile[j * TILE_STRIDE + r]
            for f in range(block.row_ends[r], e):
                total += row[block.entries[f].slot] * block.entries[f].value
            out[r] += block.entries[e].value * (2 * total + row[block.entries[e].slot] * block.entries[e].value)
    if block.n_splines:
        add_spline_form(block, matrix, out)


cdef enum Use:  # of a value in a column
    ADD, ADD_SQUARE, RAISE


cdef inline void use_spline_row(const Block* block, Py_ssize_t r, Use use, double factor, double* out) noexcept nogil:
    """Work out a row's values in the splines' own columns."""
    cdef Py_ssize_t s, j
    cdef const Spline* spline
    cdef const int* slots
    cdef double value
    for s in range(block.n_splines):
        spline = block.splines + s
        slots = row_slots(spline, block.runs, r)
        for j in range(spline.width):
            value = column_value(spline, block.runs, r, j)
            if use == RAISE:
                out[slots[j]] = max(out[slots[j]], fabs(value))
            else:
                out[slots[j]] += factor * (value if use == ADD else value * value)


cdef inline void add_row(Block* block, Py_ssize_t r, double factor, double* out) noexcept nogil:
    """out += factor * x_r, per slot."""
    cdef Py_ssize_t j
    for j in range(block.n_dense):
        out[j] += factor * block.tile[j * TILE_STRIDE + r]
    if block.has_entries:
        fill_entries(block)
        for j in range(block.row_ends[r], block.row_ends[r + 1]):
            out[block.entries[j].slot] += factor * block.entries[j].value
    use_spline_row(block, r, ADD, factor, out)


cdef inline void add_squares(Block* block, const double* weights, double* panel, double* out) noexcept nogil:
    """The diagonal of add_gram."""
    cdef Py_ssize_t j, r
    fill_entries(block)
    for j in range(block.n_dense):
        multiply(panel, weights, block.tile + j * TILE_STRIDE, block.padded)
        out[j] += dot(panel, block.tile + j * TILE_STRIDE, block.padded)
    for r in range(block.n if block.has_entries else 0):
        for j in range(block.row_ends[r], block.row_ends[r + 1]):
            out[block.entries[j].slot] += weights[r] * block.entries[j].value * block.entries[j].value
    for r in range(block.n if block.n_splines else 0):
        use_spline_row(block, r, ADD_SQUARE, weights[r], out)


cdef inline void raise_dense_extents(const Block* block, const double* weights, double* extents) noexcept nogil:
    """Several columns at a time, since each maximum waits for the last."""
    cdef Py_ssize_t left = 0, j, r
    cdef Vec largest[TILE_COLUMNS]
    cdef Vec size
    cdef Mask present
    while left < block.n_dense:
        for j in range(TILE_COLUMNS):
            largest[j] = Vec(0.0)
        for r in range(block.padded // LANES):
            present = load(weights + r * LANES) > 0.0
            for j in range(TILE_COLUMNS):
                size = lane_sizes(load(block.tile + (left + j) * TILE_STRIDE + r * LANES))
                largest[j] = greater(largest[j], select(present & (size > 0.0), size, Vec(0.0)))  # never a NaN
        for j in range(min(<Py_ssize_t>TILE_COLUMNS, block.n_dense - left)):
            extents[left + j] = max(extents[left + j], reduce_max(largest[j]))
        keep_pace(block.ahead, block.padded // 3)
        left += TILE_COLUMNS


cdef inline void raise_extents(Block* block, const double* weights, bint exact, double* extents) noexcept nogil:
    """extents = max(extents, |x|) per slot, over the rows of positive weight.

    Unless `exact`, skip plain factors and only bound splines.
    """
    cdef Py_ssize_t j, r
    raise_dense_extents(block, weights, extents)
    for j in range(0 if exact else block.n_splines):
        bound_columns(block.splines + j, block.runs, weights, block.n, extents)
    for r in range(block.n if exact and block.n_splines else 0):
        if weights[r] > 0:
            use_spline_row(block, r, RAISE, 1.0, extents)
    if not block.has_entries or block.plain_factors and not exact:
        return
    fill_entries(block)
    for r in range(block.n):
        if weights[r] > 0:
            for j in range(block.row_ends[r], block.row_ends[r + 1]):
                extents[block.entries[j].slot] = max(extents[block.entries[j].slot], fabs(block.entries[j].value))
