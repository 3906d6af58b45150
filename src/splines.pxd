# Splines, evaluated where they are used. A row has only four non-zero B-splines of each variable, and they are
# neighbours, so it holds *runs* of four values in consecutive slots: one for a curve, and four for a surface.
#
# The B-splines have slots after all the others. The design's columns are combinations of them, so coefficients are
# carried to those slots before a pass, and the score and X'WX are shared out from them after it.

from libc.math cimport NAN, fabs
from libc.string cimport memset

from vectors cimport add_multiple

cdef enum:
    RUN = 4
    MOST_MARGINS = 3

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


cdef inline void find_spans(const Margin* margin, const double* x, Py_ssize_t n, Py_ssize_t* spans) noexcept nogil:
    """Count the knots at or below each x. Whole vectors do that sooner than a search would."""
    cdef Py_ssize_t r, k
    cdef double knot
    memset(spans, 0, n * sizeof(Py_ssize_t))
    for k in range(margin.n_knots):
        knot = margin.knots[k]
        for r in range(n):
            spans[r] += x[r] >= knot


cdef inline int evaluate(const Margin* margin, double x, Py_ssize_t span, double* out) noexcept nogil:
    """The four B-splines that are not zero at x. Returns the number of the first."""
    cdef Py_ssize_t k, knot = max(span - 1, 0)
    cdef const double* powers = margin.polynomials + span * RUN * RUN
    cdef double t = (x - margin.knots[knot]) * margin.scales[span]
    cdef double values[RUN]
    for k in range(RUN):
        values[k] = ((powers[3 * RUN + k] * t + powers[2 * RUN + k]) * t + powers[RUN + k]) * t + powers[k]
    for k in range(RUN):
        out[k] = values[k]
    return min(knot, margin.n_knots - 2)


cdef inline void start_runs(
    const Spline* spline, const double* x, const Py_ssize_t* spans, Py_ssize_t n, Runs runs
) noexcept nogil:
    """One run for each row, from the last margin, whose B-splines vary fastest."""
    cdef Margin margin = spline.margins[spline.n_margins - 1]
    cdef Py_ssize_t r, at = spline.first_run, first = spline.first
    for r in range(n):
        runs.slots[at] = first + evaluate(&margin, x[r], spans[r], runs.values + at * RUN)
        at += runs.count


cdef inline void multiply_runs(
    const Spline* spline, Py_ssize_t axis, const double* x, const Py_ssize_t* spans, Py_ssize_t n, Runs runs
) noexcept nogil:
    """Make four runs of each that the later margins gave, one for each B-spline of this margin."""
    cdef Margin margin = spline.margins[axis]
    cdef Py_ssize_t r, q, j, k, at, slot, count = 1, stride = 1
    cdef double factors[RUN]
    cdef double run[RUN]
    for j in range(axis + 1, spline.n_margins):
        count, stride = count * (RUN if j > axis + 1 else 1), stride * (spline.margins[j].n_knots + 2)
    for r in range(n):
        slot = evaluate(&margin, x[r], spans[r], factors) * stride
        for q in range(count):
            at = r * runs.count + spline.first_run + q
            runs.slots[at] += slot
            for k in range(RUN):
                run[k] = runs.values[at * RUN + k]
            for j in range(RUN):
                runs.slots[at + j * count] = runs.slots[at] + j * stride
                for k in range(RUN):
                    runs.values[(at + j * count) * RUN + k] = factors[j] * run[k]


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
    cdef double sums[RUN]  # reading all before writing any lets the compiler use one vector
    cdef Py_ssize_t k
    for k in range(RUN):
        sums[k] = out[k] + factor * run[k]
    for k in range(RUN):
        out[k] = sums[k]


cdef inline void add_products(double* sums, const double* first, const double* second) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(RUN):
        sums[k] += first[k] * second[k]


cdef inline void predict_runs(Runs runs, const double* coef, Py_ssize_t n, double* out) noexcept nogil:
    cdef double sums[RUN]
    cdef Py_ssize_t r, at
    for r in range(n):
        sums[0] = sums[1] = sums[2] = sums[3] = 0
        for at in range(r * runs.count, (r + 1) * runs.count):
            add_products(sums, coef + runs.slots[at], runs.values + at * RUN)
        out[r] += (sums[0] + sums[2]) + (sums[1] + sums[3])


cdef inline void add_row_runs(Runs runs, Py_ssize_t r, double factor, double* out) noexcept nogil:
    """out += factor * row r, in the slots of the B-splines."""
    cdef Py_ssize_t at
    for at in range(r * runs.count, (r + 1) * runs.count):
        add_run(out + runs.slots[at], factor, runs.values + at * RUN)


cdef inline void add_run_pairs(Runs runs, Py_ssize_t r, double weight, Py_ssize_t size, double* gram) noexcept nogil:
    """The products of a row's runs. That of a run with itself lands on both sides of the diagonal, so it is halved."""
    cdef const int* slots = runs.slots + r * runs.count
    cdef const double* values = runs.values + r * runs.count * RUN
    cdef double weighted[RUN]
    cdef double other[RUN]
    cdef double* corner
    cdef Py_ssize_t q, earlier, k
    for q in range(runs.count):
        corner = gram + slots[q] * size
        for k in range(RUN):
            other[k] = values[q * RUN + k]
            weighted[k] = weight * other[k]
        for k in range(RUN):
            add_run(corner + k * size + slots[q], 0.5 * weighted[k], other)
        for earlier in range(q):
            for k in range(RUN):
                other[k] = values[earlier * RUN + k]
            for k in range(RUN):
                add_run(corner + k * size + slots[earlier], weighted[k], other)


cdef inline double dot_runs(Runs runs, Py_ssize_t r, const double* by_slot) noexcept nogil:
    cdef double total = 0
    predict_runs(Runs(runs.count, runs.slots + r * runs.count, runs.values + r * runs.count * RUN), by_slot, 1, &total)
    return total


cdef inline double run_form(Runs runs, Py_ssize_t r, Py_ssize_t size, const double* matrix) noexcept nogil:
    """The quadratic form of a row's runs in a symmetric matrix."""
    cdef const int* slots = runs.slots + r * runs.count
    cdef const double* values = runs.values + r * runs.count * RUN
    cdef double sums[RUN]
    cdef double part[RUN]
    cdef const double* row
    cdef Py_ssize_t q, earlier, k
    sums[0] = sums[1] = sums[2] = sums[3] = 0
    for q in range(runs.count):
        for earlier in range(q + 1):
            row = matrix + slots[q] * size + slots[earlier]
            for k in range(RUN):
                part[k] = (row[k] * values[q * RUN] + row[size + k] * values[q * RUN + 1]
                           + row[2 * size + k] * values[q * RUN + 2] + row[3 * size + k] * values[q * RUN + 3])
                part[k] *= 1.0 if earlier == q else 2.0
            add_products(sums, part, values + earlier * RUN)
    return (sums[0] + sums[2]) + (sums[1] + sums[3])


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
