"""The links and families of the sweep, applied to whole arrays."""

cimport numpy as cnp

from arrays cimport data, doubles, new_vector
from families cimport Family, Terms, detail_needed, family_of, terms_of
from links cimport LEVEL, Detail, Link, LinkKind, Mean, derivative_of, fill_tails, mean_of, predictor_of
from observations cimport Observations, parse_observations
from ragged cimport load_part, store_part
from simd cimport LANES, Vec, all_lanes
from tally cimport TALLY_LENGTH, tally_rows

cnp.import_array()

cdef enum Function:  # mirrors links.py
    LINK, DERIVATIVE, INVERSE, INVERSE_DERIVATIVE, INVERSE_SECOND_DERIVATIVE


cdef inline Vec evaluate(Link link, Function function, Vec x) noexcept nogil:
    cdef Mean mean
    if function == LINK:
        return predictor_of(link, x)
    if function == DERIVATIVE:
        return derivative_of(link, x)
    mean_of(link, x, LEVEL, &mean)
    return mean.mu.value if function == INVERSE else mean.dmu if function == INVERSE_DERIVATIVE else mean.d2mu


def apply_link(tuple code, int function, cnp.ndarray values not None, domain, cnp.ndarray result not None):
    """Put one of a link's functions at each value in `result`. False if any value is outside the open `domain`."""
    cdef Link link = Link(<LinkKind><int>code[0], code[1])
    cdef Py_ssize_t i = 0, n = cnp.PyArray_SIZE(values)
    cdef const double* given = doubles(values, n)
    cdef double* out = doubles(result, n)
    cdef double lower = domain[0], upper = domain[1]
    cdef Vec x
    with nogil:
        while i < n:
            x = load_part(given + i, n - i)
            if not all_lanes((x > lower) & (x < upper)):
                break
            store_part(out + i, evaluate(link, <Function>function, x), n - i)
            i += LANES
    return i >= n


def link_at(int kind, double exponent, double mu):
    cdef double eta
    store_part(&eta, predictor_of(Link(<LinkKind>kind, exponent), Vec(mu)), 1)
    return eta


def as_doubles(given):
    """A contiguous, aligned float64 array, and an empty one of its shape."""
    cdef int layout = cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST
    cdef cnp.ndarray values = cnp.PyArray_FROM_OTF(given, cnp.NPY_FLOAT64, layout)
    return values, cnp.PyArray_EMPTY(values.ndim, values.shape, cnp.NPY_FLOAT64, 0)


def row_terms(tuple link, tuple family, cnp.ndarray y not None, weights, cnp.ndarray at not None):
    """Each row's terms per unit of weight: five rows, in the order of families.Terms.

    `at` is eta for a compiled link. With no link it has three rows: mu and its two derivatives in eta.
    """
    cdef Py_ssize_t i = 0, left, n = len(y)
    cdef bint compiled = link is not None
    cdef Link link_code = Link(<LinkKind><int>link[0], link[1]) if compiled else Link(<LinkKind>0, 0)
    cdef Family family_code = family_of(family[0], family[1])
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
    """The figures of engine.tally.Tally, in its order."""
    cdef Py_ssize_t n_rows = len(chunk.response), every = max(1, chunk.every)
    cdef Observations source = parse_observations(chunk, n_rows)
    cdef double figures[TALLY_LENGTH]
    with nogil:
        tally_rows(&source, n_rows, every, figures)
    return tuple([figures[k] for k in range(TALLY_LENGTH)])
