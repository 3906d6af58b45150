# Splines, evaluated where they are used. A row has only four non-zero B-splines of each variable, and they are
# neighbours, so it holds *runs* of four values in consecutive slots: one for a curve, and four for a surface.
#
# The B-splines have slots after all the others. The design's columns are combinations of them, so coefficients are
# carried to those slots before a pass, and the score and X'WX are shared out from them after it.

from libc.math cimport NAN, fabs
from libc.string cimport memset

from ragged cimport load_part
from simd cimport LANES, Mask, Vec, select, store
from vectors cimport add_multiple, round_up

cdef extern from "xsimd/xsimd.hpp" namespace "xsimd" nogil:
    # A vector that holds a run, or half of one where there are none so wide.
    cdef cppclass Part "xsimd::make_sized_batch_t<double, (xsimd::batch<double>::size < 4 ? 2 : 4)>":
        Part()
        Part(double)
        Part operator+(Part)
        Part operator*(Part)
        void store_unaligned(double*)

        @staticmethod
        Part load_unaligned(const double*)

    enum:
        PART "(xsimd::batch<double>::size < 4 ? 2 : 4)"

    double part_sum "xsimd::reduce_add"(Part)

cdef enum:
    RUN = 4
    MOST_MARGINS = 3
    MOST_ROWS = 256  # those of a block

cdef struct Margin:  # data.splines.BSplines
    const double* knots
    const double* scales  # one over the width of each span
    const double* polynomials  # span x power x B-spline
    int n_knots

cdef struct Spline:
    Margin margins[MOST_MARGINS]
    Py_ssize_t n_margins
    Py_ssize_t first_run, n_runs  # among those of a row
    Py_ssize_t n_levels, n_functions, width  # each level has that many B-splines, and that many columns
    const double* table  # B-spline x column
    const int* slots  # level x column
    Py_ssize_t first  # the slot of the first B-spline

cdef struct Runs:  # of the loaded rows, row by row
    Py_ssize_t count  # in a row
    int* slots  # where each starts
    double* values


cdef inline Part part_of(const double* run, Py_ssize_t k) noexcept nogil:
    return Part.load_unaligned(run + k * PART)


