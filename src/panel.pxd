# Rows sorted by the levels of one factor, the lead, and the passes that eliminate that factor. The levels of all other
# factors, the rest, are numbered in one sequence. A pass covers a range of lead levels, so threads share no such level.

cimport numpy as cnp

cdef enum:
    MOST_WIDTH = 8  # columns in one projection

cdef struct Part:
    const cnp.int64_t* starts  # the first row of each lead level, counting from the panel's, and then the end
    const int* codes  # rows x n_factors, for the panel's rows
    Py_ssize_t n_lead, n_factors, n_rest

cdef struct Projection:  # t = columns + the rest's effects; NULL stands for zeros, or for a result that is not wanted
    const double* weights
    const double* reciprocals  # of each lead level's diagonal entry
    const double* columns  # each `column_stride` after the last
    Py_ssize_t column_stride
    const double* effects  # n_rest x width
    const double* totals  # added to each lead level's weighted sum of t; n_lead x width
    double* means  # that sum times the reciprocal; n_lead x width
    double* sums  # of weight * (t - mean), for each level of the rest; n_rest x width

# Sizes that are known when compiling, so that a row's values stay in registers.
ctypedef struct Width1:
    char count[1]
ctypedef struct Width2:
    char count[2]
ctypedef struct Width4:
    char count[4]
ctypedef struct Width8:
    char count[MOST_WIDTH]

ctypedef fused Width:
    Width1
    Width2
    Width4
    Width8

ctypedef fused Count:  # of the other factors; Width4 stands for any number but 1 and 2
    Width1
    Width2
    Width4


cdef inline void row_values(
    const Width* _, const Projection* job, const int* codes, Py_ssize_t n_factors, Py_ssize_t row, double* t
) noexcept nogil:
    cdef Py_ssize_t j, f, width = sizeof(Width)
    for j in range(width):
        t[j] = job.columns[j * job.column_stride + row] if job.columns else 0
    if job.effects:
        for f in range(n_factors):
            for j in range(width):
                t[j] += job.effects[codes[row * n_factors + f] * width + j]


cdef inline void project_levels(const Width* shape, const Count* _, Part part, Projection job) noexcept nogil:
    cdef double t[MOST_WIDTH]
    cdef double mean[MOST_WIDTH]
    cdef double* sums
    cdef double weight
    cdef Py_ssize_t level, row, j, f, width = sizeof(Width)
    cdef Py_ssize_t n_factors = part.n_factors if Count is Width4 else <Py_ssize_t>sizeof(Count)
    for level in range(part.n_lead):
        for j in range(width):
            mean[j] = job.totals[level * width + j] if job.totals else 0
        if job.columns or job.effects:
            for row in range(part.starts[level], part.starts[level + 1]):
                row_values(shape, &job, part.codes, n_factors, row, t)
                for j in range(width):
                    mean[j] += job.weights[row] * t[j]
        for j in range(width):
            mean[j] *= job.reciprocals[level]
        if job.means:
            for j in range(width):
                job.means[level * width + j] = mean[j]
        if job.sums:
            for row in range(part.starts[level], part.starts[level + 1]):
                row_values(shape, &job, part.codes, n_factors, row, t)
                weight = job.weights[row]
                for j in range(width):
                    t[j] = weight * (t[j] - mean[j])
                for f in range(n_factors):
                    sums = job.sums + part.codes[row * n_factors + f] * width
                    for j in range(width):
                        sums[j] += t[j]


cdef inline void project_width(const Width* shape, Part part, Projection job) noexcept nogil:
    if part.n_factors == 1:
        project_levels(shape, <const Width1*>NULL, part, job)
    elif part.n_factors == 2:
        project_levels(shape, <const Width2*>NULL, part, job)
    else:
        project_levels(shape, <const Width4*>NULL, part, job)


cdef inline void project(Part part, Projection job, Py_ssize_t width) noexcept nogil:
    """Take the lead's weighted means out of 1, 2, 4 or 8 columns, and sum what is left by the rest's levels."""
    if width == 1:
        project_width(<const Width1*>NULL, part, job)
    elif width == 2:
        project_width(<const Width2*>NULL, part, job)
    elif width == 4:
        project_width(<const Width4*>NULL, part, job)
    else:
        project_width(<const Width8*>NULL, part, job)


