# Chebyshev's correction to a Newton step, from the change in the information since the last point.
#
# That change is the third derivative T along the last move s. Successive moves are far from orthogonal, so it gives
# most of T(d, d) for the next move d, and often saves a sweep. A step that the exit check sees is never corrected.

from cholesky cimport unwhiten, whiten
from state cimport Loop, information_at
from vectors cimport add_multiple, dot


cdef inline void correct_for_bend(Loop* loop) noexcept nogil:
    """For a free Newton step, when `trial` is an earlier point with its observed information."""
    cdef Py_ssize_t j, p = loop.stepper.p
    cdef const double* now = information_at(loop, &loop.here)
    cdef const double* before = information_at(loop, &loop.trial)
    cdef double* last = loop.spare
    cdef double* bend = loop.spare + p
    cdef double* move = loop.step.move
    cdef double length = 0, share = 0, pull
    for j in range(p):
        last[j] = loop.here.coef[j] - loop.trial.coef[j]
    for j in range(p):
        pull = dot(now + j * p, last, p)
        length, share = length + pull * last[j], share + pull * move[j]
    share /= length
    for j in range(p):  # with d = share s + r, T(d, d) is T(s, 2 share d - share^2 s) + T(r, r)
        last[j] = share * (move[j] - 0.5 * share * last[j])
    for j in range(p):
        bend[j] = dot(now + j * p, last, p) - dot(before + j * p, last, p)
    whiten(&loop.stepper.factor, bend, last)
    if dot(last, last, p) < 0.04 * loop.step.size:
        unwhiten(&loop.stepper.factor, last)
        add_multiple(move, -1.0, last, p)
        loop.step.gain = dot(move, loop.stepper.gradient, p)
