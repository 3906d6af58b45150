"""A sweep in parts, shared among threads. The parts merge in order, so who swept each never changes a bit."""

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer
from cpython.pythread cimport WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock
from libc.string cimport memcpy

from arrays cimport data, new_vector, scratch
from block cimport BLOCK
from codes cimport OBSERVED
from crew cimport MOST_HELPERS, Counter, Crew, Helper, serve, share
from sums cimport Request, Sweeper, add_sums, capsule_of, read_request, sums_length
from sweep cimport Sweep
from vectors cimport round_up

cnp.import_array()

MOST_THREADS = MOST_HELPERS + 1


cdef class Helpers:
    """The crew of one process."""

    cdef Crew* crew
    cdef list owners

    def __cinit__(self):
        self.owners = []
        self.crew = <Crew*>scratch(self.owners, sizeof(Crew))

    def serve(self):
        """Help for ever, on the calling thread."""
        cdef int place = self.crew.n_helpers.fetch_add(1)
        if place >= MOST_HELPERS:
            raise RuntimeError("The crew is full.")
        cdef Helper* helper = self.crew.helpers + place
        helper.bell = PyThread_allocate_lock()
        if helper.bell == NULL:
            raise MemoryError
        PyThread_acquire_lock(helper.bell, WAIT_LOCK)
        with nogil:
            serve(self.crew, helper)


cdef struct Parts:
    Crew* crew
    Sweeper* sweepers  # one for each seat, all of the same rows
    Py_ssize_t n_seats, count, length  # of the parts, and of each one's sums
    Counter* taken
    double* sums
    const Request* request


cdef void sweep_parts(void* context, int seat) noexcept nogil:
    """Each seat starts at parts of its own, which may still be in its cache, and then takes any that are left."""
    cdef Parts* parts = <Parts*>context
    cdef Sweep* sweep = <Sweep*>parts.sweepers[seat].rows
    cdef Py_ssize_t k, part, n_rows = sweep.layout.block.n_rows, span = BLOCK * sweep.every
    cdef Py_ssize_t n_spans = (n_rows + span - 1) // span
    for k in range(parts.count):
        part = (seat * parts.count // parts.n_seats + k) % parts.count
        if not parts.taken[part].exchange(1):
            sweep.first = n_spans * part // parts.count * span
            sweep.stop = min(n_spans * (part + 1) // parts.count * span, n_rows)
            parts.sweepers[seat].sweep(sweep, parts.request, parts.sums + part * parts.length)


cdef int sweep_in_parts(void* context, const Request* request, double* sums) except -1 nogil:
    cdef Parts* parts = <Parts*>context
    cdef Py_ssize_t k, p = parts.sweepers[0].n_coef, length = sums_length(p, request.want)
    parts.request = request
    for k in range(parts.count):
        parts.taken[k].store(0)
    share(parts.crew, sweep_parts, parts, parts.n_seats - 1)
    memcpy(sums, parts.sums, length * sizeof(double))
    for k in range(1, parts.count):
        add_sums(sums, parts.sums + k * parts.length, p, length)
    return 0


cdef class SharedRows:
    """Rows that are swept in `n_parts`. `seats` has a Rows.sweeper_capsule() of them for each thread that may work."""

    cdef Parts parts
    cdef Sweeper sweeper
    cdef list owners

    def __cinit__(self, list seats not None, Py_ssize_t n_parts, Helpers helpers not None):
        cdef Parts* parts = &self.parts
        cdef Py_ssize_t k, p
        if not 0 < len(seats) <= n_parts:
            raise ValueError("There must be a seat, and a part for each.")
        self.owners = [tuple(seats), helpers]
        parts.crew, parts.n_seats, parts.count = helpers.crew, len(seats), n_parts
        parts.sweepers = <Sweeper*>scratch(self.owners, parts.n_seats * sizeof(Sweeper))
        for k in range(parts.n_seats):
            parts.sweepers[k] = (<Sweeper*>PyCapsule_GetPointer(seats[k], "glmfast.Sweeper"))[0]
        p = parts.sweepers[0].n_coef
        parts.length = round_up(sums_length(p, OBSERVED), 8)  # so that no two share a cache line
        parts.taken = <Counter*>scratch(self.owners, n_parts * sizeof(Counter))
        parts.sums = <double*>scratch(self.owners, n_parts * parts.length * sizeof(double))
        self.sweeper = Sweeper(sweep_in_parts, parts, p)

    def sweeper_capsule(self):
        """As Rows.sweeper_capsule."""
        return capsule_of(&self.sweeper, self)

    def sums(self, given):
        """As Rows.sums."""
        cdef Request request = read_request(given, self.sweeper.n_coef)
        cdef cnp.ndarray sums = new_vector(sums_length(self.sweeper.n_coef, request.want))
        cdef double* out = data(sums)
        with nogil:
            sweep_in_parts(&self.parts, &request, out)
        return sums
