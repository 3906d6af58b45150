# One block of rows of the design, copied into cache.
#
# Each column in use has a slot. Dense slots come first and are held as a centred, column-major tile. Indicator and
# sparse columns are held as (slot, value) entries, row by row; when they are all plain factors, the three hot products
# need only each factor's slots, and the entries are filled on demand. Two more slots end the list: one that absorbs
# base levels and unused columns, and one whose coefficient is NaN, for codes that name no level. Splines are held
# as runs of B-spline values; see splines.pxd.

cimport numpy as cnp
from libc.math cimport NAN
from libc.string cimport memset

from ahead cimport Ahead, keep_pace
from simd cimport LANES, Vec, fma, load, store
from splines cimport MOST_MARGINS, Runs, Spline, dot_runs, find_spans, multiply_runs, place_runs, start_runs
from vectors cimport round_up

cdef enum:
    BLOCK = 256
    TILE_STRIDE = BLOCK + 8  # a power of two would map all columns to the same cache sets
    STRIP = 16  # rows that are transposed together

ctypedef fused Number:
    double
    float
    cnp.int64_t
    cnp.int32_t
    cnp.uint8_t

cdef struct Strided:
    const char* data
    Py_ssize_t stride  # in bytes
    int kind  # a NumPy type number

cdef struct Codes:
    const void* data
    int size  # bytes per code
    unsigned n_levels
    const double* values  # NULL for ones

cdef struct DenseColumn:
    Strided numbers  # no data for the intercept and for contrasts
    Codes codes
    const double* table  # a contrast's value at each level
    Py_ssize_t table_stride
    double shift
    Py_ssize_t n_adjacent  # how many columns, from this one on, lie side by side in each row

cdef struct Factor:
    Codes codes
    const int* slots  # per level, and one more for bad codes
    bint regular  # the levels have the slots from `first` on, but for a base level at `gap`
    int first
    unsigned gap

cdef struct Bundle:  # plain factors that are read as one; see bundles.pxd
    const Factor* factors
    Py_ssize_t count
    int first, n_joint  # the slots of the joint levels, of which a lone factor has none
    int* slots  # for each joint level, those of its factors' levels

cdef struct Compressed:
    const cnp.int64_t* row_starts
    const unsigned* indices
    const double* values
    const int* slots  # per column, and one more for bad indices
    unsigned n_columns

cdef struct SplineInputs:
    Strided x[MOST_MARGINS]
    Codes codes  # with no data for a spline that all rows share

cdef struct Entry:
    double value
    Py_ssize_t slot

cdef struct Block:
    # The design.
    Py_ssize_t n_rows, n_read, n_dense, n_slots, n_factors
    DenseColumn* dense  # the first n_read dense slots; the other dense slots are derived
    const double* derived  # their coefficients on all slots, one row each
    Factor* factors
    Bundle* bundles
    Py_ssize_t n_bundles, n_all_slots  # with those of the joint levels, and then of the B-splines
    Spline* splines
    SplineInputs* spline_inputs
    Py_ssize_t n_splines
    Compressed sparse
    bint intercept  # slot 0 is the constant
    bint by_rows  # the dense columns interleave in memory
    bint plain_rows  # and are all of the design: side by side, float64 and not centred
    bint has_entries
    bint plain_factors  # every entry is the 1 of a factor's level
    Py_ssize_t n_scores  # rows take turns among copies of the score, lest each wait for the last one's sum
    int* score_starts  # of each row's copy
    Ahead* ahead
    # The rows now loaded.
    Py_ssize_t start, n, padded
    double* tile
    int* levels  # the slot of each row, bundle by bundle
    bint entries_filled
    Entry* entries
    Runs runs
    Py_ssize_t row_ends[BLOCK + 1]  # row r holds the entries from row_ends[r] to row_ends[r + 1]


