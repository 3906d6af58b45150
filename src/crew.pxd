# Threads that share a task of some microseconds. They never take the GIL, and stay awake briefly for the next one.

from cpython.pythread cimport WAIT_LOCK, PyThread_acquire_lock, PyThread_release_lock, PyThread_type_lock
from libcpp.atomic cimport atomic

cdef extern from "<thread>" nogil:
    void give_way "std::this_thread::yield"()

cdef enum:
    MOST_HELPERS = 31
    SPINS = 50_000  # about a part's time; after that the thread that is awaited may have no processor
    IDLE_TURNS = 300  # about the Python between two runs of the loop

ctypedef void (*Task)(void* context, int seat) noexcept nogil

cdef extern from * nogil:
    ctypedef atomic[int] Counter "std::atomic<int>"

cdef struct Helper:
    Counter asleep
    PyThread_type_lock bell  # held, except to wake it

cdef struct Crew:
    Counter busy  # with one caller's task; any other works alone
    Counter seats, n_finished  # places that helpers may yet take, and the helpers who have left theirs
    Counter n_helpers
    Task task
    void* context
    Helper helpers[MOST_HELPERS]


cdef inline int take_seat(Crew* crew) noexcept nogil:
    """Zero if there is none."""
    cdef int seat = crew.seats.load()
    while seat > 0 and not crew.seats.compare_exchange_strong(seat, seat - 1):
        pass
    return seat


cdef inline void serve(Crew* crew, Helper* helper) noexcept nogil:
    """A helper's whole life."""
    cdef int seat, idle = 0
    while True:
        seat, idle = take_seat(crew), idle + 1
        if seat:
            crew.task(crew.context, seat)
            crew.n_finished.fetch_add(1)
            idle = 0
        elif idle < IDLE_TURNS:
            give_way()
        else:
            helper.asleep.store(1)
            if not (crew.seats.load() and helper.asleep.exchange(0)):  # whoever clears the flag ends the sleep
                PyThread_acquire_lock(helper.bell, WAIT_LOCK)
            idle = 0


cdef inline void share(Crew* crew, Task task, void* context, int n_seats) noexcept nogil:
    """Run `task` here in seat 0, and in as many of seats 1 to `n_seats` as are taken before it returns here."""
    cdef int k, n_taken
    cdef Py_ssize_t spins = 0
    if n_seats == 0 or crew.busy.exchange(1):
        task(context, 0)
        return
    crew.task, crew.context = task, context
    crew.n_finished.store(0)
    crew.seats.store(n_seats)
    for k in range(min(n_seats, <int>MOST_HELPERS)):
        if crew.helpers[k].asleep.exchange(0):
            PyThread_release_lock(crew.helpers[k].bell)
    task(context, 0)
    n_taken = n_seats - crew.seats.exchange(0)
    while crew.n_finished.load() < n_taken:
        spins += 1
        if spins > SPINS:
            give_way()
    crew.busy.store(0)
