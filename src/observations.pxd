# The middle stage of the sweep: from a block's eta to its totals, scores and working weights.

cimport numpy as cnp
from libc.math cimport INFINITY, NAN
from libc.string cimport memset

from ahead cimport Ahead, add_stream, keep_pace
from arrays cimport doubles
from block cimport BLOCK, Strided, convert, read_numbers
from codes cimport (
    CONVEX, DEVIANCE, ETA_MAX, EXPECTED, INVALID, MAGNITUDE, MINUS_ETA_MIN, MOVEMENT, OVERSHOOT, PEARSON, LinkKind,
    Want,
)
from families cimport Family, Terms, detail_needed, family_of, terms_of
from links cimport MEAN_ONLY, Detail, Link, Mean, mean_of
from ragged cimport load_part, store_part
from simd cimport (
    LANES, Mask, Vec, all_lanes, fabs, greater, lesser, load, reduce_add, reduce_max, reduce_min, select, store,
)
from sums cimport Request
from vectors cimport round_up

cdef struct Model:  # families.base.KernelModel
    Link link
    Family family
    double eta_lower, eta_upper
    double eta_inside  # stands in for the eta of absent rows
    double y_lower, y_upper  # a response at or past these draws eta towards infinity
    double unit  # 1 where eta has no units, else 0
    double near  # from the request

cdef struct Observations:
    Strided y
    const double* weights
    const double* freq_weights
    const double* offset

cdef struct RowValues:  # one block, padded with absent rows
    double y[BLOCK]
    double prior[BLOCK]
    double weights[BLOCK]  # prior times frequency
    double eta[BLOCK]
    double score[BLOCK]
    double working[BLOCK]
    Vec alignment  # so that no vector straddles two cache lines


cdef inline Model parse_model(object model) except *:
    cdef Model out
    cdef object valid = model.valid
    out.link.kind, out.link.exponent = <LinkKind><int>model.link, model.exponent
    out.family = family_of(model.family, model.parameter)
    out.eta_lower, out.eta_upper = valid.predictors
    out.eta_inside, out.y_lower, out.y_upper, out.unit = valid.inside, valid.y_lower, valid.y_upper, valid.unit
    out.near = 0
    return out


cdef inline Strided parse_numbers(cnp.ndarray array, Py_ssize_t n_rows) except *:
    """The first column of an array of any type that the kernel reads in place."""
    cdef Strided out
    cdef int kind
    if array is not None and array.ndim and array.shape[0] == n_rows and cnp.PyArray_ISBEHAVED_RO(array):
        out.data, out.stride = <const char*>cnp.PyArray_DATA(array), array.strides[0]
        for kind in (cnp.NPY_FLOAT64, cnp.NPY_FLOAT32, cnp.NPY_INT64, cnp.NPY_INT32, cnp.NPY_BOOL, cnp.NPY_UINT8):
            if cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(array), kind):
                out.kind = kind
                return out
    raise ValueError(f"The kernel needs {n_rows} rows of aligned numbers in native byte order.")


cdef inline Observations parse_observations(object chunk, Py_ssize_t n_rows) except *:
    cdef Observations out
    out.y = Strided(NULL, 0, 0) if chunk.response is None else parse_numbers(chunk.response, n_rows)
    out.weights = doubles(chunk.weights, n_rows)
    out.freq_weights = doubles(chunk.freq_weights, n_rows)
    out.offset = doubles(chunk.offset, n_rows)
    return out


cdef inline void add_streams(const Observations* source, Ahead* ahead) noexcept nogil:
    add_stream(ahead, source.y.data, source.y.stride if source.y.stride <= 16 else 0)
    add_stream(ahead, source.weights, sizeof(double))
    add_stream(ahead, source.freq_weights, sizeof(double))
    add_stream(ahead, source.offset, sizeof(double))