cdef inline void convert(
    const Number* first, Py_ssize_t stride, Py_ssize_t n, double shift, double* out
) noexcept nogil:
    cdef Py_ssize_t i, done = 0
    if stride == sizeof(Number):
        if Number is double:  # left to itself, GCC turns this into a string copy, which is slow on uncached data
            for i in range(n // LANES):
                store(out + i * LANES, load(first + i * LANES) - shift)
            done = n - n % LANES
        for i in range(done, n):
            out[i] = first[i] - shift
    else:
        for i in range(n):
            out[i] = (<const Number*>(<const char*>first + i * stride))[0] - shift


cdef inline void read_numbers(
    const Strided* source, Py_ssize_t start, Py_ssize_t n, double shift, double* out
) noexcept nogil:
    cdef const char* first = source.data + start * source.stride
    if source.kind == cnp.NPY_FLOAT64:
        convert(<const double*>first, source.stride, n, shift, out)
    elif source.kind == cnp.NPY_FLOAT32:
        convert(<const float*>first, source.stride, n, shift, out)
    elif source.kind == cnp.NPY_INT64:
        convert(<const cnp.int64_t*>first, source.stride, n, shift, out)
    elif source.kind == cnp.NPY_INT32:
        convert(<const cnp.int32_t*>first, source.stride, n, shift, out)
    else:
        convert(<const cnp.uint8_t*>first, source.stride, n, shift, out)


cdef inline void read_codes(const Codes* codes, Py_ssize_t start, Py_ssize_t n, unsigned* out) noexcept nogil:
    """Codes that name no level become n_levels, so that changed data cannot index out of bounds."""
    cdef Py_ssize_t i
    cdef unsigned limit = codes.n_levels
    cdef const unsigned char* narrow = <const unsigned char*>codes.data + start
    cdef const unsigned short* middle = <const unsigned short*>codes.data + start
    cdef const unsigned* wide = <const unsigned*>codes.data + start
    if codes.size == 1:
        for i in range(n):
            out[i] = min(<unsigned>narrow[i], limit)
    elif codes.size == 2:
        for i in range(n):
            out[i] = min(<unsigned>middle[i], limit)
    else:
        for i in range(n):
            out[i] = min(wide[i], limit)


cdef inline void read_contrast(const DenseColumn* column, Py_ssize_t start, Py_ssize_t n, double* out) noexcept nogil:
    cdef unsigned codes[BLOCK]
    cdef Py_ssize_t i
    read_codes(&column.codes, start, n, codes)
    for i in range(n):
        out[i] = column.table[codes[i] * column.table_stride] if codes[i] < column.codes.n_levels else NAN
        out[i] = (out[i] * column.codes.values[start + i] if column.codes.values else out[i]) - column.shift


cdef inline void read_band(
    const Number* first, const DenseColumn* columns, Py_ssize_t width, Py_ssize_t n, double* out
) noexcept nogil:
    """Adjacent columns. Once they are packed, the compiler parts them with a few shuffles for each vector."""
    cdef double packed[8 * STRIP]
    cdef double shifts[8]
    cdef Py_ssize_t r, j, stride = columns.numbers.stride
    for j in range(width):
        shifts[j] = columns[j].shift
    for r in range(n):
        for j in range(width):
            packed[r * width + j] = (<const Number*>(<const char*>first + r * stride))[j]
    for r in range(n):
        for j in range(width):
            out[j * TILE_STRIDE + r] = packed[r * width + j] - shifts[j]


cdef inline Py_ssize_t read_columns(const Number* first, const DenseColumn* columns, double* out) noexcept nogil:
    """Read a strip of the widest band that starts at this column, and return its width."""
    if columns.n_adjacent >= 8:  # spelt out, so that the compiler knows each width
        read_band(first, columns, 8, STRIP, out)
        return 8
    if columns.n_adjacent >= 4:
        read_band(first, columns, 4, STRIP, out)
        return 4
    if columns.n_adjacent >= 2:
        read_band(first, columns, 2, STRIP, out)
        return 2
    read_band(first, columns, 1, STRIP, out)
    return 1


cdef inline void transpose(Block* block, const Number* _, Py_ssize_t start, Py_ssize_t n) noexcept nogil:
    """Read all columns of a strip of rows at a time, so that memory is walked in order."""
    cdef Py_ssize_t row = 0, j, width
    cdef const DenseColumn* column
    while row < n:
        j = block.intercept
        while j < block.n_read:
            column = block.dense + j
            width = read_columns(<const Number*>(column.numbers.data + (start + row) * column.numbers.stride), column,
                                 block.tile + j * TILE_STRIDE + row)
            keep_pace(block.ahead, 20 * width)
            j += width
        row += STRIP


cdef inline void read_dense(Block* block, Py_ssize_t start) noexcept nogil:
    cdef Py_ssize_t j, done = 0, n = block.n
    cdef const DenseColumn* column
    cdef double* out
    if block.by_rows:
        done = n - n % STRIP
        if block.dense[block.n_read - 1].numbers.kind == cnp.NPY_FLOAT64:
            transpose(block, <const double*>NULL, start, done)
        else:
            transpose(block, <const float*>NULL, start, done)
    if done == block.padded:
        return
    for j in range(block.n_read):
        column, out = &block.dense[j], block.tile + j * TILE_STRIDE
        if column.numbers.data:
            read_numbers(&column.numbers, start + done, n - done, column.shift, out + done)
            keep_pace(block.ahead, n // 2)
        elif column.table:
            read_contrast(column, start, n, out)
        else:
            continue  # the intercept was filled once
        if n < block.padded:
            memset(out + n, 0, (block.padded - n) * sizeof(double))


cdef inline void read_slots(const Block* block, Factor factor, int* out) noexcept nogil:
    cdef unsigned codes[BLOCK]
    cdef Py_ssize_t r, n = block.n
    cdef int slot, bad = block.n_slots - 1
    read_codes(&factor.codes, block.start, n, codes)
    if factor.regular:  # arithmetic is done on whole vectors, and a look-up is not
        for r in range(n):
            slot = bad - 1 if codes[r] == factor.gap else factor.first + <int>codes[r] - (codes[r] > factor.gap)
            out[r] = slot if codes[r] < factor.codes.n_levels else bad
    else:
        for r in range(n):
            out[r] = factor.slots[codes[r]]


cdef inline void read_joint_slots(const Block* block, Bundle bundle, int* out) noexcept nogil:
    cdef unsigned codes[BLOCK]
    cdef Py_ssize_t r, k, n = block.n
    cdef int n_levels, bad = block.n_slots - 1
    memset(out, 0, n * sizeof(int))
    for k in range(bundle.count):
        n_levels = bundle.factors[k].codes.n_levels
        read_codes(&bundle.factors[k].codes, block.start, n, codes)
        for r in range(n):  # a bad code puts the row past the last joint level for good
            out[r] = out[r] * n_levels + (<int>codes[r] if <int>codes[r] < n_levels else bundle.n_joint)
    for r in range(n):
        out[r] = bundle.first + out[r] if out[r] < bundle.n_joint else bad


cdef inline void read_levels(Block* block) noexcept nogil:
    cdef Py_ssize_t b
    for b in range(block.n_bundles):
        if block.bundles[b].count == 1:
            read_slots(block, block.bundles[b].factors[0], block.levels + b * BLOCK)
        else:
            read_joint_slots(block, block.bundles[b], block.levels + b * BLOCK)


cdef inline void fill_entries(Block* block) noexcept nogil:
    cdef Py_ssize_t r, f, e, start = block.start, n = block.n, n_factors = block.n_factors
    cdef Py_ssize_t* ends = block.row_ends
    cdef Compressed sparse = block.sparse
    cdef const double* values
    cdef Entry* entry = block.entries
    cdef int slots[BLOCK]
    if block.entries_filled:
        return
    block.entries_filled = True
    for r in range(n + 1):
        ends[r] = r * n_factors + (sparse.row_starts[start + r] - sparse.row_starts[start] if sparse.row_starts else 0)
    # With no factors between them, the rows' entries are one run, and there is no short loop to mispredict.
    for r in range(0 if sparse.row_starts == NULL else n if n_factors else 1):
        entry += n_factors
        for e in range(sparse.row_starts[start + r], sparse.row_starts[start + (r + 1 if n_factors else n)]):
            entry.slot, entry.value = sparse.slots[min(sparse.indices[e], sparse.n_columns)], sparse.values[e]
            entry += 1
    for f in range(n_factors):
        values = block.factors[f].codes.values
        read_slots(block, block.factors[f], slots)
        for r in range(n):
            entry = block.entries + ends[r] + f
            entry.slot, entry.value = slots[r], values[start + r] if values else 1.0


cdef inline void read_spline(const Block* block, const Spline* spline, const SplineInputs* inputs) noexcept nogil:
    cdef double x[BLOCK]
    cdef double spans[BLOCK]
    cdef unsigned codes[BLOCK]
    cdef Py_ssize_t axis, start = block.start, n = block.n
    for axis in range(spline.n_margins - 1, -1, -1):
        read_numbers(&inputs.x[axis], start, n, 0.0, x)
        find_spans(&spline.margins[axis], x, n, spans)
        if axis == spline.n_margins - 1:
            start_runs(spline, x, spans, n, block.runs)
        else:
            multiply_runs(spline, axis, x, spans, n, block.runs)
    if inputs.codes.data:
        read_codes(&inputs.codes, start, n, codes)
    if inputs.codes.data or inputs.codes.values:
        place_runs(spline, &codes[0] if inputs.codes.data else NULL,
                   inputs.codes.values + start if inputs.codes.values else NULL, n, block.runs)


cdef inline void add_dense_product(
    const Block* block, const double* coef, Py_ssize_t n_columns, double* out
) noexcept nogil:
    """Add the first columns of the tile, times their coefficients."""
    cdef Vec sums[4]
    cdef Vec factor
    cdef Py_ssize_t i = 0, j, k
    cdef const double* tile = block.tile
    while i < block.padded:  # may run a little past `padded`, but not past BLOCK
        for k in range(4):
            sums[k] = load(out + i + k * LANES)
        for j in range(n_columns):
            factor = Vec(coef[j])
            for k in range(4):
                sums[k] = fma(load(tile + j * TILE_STRIDE + i + k * LANES), factor, sums[k])
        for k in range(4):
            store(out + i + k * LANES, sums[k])
        keep_pace(block.ahead, 3 * n_columns)
        i += 4 * LANES


cdef inline void predict_block(const Block* block, const double* coef, Py_ssize_t n_dense, double* out) noexcept nogil:
    """X coef for the loaded rows, with one coefficient per slot."""
    cdef Py_ssize_t r, e
    cdef const int* levels
    cdef double total
    memset(out, 0, round_up(block.n, 4 * LANES) * sizeof(double))
    if block.plain_factors:
        for e in range(block.n_bundles // 3):
            levels = block.levels + 3 * e * BLOCK
            for r in range(block.n):
                out[r] += coef[levels[r]] + coef[levels[BLOCK + r]] + coef[levels[2 * BLOCK + r]]
        for e in range(block.n_bundles // 3 * 3, block.n_bundles):
            for r in range(block.n):
                out[r] += coef[block.levels[e * BLOCK + r]]
    elif block.has_entries:
        for r in range(block.n):
            total = 0
            for e in range(block.row_ends[r], block.row_ends[r + 1]):
                total += coef[block.entries[e].slot] * block.entries[e].value
            out[r] = total
    for r in range(block.n if block.n_splines else 0):
        out[r] += dot_runs(block.runs, r, coef)
    add_dense_product(block, coef, n_dense, out)


cdef inline void load_block(Block* block, Py_ssize_t start, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t k
    block.start, block.n, block.padded, block.entries_filled = start, n, round_up(n, LANES), not block.has_entries
    read_dense(block, start)
    if block.plain_factors:
        read_levels(block)
    else:
        fill_entries(block)
    for k in range(block.n_splines):
        read_spline(block, block.splines + k, block.spline_inputs + k)
    for k in range(block.n_read, block.n_dense):
        predict_block(block, block.derived + (k - block.n_read) * block.n_all_slots, block.n_read,
                      block.tile + k * TILE_STRIDE)
