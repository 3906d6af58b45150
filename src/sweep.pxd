# The fused sweep: predict, row terms and accumulate for each block while it is in cache.

from libc.string cimport memset

from ahead cimport keep_pace, look_ahead
from block cimport BLOCK, STRIP, Block, Strided, load_block, predict_block
from codes cimport SCORE_ONLY, Want
from layout cimport Layout, spread
from observations cimport (
    Model, Observations, RowValues, add_row_terms, check_domain, measure_movement, read_observations, start_totals,
)
from products cimport add_gram, add_score, finish_gram, finish_score, raise_extents
from simd cimport LANES
from sums cimport Request, extents_in, information_in, score_in
from untiled cimport Lines, find_lines, predict_lines, raise_line_extents, score_lines
from vectors cimport multiply_rows, round_up

cdef struct Sweep:
    Layout layout
    Observations observations
    Model model
    Py_ssize_t first, stop  # the rows that run_sweep takes
    Py_ssize_t every  # visit one block in this many
    # Working memory, per slot.
    double* coef
    double* move
    double* extents
    double* score
    double* gram
    double* panel


cdef inline Py_ssize_t row_after(const Sweep* sweep, Py_ssize_t stop) noexcept nogil:
    """The row that a sweep reads next."""
    return stop if stop % BLOCK else stop + BLOCK * (sweep.every - 1)


