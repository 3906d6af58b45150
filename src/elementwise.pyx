"""Loops over whole arrays, with no design: the links and families of the sweep, and a few scans."""

cimport numpy as cnp
from libc.math cimport INFINITY, M_PI, copysign, floor, sqrt
from libc.string cimport memset

from arrays cimport as_doubles, checked, data, doubles, new_matrix, new_vector
from block cimport BLOCK, Codes, read_codes
from codes cimport DETA, DMU, ETA_OF_MU, MU_OF_ETA, LinkFunction, LinkKind
from elementary cimport log
from families cimport Family, Terms, detail_needed, family_of, terms_of
from incomplete cimport gamma_tail
from layout cimport parse_codes
from links cimport LEVEL, MEAN_ONLY, Detail, Link, Mean, derivative_of, fill_tails, mean_of, predictor_of
from observations cimport Model, Observations, parse_model, parse_observations
from ragged cimport load_part, store_part
from simd cimport LANES, Mask, Vec, all_lanes, fma, load, select, store
from stirling cimport Remainder, remainder_of
from tally cimport TALLY_LENGTH, tally_rows
from third cimport observed_slope
from tweedie cimport compound_peak

cnp.import_array()

cdef enum:
    STENCIL = 8  # the nodes that each value is shared among; LANES divides it


cdef inline Vec evaluate(Link link, LinkFunction function, Vec x) noexcept nogil:
    cdef Mean mean
    if function == ETA_OF_MU:
        return predictor_of(link, x)
    if function == DETA:
        return derivative_of(link, x)
    mean_of(link, x, MEAN_ONLY if function == MU_OF_ETA else LEVEL, &mean)
    return mean.mu.value if function == MU_OF_ETA else mean.dmu if function == DMU else mean.d2mu


cdef inline bint evaluate_all(
    Link link, LinkFunction function, double lower, double upper, const double* given, Py_ssize_t n, double* out
) noexcept nogil:
    cdef Py_ssize_t i = 0
    cdef Vec x
    while i < n:
        x = load_part(given + i, n - i)
        if not all_lanes((x > lower) & (x < upper)):
            return False
        store_part(out + i, evaluate(link, function, x), n - i)
        i += LANES
    return True


def apply_link(int kind, double exponent, int function, domain, given, Py_ssize_t most, cnp.ndarray result=None):
    """One of a link's functions at each value, or None if any is outside the open `domain` or there are over `most`."""
    cdef Link link = Link(<LinkKind>kind, exponent)
    cdef cnp.ndarray values = as_doubles(given)
    cdef Py_ssize_t n = cnp.PyArray_SIZE(values)
    cdef double lower = domain[0], upper = domain[1]
    cdef bint valid
    if n > most:
        return None
    if result is None:
        result = cnp.PyArray_EMPTY(values.ndim, values.shape, cnp.NPY_FLOAT64, 0)
    cdef const double* first = data(values)
    cdef double* out = doubles(result, n)
    with nogil:
        valid = evaluate_all(link, <LinkFunction>function, lower, upper, first, n, out)
    return None if not valid else result if values.ndim else out[0]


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