cdef inline bint read_observations(
    const Observations* source, Py_ssize_t start, Py_ssize_t n, RowValues* rows
) noexcept nogil:
    """Fill y and the weights; say whether any row is present."""
    cdef Py_ssize_t i
    cdef const double* weights = source.weights
    cdef const double* freq_weights = source.freq_weights
    cdef Vec prior
    read_numbers(&source.y, start, n, 0.0, rows.y)
    for i in range(n // LANES):
        prior = load(weights + start + i * LANES) if weights else Vec(1.0)
        store(rows.prior + i * LANES, prior)
        store(rows.weights + i * LANES, prior * load(freq_weights + start + i * LANES) if freq_weights else prior)
    for i in range(n - n % LANES, n):
        rows.prior[i] = weights[start + i] if weights else 1.0
        rows.weights[i] = rows.prior[i] * freq_weights[start + i] if freq_weights else rows.prior[i]
    for i in range(n, round_up(n, LANES)):
        rows.y[i] = rows.prior[i] = rows.weights[i] = 0
    for i in range(n):
        if rows.weights[i] != 0:
            return True
    return False


cdef inline void start_totals(double* totals) noexcept nogil:
    totals[<int>DEVIANCE] = totals[<int>PEARSON] = totals[<int>MAGNITUDE] = 0
    totals[<int>INVALID] = totals[<int>MOVEMENT] = totals[<int>OVERSHOOT] = 0
    totals[<int>MINUS_ETA_MIN] = totals[<int>ETA_MAX] = -INFINITY


cdef inline bint check_domain(const Model* model, RowValues* rows, Py_ssize_t padded, double* totals) noexcept nogil:
    """Whether every present row has a valid eta. Absent rows get a harmless one."""
    cdef Vec eta, lowest = Vec(INFINITY), highest = Vec(-INFINITY)
    cdef Mask present, valid = Vec(0.0) == 0.0
    cdef Py_ssize_t i
    for i in range(padded // LANES):
        present = load(rows.weights + i * LANES) > 0.0
        eta = select(present, load(rows.eta + i * LANES), Vec(model.eta_inside))
        store(rows.eta + i * LANES, eta)
        valid = valid & (eta > model.eta_lower) & (eta < model.eta_upper)
        lowest = select(present, lesser(lowest, eta), lowest)
        highest = select(present, greater(highest, eta), highest)
    totals[<int>MINUS_ETA_MIN] = max(totals[<int>MINUS_ETA_MIN], -reduce_min(lowest))
    totals[<int>ETA_MAX] = max(totals[<int>ETA_MAX], reduce_max(highest))
    if not all_lanes(valid):
        totals[<int>INVALID] = 1
    return all_lanes(valid)


cdef inline void invert_link(const Model* model, double* values, Py_ssize_t n) noexcept nogil:
    """Replace each eta by its mean, or by NaN if it has none."""
    cdef Mean mean
    cdef Vec eta
    cdef Mask valid
    cdef Py_ssize_t i
    for i in range(round_up(n, LANES) // LANES):
        eta = load_part(values + i * LANES, n - i * LANES)
        valid = (eta > model.eta_lower) & (eta < model.eta_upper)
        mean_of(model.link, select(valid, eta, Vec(model.eta_inside)), MEAN_ONLY, &mean)
        store_part(values + i * LANES, select(valid, mean.mu.value, Vec(NAN)), n - i * LANES)


cdef struct Running:
    Vec deviance, pearson, magnitude


cdef inline void start_running(Running* running) noexcept nogil:
    running.deviance = running.pearson = running.magnitude = Vec(0.0)


cdef inline void weigh_terms(
    const Model* model, const Terms* terms, Want want, RowValues* rows, Py_ssize_t at, Running* running
) noexcept nogil:
    """Apply the weights to the terms of the rows from `at`, and add them to the running totals."""
    cdef Vec zero = Vec(0.0), weights = load(rows.weights + at), eta = load(rows.eta + at)
    cdef Mask present = weights > 0.0
    cdef Vec working = select(present, weights * terms.expected, zero)
    running.deviance = running.deviance + select(present, weights * terms.deviance, zero)
    running.pearson = running.pearson + select(present, weights * terms.pearson, zero)
    running.magnitude = running.magnitude + (working * eta * eta + working * model.unit)
    store(rows.score + at, select(present, weights * terms.score, zero))
    if want != EXPECTED:
        working = select(present, weights * terms.observed, zero)
        if want == CONVEX:
            working = greater(working, zero)
        elif model.near > 0:
            # A concave row at the edge is held by its constraint, and its curvature would swamp all the others.
            working = select((eta < model.eta_lower + model.near) | (eta > model.eta_upper - model.near),
                             greater(working, zero), working)
    store(rows.working + at, working)


cdef inline void finish_running(const Running* running, double* totals) noexcept nogil:
    totals[<int>DEVIANCE] += reduce_add(running.deviance)
    totals[<int>PEARSON] += reduce_add(running.pearson)
    totals[<int>MAGNITUDE] += reduce_add(running.magnitude)


cdef inline void keep_terms(const Terms* terms, Mask present, double* out) noexcept nogil:
    """Five rows of BLOCK values, in the order of Terms."""
    cdef Vec zero = Vec(0.0)
    store(out, select(present, terms.deviance, zero))
    store(out + BLOCK, select(present, terms.pearson, zero))
    store(out + 2 * BLOCK, select(present, terms.score, zero))
    store(out + 3 * BLOCK, select(present, terms.expected, zero))
    store(out + 4 * BLOCK, select(present, terms.observed, zero))


cdef inline void add_row_terms(
    const Model* model, RowValues* rows, Py_ssize_t padded, Want want, double* totals, double* kept, Ahead* ahead
) noexcept nogil:
    """Fill the scores and working weights of a block whose eta is valid, and any `kept` with the terms themselves."""
    cdef Mean means[8]  # taking the link for several vectors first lets their long chains overlap
    cdef Terms terms
    cdef Running running
    cdef Detail detail = detail_needed(model.family)
    cdef Py_ssize_t first = 0, k, at, count
    start_running(&running)
    while first < padded:
        count = min((padded - first) // LANES, 8)
        keep_pace(ahead, 25 * count)
        for k in range(count):
            mean_of(model.link, load(rows.eta + first + k * LANES), detail, &means[k])
        keep_pace(ahead, 25 * count)
        for k in range(count):
            at = first + k * LANES
            terms_of(model.family, load(rows.y + at), load(rows.prior + at), &means[k], &terms)
            weigh_terms(model, &terms, want, rows, at, &running)
            if kept:
                keep_terms(&terms, load(rows.weights + at) > 0.0, kept + at)
        first += 8 * LANES
    finish_running(&running, totals)


cdef inline void read_padded(const double* values, Py_ssize_t n, double* out) noexcept nogil:
    convert(values, sizeof(double), n, 0.0, out)
    memset(out + n, 0, (round_up(n, LANES) - n) * sizeof(double))


cdef inline void add_given_terms(
    const Model* model, RowValues* rows, const double* given, Py_ssize_t stride, Py_ssize_t n, Want want, double* totals
) noexcept nogil:
    """As add_row_terms, for terms worked out elsewhere: five runs of `n`, `stride` apart, in the order of Terms."""
    cdef double padded[5][BLOCK]
    cdef Running running
    cdef Terms terms
    cdef Py_ssize_t k, i
    for k in range(5):
        read_padded(given + k * stride, n, padded[k])
    start_running(&running)
    for k in range(round_up(n, LANES) // LANES):
        i = k * LANES
        terms.deviance, terms.pearson, terms.score = load(&padded[0][i]), load(&padded[1][i]), load(&padded[2][i])
        terms.expected, terms.observed = load(&padded[3][i]), load(&padded[4][i])
        weigh_terms(model, &terms, want, rows, i, &running)
    finish_running(&running, totals)


cdef inline void measure_movement(
    const Model* model, const RowValues* rows, const double* change, const Request* request, Py_ssize_t padded,
    double* totals
) noexcept nogil:
    """For a step that changed eta by `change`, and whose scores are in `rows`.

    A row's movement is that change over its scale: `unit + share |eta|`, or its distance from an edge if that is less,
    plus a floor.
    """
    cdef Vec zero = Vec(0.0), most = zero, overshoot = zero, step, before, scale, moved, y, pull
    cdef Mask onward
    cdef Py_ssize_t i
    for i in range(padded // LANES):
        step, y = load(change + i * LANES), load(rows.y + i * LANES)
        before, pull = load(rows.eta + i * LANES) - step, load(rows.score + i * LANES) * step
        scale = lesser(before - model.eta_lower, Vec(model.eta_upper) - before)
        scale = lesser(fabs(scale), fabs(before) * request.scale_share + model.unit) + request.scale_floor
        moved = select(load(rows.weights + i * LANES) > 0.0, fabs(step) / scale, zero)
        # A score that has underflowed marks a plateau, unless the response is itself at the limit of the mean.
        onward = (pull > 0.0) | ((pull == 0.0) & ((y <= model.y_lower) | (y >= model.y_upper)))
        most = greater(most, moved)
        if request.near > 0:  # a row that leaves the edge need not creep away in multiples of its margin
            moved = moved * scale / (scale + request.near)
        overshoot = greater(overshoot, select(onward, zero, moved))
    totals[<int>MOVEMENT] = max(totals[<int>MOVEMENT], reduce_max(most))
    totals[<int>OVERSHOOT] = max(totals[<int>OVERSHOOT], reduce_max(overshoot))