cdef inline void plan_after(Sweep* sweep, Py_ssize_t start, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t after = row_after(sweep, start + n)
    look_ahead(sweep.layout.block.ahead, after, min(n, sweep.layout.block.n_rows - after) if n >= STRIP else 0)


cdef inline void visit(Sweep* sweep, Py_ssize_t start, Py_ssize_t n) noexcept nogil:
    """A small design stays in the tile from one sweep to the next."""
    if sweep.layout.block.start != start or sweep.layout.block.n != n:
        plan_after(sweep, start, n)
        load_block(&sweep.layout.block, start, n)


cdef inline void predict_rows(Sweep* sweep, Py_ssize_t start, Py_ssize_t n, double* eta, bint in_place) noexcept nogil:
    """A pass that needs no tile may read plain rows, or a design that has lines, `in_place`."""
    cdef Py_ssize_t r
    cdef const double* offset = sweep.observations.offset
    cdef Block* block = &sweep.layout.block
    cdef const Strided* numbers = &block.dense[block.intercept].numbers
    if in_place and sweep.layout.lines.starts:
        find_lines(&sweep.layout.lines, block, start, n)
        predict_lines(&sweep.layout.lines, block, sweep.coef, True, eta)
    elif in_place:
        multiply_rows(numbers.data + start * numbers.stride, numbers.stride, n, sweep.coef + block.intercept,
                      block.n_read - block.intercept, sweep.coef[0] if block.intercept else 0, eta)
    else:
        visit(sweep, start, n)
        predict_block(block, sweep.coef, block.n_dense, eta)
    if offset:
        for r in range(n):
            eta[r] += offset[start + r]


cdef inline void start_sums(Sweep* sweep, bint with_gram) noexcept nogil:
    cdef Py_ssize_t n_slots = sweep.layout.block.n_all_slots
    memset(sweep.score, 0, sweep.layout.block.n_scores * n_slots * sizeof(double))
    if with_gram:
        memset(sweep.gram, 0, n_slots * n_slots * sizeof(double))


cdef inline void collect_gram(const Sweep* sweep, double* out) noexcept nogil:
    """From slots to coefficients, in squares that keep both triangles in cache."""
    cdef Py_ssize_t p = sweep.layout.n_coef, n_slots = sweep.layout.block.n_all_slots, top, left, i, j
    cdef const int* slots = sweep.layout.slots
    finish_gram(&sweep.layout.block, sweep.score, sweep.gram)  # the score has been collected
    for top in range((p + 15) // 16):
        for left in range(top + 1):
            for i in range(16 * top, min(16 * top + 16, p)):
                for j in range(16 * left, min(16 * left + 16, i)):
                    out[i * p + j] = out[j * p + i] = (sweep.gram[slots[i] * n_slots + slots[j]]
                                                       + sweep.gram[slots[j] * n_slots + slots[i]])
    for i in range(p):
        out[i * p + i] = sweep.gram[slots[i] * (n_slots + 1)]


cdef inline void collect_sums(const Sweep* sweep, bint with_gram, double* sums) noexcept nogil:
    cdef Py_ssize_t j, p = sweep.layout.n_coef
    finish_score(&sweep.layout.block, sweep.score)
    for j in range(p):
        extents_in(sums)[j] = sweep.extents[sweep.layout.slots[j]]
        score_in(sums, p)[j] = sweep.score[sweep.layout.slots[j]]
    if with_gram:
        collect_gram(sweep, information_in(sums, p))


cdef inline void start_request(Sweep* sweep, const Request* request, double* sums) noexcept nogil:
    cdef const Block* block = &sweep.layout.block
    cdef Py_ssize_t j
    sweep.model.near = request.near
    start_totals(sums)
    start_sums(sweep, request.want != SCORE_ONLY)
    if request.move:
        spread(&sweep.layout, request.move, sweep.move)
    for j in range(block.n_slots):
        sweep.extents[j] = block.plain_factors and j >= block.n_dense


cdef inline void add_block(Sweep* sweep, const Request* request, const RowValues* rows, double* sums) noexcept nogil:
    """The last stage: add up a block whose scores and working weights are known."""
    cdef Block* block = &sweep.layout.block
    cdef double change[BLOCK]
    add_score(block, rows.score, sweep.score)
    if request.want != SCORE_ONLY:
        add_gram(block, rows.working, sweep.panel, sweep.gram)
    if request.move:
        predict_block(block, sweep.move, block.n_dense, change)
        measure_movement(&sweep.model, rows, change, request, block.padded, sums)
    if request.extents:
        raise_extents(block, rows.weights, False, sweep.extents)


cdef inline void add_untiled(
    Sweep* sweep, const Request* request, const RowValues* rows, Py_ssize_t padded, double* sums
) noexcept nogil:
    """As add_block, for rows that were predicted in place."""
    cdef const Lines* lines = &sweep.layout.lines
    cdef double change[BLOCK]
    score_lines(lines, &sweep.layout.block, rows.score, sweep.score)
    if request.move:
        predict_lines(lines, &sweep.layout.block, sweep.move, False, change)
        measure_movement(&sweep.model, rows, change, request, padded, sums)
    if request.extents:
        raise_line_extents(lines[0], &sweep.layout.block, sweep.extents)


cdef inline Py_ssize_t block_length(const Block* block, Want want) noexcept nogil:
    """Short enough for the rows to stay in the first cache, unless X'WX is wide: it pays for each block it adds up."""
    if block.n_rows <= BLOCK or block.n_dense < 8:
        return BLOCK
    if want != SCORE_ONLY:
        return BLOCK if block.n_dense > 80 else BLOCK // 4 if block.by_rows and block.n_dense > 16 else BLOCK // 2
    if block.n_dense >= 32 and not block.by_rows:  # and memory is slow to give many short runs
        return BLOCK
    return BLOCK // 4 if block.n_dense > 12 else BLOCK // 2


cdef inline int run_sweep(void* context, const Request* request, double* sums) except -1 nogil:
    cdef Sweep* sweep = <Sweep*>context
    cdef RowValues rows
    cdef Py_ssize_t start = sweep.first, n, length = block_length(&sweep.layout.block, request.want)
    cdef bint untiled = sweep.layout.lines.starts != NULL and request.want == SCORE_ONLY
    spread(&sweep.layout, request.coef, sweep.coef)
    start_request(sweep, request, sums)
    while start < sweep.stop:
        n = min(length, sweep.stop - start)
        read_observations(&sweep.observations, start, n, &rows)
        predict_rows(sweep, start, n, rows.eta, untiled)
        if not check_domain(&sweep.model, &rows, round_up(n, LANES), sums):
            break
        add_row_terms(&sweep.model, &rows, round_up(n, LANES), request.want, sums, NULL, sweep.layout.block.ahead)
        if untiled:
            add_untiled(sweep, request, &rows, round_up(n, LANES), sums)
        else:
            add_block(sweep, request, &rows, sums)
        start = row_after(sweep, start + n)
    collect_sums(sweep, request.want != SCORE_ONLY, sums)
    return 0