cdef inline void add_shared_weights(
    Part part, const double* weights, const double* reciprocals, double* cells, double* out
) noexcept nogil:
    """What eliminating the lead takes from each diagonal entry of the rest. `cells` holds zeros, before and after."""
    cdef Py_ssize_t level, row, f, code
    for level in range(part.n_lead):
        for f in range(part.n_factors):
            for row in range(part.starts[level], part.starts[level + 1]):
                cells[part.codes[row * part.n_factors + f]] += weights[row]
            for row in range(part.starts[level], part.starts[level + 1]):
                code = part.codes[row * part.n_factors + f]
                out[code] += cells[code] * reciprocals[level] * cells[code]
                cells[code] = 0


cdef inline void add_reduced(
    Part part, const double* weights, const double* reciprocals, double* cells, int* met, double* out
) noexcept nogil:
    """Add the rest's information, once the lead is eliminated. Two levels' entry is shared between both sides.

    `cells` holds two zeros for each level of the rest, before and after. `met` has room for each, and one more.
    """
    cdef Py_ssize_t level, row, f, g, a, b, count, size = part.n_rest
    cdef const int* codes
    cdef double* line
    cdef double share
    for level in range(part.n_lead):
        count = 0
        for row in range(part.starts[level], part.starts[level + 1]):
            codes = part.codes + row * part.n_factors
            for f in range(part.n_factors):
                met[count] = codes[f]
                count += cells[size + codes[f]] == 0
                cells[codes[f]], cells[size + codes[f]] = cells[codes[f]] + weights[row], 1
                for g in range(f + 1):
                    out[codes[f] * size + codes[g]] += weights[row]
        for a in range(count):
            line, share = out + met[a] * size, cells[met[a]] * reciprocals[level]
            line[met[a]] -= share * cells[met[a]]
            for b in range(a):
                line[met[b]] -= share * cells[met[b]]
        for a in range(count):
            cells[met[a]] = cells[size + met[a]] = 0


cdef struct Span:  # some consecutive rows
    Py_ssize_t first, n
    Py_ssize_t level  # of the first


cdef inline void add_effects(
    const Part* part, Span span, const double* lead, const double* rest, double* out
) noexcept nogil:
    cdef Py_ssize_t row = 0, stop, r, f, level = span.level, n_factors = part.n_factors
    cdef const int* codes = part.codes + span.first * n_factors
    cdef double effect
    while row < span.n:
        stop, effect = min(span.n, part.starts[level + 1] - span.first), lead[level]
        for r in range(row, stop):
            out[r] += effect
        row, level = stop, level + 1
    for f in range(n_factors):
        for r in range(span.n):
            out[r] += rest[codes[r * n_factors + f]]


cdef inline void add_by_level(
    const Part* part, Span span, const double* first, const double* second, double* lead, double* rest
) noexcept nogil:
    """Add two values for each row to the pairs of sums of its levels."""
    cdef Py_ssize_t row = 0, stop, r, f, level = span.level, n_factors = part.n_factors
    cdef const int* codes = part.codes + span.first * n_factors
    cdef double one, other
    cdef double* pair
    while row < span.n:
        stop, one, other = min(span.n, part.starts[level + 1] - span.first), 0, 0
        for r in range(row, stop):
            one += first[r]
            other += second[r]
        lead[2 * level] += one
        lead[2 * level + 1] += other
        row, level = stop, level + 1
    for f in range(n_factors):
        for r in range(span.n):
            pair, one, other = rest + 2 * codes[r * n_factors + f], first[r], second[r]
            pair[0], pair[1] = pair[0] + one, pair[1] + other


cdef inline bint next_span(const Part* part, Span* span, Py_ssize_t length) noexcept nogil:
    """Move on to the next `length` rows, or fewer at the end. False if there are none."""
    span.first += span.n
    span.n = min(length, part.starts[part.n_lead] - span.first)
    while span.n and part.starts[span.level + 1] <= span.first:
        span.level += 1
    return span.n > 0