def unit_deviances(model, cnp.ndarray y not None, cnp.ndarray weights not None, cnp.ndarray eta not None):
    """The deviances for a matrix of predictors with a column for each response; infinite where one is not valid."""
    cdef Model given = parse_model(model)
    cdef Detail detail = detail_needed(given.family)
    cdef Py_ssize_t i, k, j, count, first = 0, n = len(y), size = len(eta) * n
    cdef const double* at = doubles(eta, size)
    # A run of predictors goes on from one row of the matrix to the next, so the responses wrap round.
    cdef cnp.ndarray wrapped = as_doubles((y, weights)).take(
        cnp.PyArray_Arange(0, n + 8 * LANES, 1, cnp.NPY_INTP), axis=1, mode="wrap")
    cdef const double* response = doubles(wrapped, 2 * (n + 8 * LANES))
    cdef const double* prior = response + n + 8 * LANES
    cdef cnp.ndarray result = cnp.PyArray_EMPTY(eta.ndim, eta.shape, cnp.NPY_FLOAT64, 0)
    cdef double* out = data(result)
    cdef Mean means[8]  # as in add_row_terms
    cdef Mask valid[8]
    cdef Terms terms
    cdef Vec x
    with nogil:
        while first < size:
            count, j = min((size - first + LANES - 1) // LANES, 8), first % n
            for k in range(count):
                i = first + k * LANES
                x = load_part(at + i, size - i)
                valid[k] = (x > given.eta_lower) & (x < given.eta_upper)
                mean_of(given.link, select(valid[k], x, Vec(given.eta_inside)), detail, &means[k])
            for k in range(count):
                i = first + k * LANES
                terms_of(given.family, load(response + j + k * LANES), load(prior + j + k * LANES), &means[k], &terms)
                store_part(out + i, select(valid[k], terms.deviance, Vec(INFINITY)), size - i)
            first += 8 * LANES
    return result


def observed_slopes(tuple link, tuple family, cnp.ndarray y not None, weights, cnp.ndarray eta not None):
    """The derivative in eta of each row's observed information, per unit of weight."""
    cdef Py_ssize_t i = 0, left, n = len(y)
    cdef Link link_code = Link(<LinkKind><int>link[0], link[1])
    cdef Family family_code = family_of(family[0], family[1])
    cdef const double* response = doubles(y, n)
    cdef const double* prior = doubles(weights, n)
    cdef const double* given = doubles(eta, n)
    cdef cnp.ndarray result = new_vector(n)
    cdef double* out = data(result)
    cdef Mean mean
    cdef Vec at, slope
    with nogil:
        while i < n:
            left = n - i
            at = load_part(given + i, left)
            mean_of(link_code, at, detail_needed(family_code), &mean)
            slope = observed_slope(link_code, family_code, load_part(response + i, left),
                                   load_part(prior + i, left) if prior else Vec(1.0), at, &mean)
            store_part(out + i, slope, left)
            i += LANES
    return result


def gamma_peaks(given, int order):
    """x log(x) - x - lgamma(x) at each positive value; for order 1 its derivative, and for 2 minus the next."""
    cdef cnp.ndarray values = as_doubles(given)
    cdef cnp.ndarray result = cnp.PyArray_EMPTY(values.ndim, values.shape, cnp.NPY_FLOAT64, 0)
    cdef Py_ssize_t i = 0, n = cnp.PyArray_SIZE(values)
    cdef const double* first = data(values)
    cdef double* out = data(result)
    cdef Remainder rest
    cdef Vec x
    with nogil:
        while i < n:
            x = load_part(first + i, n - i)
            remainder_of(x, &rest)
            if order == 0:
                x = log(x * (0.5 / M_PI)) * 0.5 - rest.value
            else:
                x = (Vec(0.5) - rest.slope) / x if order == 1 else (rest.bend + 0.5) / (x * x)
            store_part(out + i, x, n - i)
            i += LANES
    return result


def gamma_tails(cnp.ndarray shapes not None, cnp.ndarray points not None, bint upper):
    """One tail of a gamma variable of scale 1 at each point, or NaN where incomplete.pxd does not serve."""
    cdef Py_ssize_t i = 0, n = len(points)
    cdef const double* shape = doubles(shapes, n)
    cdef const double* x = doubles(points, n)
    cdef cnp.ndarray result = new_vector(n)
    cdef double* out = data(result)
    with nogil:
        while i < n:
            store_part(out + i, gamma_tail(load_part(shape + i, n - i), load_part(x + i, n - i), upper), n - i)
            i += LANES
    return result


def compound_peaks(double power, cnp.ndarray log_xi not None):
    """families.tweedie_density.log_peak, for a power between 1 and 2 and a xi that is not tiny."""
    cdef Py_ssize_t i = 0, n = len(log_xi)
    cdef const double* given = doubles(log_xi, n)
    cdef cnp.ndarray result = new_vector(n)
    cdef double* out = data(result)
    with nogil:
        while i < n:
            store_part(out + i, compound_peak(power, load_part(given + i, n - i)), n - i)
            i += LANES
    return result


def share_among_nodes(cnp.ndarray values not None, weights, cnp.ndarray polynomials not None, double first,
                      Py_ssize_t n_nodes):
    """Add each value's weight to the eight nodes from its whole part less `first`.

    Row k of `polynomials` has the coefficients of the k-th power of its fraction, in each of those nodes' shares.
    """
    cdef Py_ssize_t i, j, k, n = len(values)
    cdef const double* given = doubles(values, n)
    cdef const double* repeats = doubles(weights, n)
    cdef const double* table = doubles(polynomials, STENCIL * STENCIL)
    cdef cnp.ndarray result = new_matrix(1, n_nodes)
    cdef double* out = data(result)
    cdef double* nodes
    cdef double whole
    cdef Vec shares
    with nogil:
        for i in range(n):
            whole = floor(given[i])
            if not 0 <= whole - first <= n_nodes - STENCIL:
                raise IndexError("A value lies outside the nodes.")
            for j in range(STENCIL // LANES):
                shares, nodes = Vec(0.0), out + <Py_ssize_t>(whole - first) + j * LANES
                for k in range(STENCIL - 1, -1, -1):
                    shares = fma(shares, Vec(given[i] - whole), load(table + k * STENCIL + j * LANES))
                store(nodes, fma(shares, Vec(repeats[i] if repeats else 1.0), load(nodes)))
    return result[0]


def signed_roots(cnp.ndarray squares not None, weights, cnp.ndarray signs not None, double side):
    """sqrt(squares * weights), with the sign of side * signs. Rounding can take a square of zero below zero."""
    cdef Py_ssize_t i, n = len(squares)
    cdef const double* given = doubles(squares, n)
    cdef const double* prior = doubles(weights, n)
    cdef const double* sign = doubles(signs, n)
    cdef cnp.ndarray roots = new_vector(n)
    cdef double* out = data(roots)
    cdef double square
    with nogil:
        for i in range(n):
            square = given[i] * prior[i] if prior else given[i]
            out[i] = copysign(sqrt(0 if square < 0 else square), side * sign[i])
    return roots


def first_rows(cnp.ndarray codes not None, Py_ssize_t n_codes, Py_ssize_t n_wanted, missing=None):
    """The first row that has each code, or -1. It stops soon after it has found `n_wanted` of them."""
    cdef Py_ssize_t r, n, start = 0, n_rows = len(codes)
    cdef Codes source = parse_codes(codes, None, n_rows, n_codes)
    cdef const cnp.npy_bool* skipped = <cnp.npy_bool*>checked(missing, cnp.NPY_BOOL, n_rows)
    cdef cnp.npy_intp size = max(n_codes, 0) + 1  # one more for bad codes
    cdef cnp.ndarray found = cnp.PyArray_EMPTY(1, &size, cnp.NPY_INTP, 0)
    cdef cnp.npy_intp* first = <cnp.npy_intp*>memset(cnp.PyArray_DATA(found), -1, size * sizeof(cnp.npy_intp))
    cdef unsigned block[BLOCK]
    first[size - 1] = 0
    with nogil:
        while start < n_rows and n_wanted > 0 and size > 1:
            n = min(<Py_ssize_t>BLOCK, n_rows - start)
            read_codes(&source, start, n, block)
            for r in range(n):
                if first[block[r]] < 0 and not (skipped and skipped[start + r]):
                    first[block[r]], n_wanted = start + r, n_wanted - 1
            start += n
    return found[: size - 1]


def tally(chunk):
    """The figures of data.tally.Tally, in its order."""
    cdef Py_ssize_t n_rows = len(chunk.response), every = max(1, chunk.every)
    cdef Observations source = parse_observations(chunk, n_rows)
    cdef double figures[TALLY_LENGTH]
    with nogil:
        tally_rows(&source, n_rows, every, figures)
    return tuple([figures[k] for k in range(TALLY_LENGTH)])
