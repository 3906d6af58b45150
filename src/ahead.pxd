# Have the next block's memory on its way while this one is worked on.
#
# The hardware fetches ahead only while a block is being read, so reading and arithmetic would take turns. Here each
# stage reports its work as it goes, and that share of the next block is asked for. No result depends on any of this.

cdef extern from "numpy/npy_common.h" nogil:
    void prefetch "NPY_PREFETCH"(const char* address, int for_writing, int locality)

cdef enum:
    LINE = 64
    BATCH = 8 * LINE  # bytes asked for at once

cdef struct Stream:  # bytes that lie row after row
    const char* data
    Py_ssize_t stride

cdef struct Ahead:
    Stream* streams
    Py_ssize_t n_streams, row_bytes
    # The rows wanted next, and the part of them that is due.
    Py_ssize_t start, n, stream
    const char* at
    const char* end
    # Work is in rough cycles. A block is taken to need as much as the last.
    Py_ssize_t work, work_per_batch, credit


cdef inline void fetch(const char* first, Py_ssize_t n_bytes) noexcept nogil:
    cdef Py_ssize_t line
    for line in range((n_bytes + LINE - 1) // LINE):
        prefetch(first + LINE * line, 0, 3)


cdef inline void add_stream(Ahead* ahead, const void* data, Py_ssize_t stride) noexcept nogil:
    if data != NULL and stride > 0:
        ahead.streams[ahead.n_streams] = Stream(<const char*>data, stride)
        ahead.n_streams, ahead.row_bytes = ahead.n_streams + 1, ahead.row_bytes + stride


cdef inline void look_ahead(Ahead* ahead, Py_ssize_t start, Py_ssize_t n) noexcept nogil:
    """Name the rows that come next, if `n` is positive."""
    ahead.start, ahead.n, ahead.stream = start, n, 0 if n > 0 else ahead.n_streams
    ahead.at = ahead.end = NULL
    ahead.work_per_batch = ahead.work * BATCH // (max(n, 0) * ahead.row_bytes + BATCH) if ahead.work else 64
    ahead.work = ahead.credit = 0


cdef inline void keep_pace(Ahead* ahead, Py_ssize_t work) noexcept nogil:
    cdef const Stream* stream
    ahead.work += work
    ahead.credit += work
    while ahead.credit >= ahead.work_per_batch:
        if ahead.at >= ahead.end:
            if ahead.stream >= ahead.n_streams:
                return
            stream = ahead.streams + ahead.stream
            ahead.at = stream.data + ahead.start * stream.stride
            ahead.end, ahead.stream = ahead.at + ahead.n * stream.stride, ahead.stream + 1
        fetch(ahead.at + LINE - 1, BATCH)  # a first, partial line came with the rows before
        ahead.at += BATCH
        ahead.credit -= ahead.work_per_batch
