"""The links and families of the sweep, applied to whole arrays."""

cimport numpy as cnp
from libc.math cimport INFINITY
from libc.string cimport memcpy

from arrays cimport data, doubles, new_vector
from block cimport BLOCK
from families cimport Family, FamilyKind, Terms, detail_needed, terms_of
from links cimport LEVEL, Detail, Link, LinkKind, Mean, derivative_of, fill_tails, mean_of, predictor_of
from observations cimport Observations, RowValues, parse_observations, read_observations
from simd cimport (
    LANES, Mask, Vec, all_lanes, fabs, greater, lesser, load, reduce_add, reduce_max, reduce_min, select, store,
)
from vectors cimport round_up

cnp.import_array()

cdef enum Function:  # mirrors links.py
    LINK, DERIVATIVE, INVERSE, INVERSE_DERIVATIVE, INVERSE_SECOND_DERIVATIVE


cdef inline Vec load_part(const double* values, Py_ssize_t available) noexcept nogil:
    """A ragged end repeats its first value."""
    cdef double lanes[LANES]
    cdef Py_ssize_t k
    if available >= LANES:
        return load(values)
    for k in range(LANES):
        lanes[k] = values[k if k < available else 0]
    return load(lanes)


cdef inline void store_part(double* out, Vec values, Py_ssize_t available) noexcept nogil:
    cdef double lanes[LANES]
    if available >= LANES:
        store(out, values)
    else:
        store(lanes, values)
        memcpy(out, lanes, available * sizeof(double))


cdef inline Vec evaluate(Link link, Function function, Vec x) noexcept nogil:
    cdef Mean mean
    if function == LINK:
        return predictor_of(link, x)
    if function == DERIVATIVE:
        return derivative_of(link, x)
    mean_of(link, x, LEVEL, &mean)
    return mean.mu.value if function == INVERSE else mean.dmu if function == INVERSE_DERIVATIVE else mean.d2mu


def apply_link(int kind, double exponent, int function, cnp.ndarray values not None, double lower, double upper):
    """One of a link's functions at each value, or None if any is not strictly between `lower` and `upper`."""
    cdef Link link = Link(<LinkKind>kind, exponent)
    cdef Py_ssize_t i = 0, n = cnp.PyArray_SIZE(values)
    cdef const double* given = doubles(values, n)
    cdef cnp.ndarray result = cnp.PyArray_EMPTY(values.ndim, values.shape, cnp.NPY_FLOAT64, 0)
    cdef double* out = data(result)
    cdef Vec x
    with nogil:
        while i < n:
            x = load_part(given + i, n - i)
            if not all_lanes((x > lower) & (x < upper)):
                break
            store_part(out + i, evaluate(link, <Function>function, x), n - i)
            i += LANES
    return result if i >= n else None


def row_terms(tuple link, tuple family, cnp.ndarray y not None, weights, cnp.ndarray at not None):
    """Each row's terms per unit of weight: five rows, in the order of families.Terms.

    `at` is eta for a compiled link. With no link it has three rows: mu and its two derivatives in eta.
    """
    cdef Py_ssize_t i = 0, left, n = len(y)
    cdef bint compiled = link is not None
    cdef Link link_code = Link(<LinkKind><int>link[0], link[1]) if compiled else Link(<LinkKind>0, 0)
    cdef Family family_code = Family(<FamilyKind><int>family[0], family[1])
    cdef Detail detail = detail_needed(family_code)
    cdef const double* response = doubles(y, n)
    cdef const double* prior = doubles(weights, n)
    cdef const double* given = doubles(at, n if compiled else 3 * n)
    cdef cnp.ndarray result = new_vector(5 * n)
    cdef double* out = data(result)
    cdef Mean mean
    cdef Terms terms
    with nogil:
        while i < n:
            left = n - i
            if compiled:
                mean_of(link_code, load_part(given + i, left), detail, &mean)
            else:
                mean.mu.value = load_part(given + i, left)
                mean.dmu, mean.d2mu = load_part(given + n + i, left), load_part(given + 2 * n + i, left)
                fill_tails(&mean, detail)
            terms_of(family_code, load_part(response + i, left), load_part(prior + i, left) if prior else Vec(1.0),
                     &mean, &terms)
            store_part(out + i, terms.deviance, left)
            store_part(out + n + i, terms.pearson, left)
            store_part(out + 2 * n + i, terms.score, left)
            store_part(out + 3 * n + i, terms.expected, left)
            store_part(out + 4 * n + i, terms.observed, left)
            i += LANES
    return result.reshape(5, n)


def tally(chunk):
    """The figures of data.tally.Tally, in its order. A NaN or infinity in a present row spoils a sum."""
    cdef Py_ssize_t start = 0, n, k, at, n_rows = len(chunk.response)
    cdef Py_ssize_t every = max(1, chunk.every)
    cdef Observations source = parse_observations(chunk, n_rows)
    cdef RowValues rows
    cdef Vec zero = Vec(0.0), n_present = zero, nobs = zero, total = zero, y_sum = zero, size = zero, offset_sum = zero
    cdef Vec y_min = Vec(INFINITY), offset_min = y_min, least = y_min, y_max = -y_min, offset_max = y_max
    cdef Vec y, weights, repeats, offset
    cdef Mask present
    with nogil:
        while start < n_rows:
            n = min(<Py_ssize_t>BLOCK, n_rows - start)
            read_observations(&source, start, n, &rows)
            for k in range(round_up(n, LANES) // LANES):
                at = k * LANES
                weights = load(rows.weights + at)
                present = ~(weights == 0.0)
                y = select(present, load(rows.y + at), zero)
                repeats = load_part(source.freq_weights + start + at, n - at) if source.freq_weights else Vec(1.0)
                least = lesser(least, lesser(load(rows.prior + at), repeats))
                n_present = n_present + select(present, Vec(1.0), zero)
                nobs = nobs + select(present, repeats, zero)
                total, y_sum, size = total + weights, y_sum + weights * y, size + weights * fabs(y)
                y_min, y_max = select(present, lesser(y_min, y), y_min), select(present, greater(y_max, y), y_max)
                if source.offset:
                    offset = select(present, load_part(source.offset + start + at, n - at), zero)
                    offset_sum = offset_sum + weights * offset
                    offset_min = select(present, lesser(offset_min, offset), offset_min)
                    offset_max = select(present, greater(offset_max, offset), offset_max)
            start += BLOCK * every
    if not source.offset:
        offset_min = offset_max = zero
    return (reduce_add(n_present), reduce_add(nobs), reduce_add(total), reduce_add(y_sum), reduce_add(size),
            reduce_add(offset_sum), reduce_min(least), reduce_min(y_min), reduce_min(offset_min), reduce_max(y_max),
            reduce_max(offset_max))
