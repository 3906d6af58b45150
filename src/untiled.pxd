# Products with a wide design where it lies. Without X'WX each value is used twice, which does not repay a copy.
#
# A block is a set of contiguous lines, which are its rows or its columns. The predictor is then one of the two products
# below, and the score the other.

cimport numpy as cnp

from ahead cimport fetch
from arrays cimport scratch
from block cimport BLOCK, Block, DenseColumn
from simd cimport LANES, Vec, fabs, fma, greater, load, reduce_add, reduce_max, store
from vectors cimport round_up, sum_of

cdef enum:
    LEAST_COLUMNS = 32
    GROUP = 4  # lines that are read together

cdef struct Lines:
    const double** starts  # the last is repeated to fill its group and the next; NULL if the design needs the tile
    Py_ssize_t n, length
    const double* along  # what to subtract at each position, and from each line; one of the two is all zeros
    const double* across


cdef inline Vec centred(const Lines* lines, Py_ssize_t k, Py_ssize_t i, bint uncached) noexcept nogil:
    if uncached:
        fetch(<const char*>(lines.starts[k + GROUP] + i), 1)
    return load(lines.starts[k] + i) - load(lines.along + i) - lines.across[k]


cdef inline void add_dots(Lines lines, const double* values, bint uncached, double* out) noexcept nogil:
    """out[k] += line k . values"""
    cdef Vec sums[GROUP]
    cdef Py_ssize_t first = 0, i, k, whole = lines.length // LANES
    cdef double total
    while first < lines.n:
        for k in range(GROUP):
            sums[k] = Vec(0.0)
        for i in range(whole):
            for k in range(GROUP):
                sums[k] = fma(centred(&lines, first + k, i * LANES, uncached), load(values + i * LANES), sums[k])
        for k in range(min(<Py_ssize_t>GROUP, lines.n - first)):
            total = reduce_add(sums[k])
            for i in range(whole * LANES, lines.length):
                total += (lines.starts[first + k][i] - lines.along[i] - lines.across[first + k]) * values[i]
            out[first + k] += total
        first += GROUP


cdef inline void add_lines(Lines lines, const double* factors, bint uncached, double* out) noexcept nogil:
    """out += the sum of factors[k] * line k"""
    cdef Vec total
    cdef double held[GROUP]
    cdef Py_ssize_t first = 0, i, k, whole = lines.length // LANES
    while first < lines.n:
        for k in range(GROUP):
            held[k] = factors[first + k] if first + k < lines.n else 0
        for i in range(whole):
            total = load(out + i * LANES)
            for k in range(GROUP):
                total = fma(centred(&lines, first + k, i * LANES, uncached), Vec(held[k]), total)
            store(out + i * LANES, total)
        for i in range(whole * LANES, lines.length):
            for k in range(GROUP):
                out[i] += (lines.starts[first + k][i] - lines.along[i] - lines.across[first + k]) * held[k]
        first += GROUP


cdef inline bint can_read_untiled(const Block* block) noexcept nogil:
    """Whether the design is just many float64 columns, which are each contiguous or lie side by side."""
    cdef Py_ssize_t j, first = block.intercept
    if block.n_read < LEAST_COLUMNS or block.n_all_slots != block.n_read + 2 or block.has_entries:
        return False
    for j in range(first, block.n_read):
        if block.dense[j].numbers.data == NULL or block.dense[j].numbers.kind != cnp.NPY_FLOAT64:
            return False
        if not block.by_rows and block.dense[j].numbers.stride != sizeof(double):
            return False
    return not block.by_rows or block.dense[first].n_adjacent == block.n_read - first


cdef inline void allocate_lines(Lines* lines, const Block* block, list owners) except *:
    cdef Py_ssize_t j, room = max(block.n_read, <Py_ssize_t>BLOCK) + 2 * GROUP
    cdef double* shifts = <double*>scratch(owners, 2 * room * sizeof(double))
    for j in range(block.intercept, block.n_read):
        shifts[j - block.intercept] = block.dense[j].shift
    lines.starts = <const double**>scratch(owners, room * sizeof(double*))
    lines.along = shifts if block.by_rows else shifts + room
    lines.across = shifts + room if block.by_rows else shifts


cdef inline void find_lines(Lines* lines, const Block* block, Py_ssize_t start, Py_ssize_t n) noexcept nogil:
    cdef const DenseColumn* columns = block.dense + block.intercept
    cdef Py_ssize_t k, width = block.n_read - block.intercept
    lines.n, lines.length = n if block.by_rows else width, width if block.by_rows else n
    for k in range(lines.n):
        if block.by_rows:
            lines.starts[k] = <const double*>(columns.numbers.data + (start + k) * columns.numbers.stride)
        else:
            lines.starts[k] = <const double*>columns[k].numbers.data + start
    for k in range(lines.n, lines.n + 2 * GROUP):
        lines.starts[k] = lines.starts[lines.n - 1]


cdef inline void predict_lines(
    const Lines* lines, const Block* block, const double* coef, bint uncached, double* out
) noexcept nogil:
    """As predict_block."""
    cdef Py_ssize_t r
    for r in range(round_up(lines.n if block.by_rows else lines.length, LANES)):
        out[r] = coef[0] if block.intercept else 0
    if block.by_rows:
        add_dots(lines[0], coef + block.intercept, uncached, out)
    else:
        add_lines(lines[0], coef + block.intercept, uncached, out)


cdef inline void score_lines(
    const Lines* lines, const Block* block, const double* values, double* score
) noexcept nogil:
    """As products.add_score."""
    if block.intercept:
        score[0] += sum_of(values, lines.n if block.by_rows else lines.length)
    if block.by_rows:
        add_lines(lines[0], values, False, score + block.intercept)
    else:
        add_dots(lines[0], values, False, score + block.intercept)


cdef inline void raise_line_extents(Lines lines, const Block* block, double* extents) noexcept nogil:
    """As products.raise_extents, but absent rows count too, which leaves it a bound."""
    cdef Py_ssize_t k, i, j, whole = lines.length // LANES
    cdef double* out = extents + block.intercept
    cdef double value
    cdef Vec largest
    extents[0] = max(extents[0], <double>block.intercept)
    for k in range(lines.n):
        if block.by_rows:
            for i in range(whole):
                store(out + i * LANES, greater(load(out + i * LANES), fabs(centred(&lines, k, i * LANES, False))))
        else:
            largest = Vec(out[k])
            for i in range(whole):
                largest = greater(largest, fabs(centred(&lines, k, i * LANES, False)))
            out[k] = reduce_max(largest)
        for i in range(whole * LANES, lines.length):
            j, value = i if block.by_rows else k, lines.starts[k][i] - lines.along[i] - lines.across[k]
            out[j] = max(out[j], value, -value)