cdef inline void find_spans(const Margin* margin, double* x, Py_ssize_t n, double* spans) noexcept nogil:
    """Count the knots at or below each x, which becomes its place in that span. Whole vectors beat a search."""
    cdef Py_ssize_t r, k
    cdef Vec values, count, origin, scale
    cdef Mask past
    for r in range(round_up(n, LANES) // LANES):
        values, count = load_part(x + r * LANES, n - r * LANES), Vec(0.0)
        origin, scale = Vec(margin.knots[0]), Vec(margin.scales[0])
        for k in range(margin.n_knots):
            past = values >= margin.knots[k]
            count, origin = select(past, count + 1.0, count), select(past, Vec(margin.knots[k]), origin)
            scale = select(past, Vec(margin.scales[k + 1]), scale)
        store(spans + r * LANES, count)
        store(x + r * LANES, (values - origin) * scale)


cdef inline void number_spans(
    const Margin* margin, const double* spans, Py_ssize_t n, int* places, int* firsts
) noexcept nogil:
    """Where each row's polynomials stand, and the number of its first B-spline."""
    cdef Py_ssize_t r
    cdef int last = margin.n_knots - 2
    for r in range(n):
        places[r], firsts[r] = <int>spans[r] * (RUN * RUN), min(max(<int>spans[r] - 1, 0), last)


cdef inline void evaluate(const double* powers, double place, double* out) noexcept nogil:
    """The four B-splines that are not zero in a span."""
    cdef Py_ssize_t k
    cdef Part values, t = Part(place)
    for k in range(RUN // PART):
        values = (part_of(powers + 3 * RUN, k) * t + part_of(powers + 2 * RUN, k)) * t + part_of(powers + RUN, k)
        (values * t + part_of(powers, k)).store_unaligned(out + k * PART)


cdef inline void start_runs(
    const Spline* spline, const double* x, const double* spans, Py_ssize_t n, Runs runs
) noexcept nogil:
    """One run for each row, from the last margin, whose B-splines vary fastest."""
    cdef Margin margin = spline.margins[spline.n_margins - 1]
    cdef Py_ssize_t r, at = spline.first_run, first = spline.first
    cdef int places[MOST_ROWS]
    cdef int firsts[MOST_ROWS]
    number_spans(&margin, spans, n, places, firsts)
    for r in range(n):
        evaluate(margin.polynomials + places[r], x[r], runs.values + at * RUN)
        runs.slots[at] = first + firsts[r]
        at += runs.count


cdef inline void multiply_runs(
    const Spline* spline, Py_ssize_t axis, const double* x, const double* spans, Py_ssize_t n, Runs runs
) noexcept nogil:
    """Make four runs of each that the later margins gave, one for each B-spline of this margin."""
    cdef Margin margin = spline.margins[axis]
    cdef Py_ssize_t r, q, j, k, at, slot, count = 1, stride = 1
    cdef double factors[RUN]
    cdef int places[MOST_ROWS]
    cdef int firsts[MOST_ROWS]
    cdef Part run
    number_spans(&margin, spans, n, places, firsts)
    for j in range(axis + 1, spline.n_margins):
        count, stride = count * (RUN if j > axis + 1 else 1), stride * (spline.margins[j].n_knots + 2)
    for r in range(n):
        evaluate(margin.polynomials + places[r], x[r], factors)
        slot = firsts[r] * stride
        for q in range(count):
            at = r * runs.count + spline.first_run + q
            runs.slots[at] += slot
            for j in range(RUN):
                runs.slots[at + j * count] = runs.slots[at] + j * stride
            for k in range(RUN // PART):
                run = part_of(runs.values + at * RUN, k)
                for j in range(RUN):
                    (run * Part(factors[j])).store_unaligned(runs.values + (at + j * count) * RUN + k * PART)


cdef inline void place_runs(
    const Spline* spline, const unsigned* levels, const double* scale, Py_ssize_t n, Runs runs
) noexcept nogil:
    """Move each row's runs to its level, and multiply them by its `scale`. Either may be NULL."""
    cdef Py_ssize_t r, q, k, at, shift
    cdef double factor
    for r in range(n):
        factor, shift = scale[r] if scale else 1.0, 0
        if levels and levels[r] < spline.n_levels:
            shift = levels[r] * spline.n_functions
        elif levels:
            factor = NAN
        for q in range(spline.n_runs):
            at = r * runs.count + spline.first_run + q
            runs.slots[at] += shift
            for k in range(RUN):
                runs.values[at * RUN + k] *= factor


cdef inline void add_run(double* out, double factor, const double* run) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(RUN // PART):
        (part_of(out, k) + Part(factor) * part_of(run, k)).store_unaligned(out + k * PART)


cdef inline double dot_runs(Runs runs, Py_ssize_t r, const double* by_slot) noexcept nogil:
    """The product of row r's runs with a vector."""
    cdef Part sums = Part(0.0)
    cdef Py_ssize_t at, k
    for at in range(r * runs.count, (r + 1) * runs.count):
        for k in range(RUN // PART):
            sums = sums + part_of(by_slot + runs.slots[at], k) * part_of(runs.values + at * RUN, k)
    return part_sum(sums)


cdef inline void add_row_runs(Runs runs, Py_ssize_t r, double factor, double* out) noexcept nogil:
    """out += factor * row r, in the slots of the B-splines."""
    cdef Py_ssize_t at
    for at in range(r * runs.count, (r + 1) * runs.count):
        add_run(out + runs.slots[at], factor, runs.values + at * RUN)


cdef inline void add_outer_product(double* corner, Py_ssize_t size, const Part* rows, const double* run) noexcept nogil:
    cdef Py_ssize_t j, k
    cdef Part values
    for k in range(RUN // PART):
        values = part_of(run, k)
        for j in range(RUN):
            (part_of(corner + j * size, k) + rows[j] * values).store_unaligned(corner + j * size + k * PART)


cdef inline void add_run_pairs(Runs runs, Py_ssize_t r, double weight, Py_ssize_t size, double* gram) noexcept nogil:
    """The products of a row's runs. That of a run with itself lands on both sides of the diagonal, so it is halved."""
    cdef const int* slots = runs.slots + r * runs.count
    cdef const double* values = runs.values + r * runs.count * RUN
    cdef Part weighted[RUN]
    cdef double* rows
    cdef Py_ssize_t q, earlier, j
    for q in range(runs.count):
        rows = gram + slots[q] * size
        for j in range(RUN):
            weighted[j] = Part(weight) * Part(values[q * RUN + j])
        for earlier in range(q):
            add_outer_product(rows + slots[earlier], size, weighted, values + earlier * RUN)
        for j in range(RUN):
            weighted[j] = weighted[j] * Part(0.5)
        add_outer_product(rows + slots[q], size, weighted, values + q * RUN)


cdef inline Part square_products(
    const double* corner, Py_ssize_t size, const double* left, const double* right
) noexcept nogil:
    """Its lanes add up to left' M right, for the square of a matrix M that starts at `corner`."""
    cdef Part column, sums = Part(0.0)
    cdef Py_ssize_t k
    for k in range(RUN // PART):
        column = ((part_of(corner, k) * Part(left[0]) + part_of(corner + size, k) * Part(left[1]))
                  + (part_of(corner + 2 * size, k) * Part(left[2]) + part_of(corner + 3 * size, k) * Part(left[3])))
        sums = column * part_of(right, k) if k == 0 else sums + column * part_of(right, k)
    return sums


cdef inline double run_form(Runs runs, Py_ssize_t r, Py_ssize_t size, const double* matrix) noexcept nogil:
    """The quadratic form of a row's runs in a symmetric matrix."""
    cdef const int* slots = runs.slots + r * runs.count
    cdef const double* values = runs.values + r * runs.count * RUN
    cdef Part own = Part(0.0), shared = Part(0.0)
    cdef const double* rows
    cdef Py_ssize_t q, earlier
    for q in range(runs.count):
        rows = matrix + slots[q] * size
        own = own + square_products(rows + slots[q], size, values + q * RUN, values + q * RUN)
        for earlier in range(q):
            shared = shared + square_products(rows + slots[earlier], size, values + q * RUN, values + earlier * RUN)
    return part_sum(own + shared + shared)


cdef inline const int* row_slots(const Spline* spline, Runs runs, Py_ssize_t r) noexcept nogil:
    """The slots of the columns in which row r is not zero: those of its level."""
    cdef Py_ssize_t level = (runs.slots[r * runs.count + spline.first_run] - spline.first) // spline.n_functions
    return spline.slots + level * spline.width


cdef inline double column_value(const Spline* spline, Runs runs, Py_ssize_t r, Py_ssize_t column) noexcept nogil:
    """The value of row r in one of the columns that `row_slots` lists."""
    cdef Py_ssize_t at, k, first = r * runs.count + spline.first_run
    cdef const double* table
    cdef double total = 0
    for at in range(first, first + spline.n_runs):
        table = spline.table + (runs.slots[at] - spline.first) % spline.n_functions * spline.width + column
        for k in range(RUN):
            total += runs.values[at * RUN + k] * table[k * spline.width]
    return total


cdef inline void bound_columns(
    const Spline* spline, Runs runs, const double* weights, Py_ssize_t n, double* extents
) noexcept nogil:
    """Raise each column's extent to a bound on its size in the rows of positive weight."""
    cdef Py_ssize_t r, k, j
    cdef const double* values
    cdef double size, largest = 0
    for r in range(n):
        size, values = 0, runs.values + (r * runs.count + spline.first_run) * RUN
        for j in range(spline.n_runs):
            for k in range(RUN):
                size += fabs(values[j * RUN + k])
        largest = max(largest, size if weights[r] > 0 else 0)
    for j in range(spline.width):
        size = 0
        for k in range(spline.n_functions):
            size = max(size, fabs(spline.table[k * spline.width + j]))
        for k in range(spline.n_levels):
            r = spline.slots[k * spline.width + j]
            extents[r] = max(extents[r], largest * size)


cdef inline void carry_rows(const Spline* splines, Py_ssize_t count, Py_ssize_t length, double* rows) noexcept nogil:
    """From the columns' coefficients to those of the B-splines, where each slot has a row of `length` of them."""
    cdef Py_ssize_t s, level, k, j
    cdef const Spline* spline
    cdef double* row
    for s in range(count):
        spline = splines + s
        for level in range(spline.n_levels):
            for k in range(spline.n_functions):
                row = rows + (spline.first + level * spline.n_functions + k) * length
                memset(row, 0, length * sizeof(double))
                for j in range(spline.width):
                    add_multiple(row, spline.table[k * spline.width + j],
                                 rows + spline.slots[level * spline.width + j] * length, length)


cdef inline void share_rows(const Spline* splines, Py_ssize_t count, Py_ssize_t length, double* rows) noexcept nogil:
    """From sums over the B-splines to those over the columns, where each slot has a row of `length` of them."""
    cdef Py_ssize_t s, level, k, j
    cdef const Spline* spline
    for s in range(count):
        spline = splines + s
        for level in range(spline.n_levels):
            for k in range(spline.n_functions):
                for j in range(spline.width):
                    add_multiple(rows + spline.slots[level * spline.width + j] * length,
                                 spline.table[k * spline.width + j],
                                 rows + (spline.first + level * spline.n_functions + k) * length, length)


cdef inline void carry_values(const Spline* splines, Py_ssize_t count, double* coef) noexcept nogil:
    carry_rows(splines, count, 1, coef)


cdef inline void share_values(const Spline* splines, Py_ssize_t count, double* sums) noexcept nogil:
    share_rows(splines, count, 1, sums)


cdef inline void share_products(
    const Spline* splines, Py_ssize_t count, Py_ssize_t n_slots, Py_ssize_t size, double* gram
) noexcept nogil:
    """Move X'WX to the design's own `n_slots`. A pair of slots may be on either side of the diagonal."""
    cdef Py_ssize_t s, j
    share_rows(splines, count, size, gram)
    for j in range(n_slots):
        share_values(splines, count, gram + j * size)
    for s in range(count):
        for j in range(splines[s].n_levels * splines[s].width):
            gram[splines[s].slots[j] * (size + 1)] *= 2  # its other half has no other side to land on
