# The boundary with NumPy: every pointer that a kernel gets has had its type, layout and length checked here.

cimport numpy as cnp
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_FromStringAndSize
from libc.string cimport memset


cdef inline void* checked(object array, int kind, Py_ssize_t size) except? NULL:
    """The data of a C-contiguous array of `size` items, or NULL for None."""
    if array is None:
        return NULL
    if not (cnp.PyArray_Check(array) and cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(array), kind)
            and cnp.PyArray_ISCARRAY_RO(array) and cnp.PyArray_SIZE(array) == size):
        raise ValueError(f"The kernel needs a contiguous array of {size} {cnp.PyArray_DescrFromType(kind)} values.")
    return cnp.PyArray_DATA(array)


cdef inline double* doubles(object array, Py_ssize_t size) except? NULL:
    return <double*>checked(array, cnp.NPY_FLOAT64, size)


cdef inline cnp.ndarray as_doubles(object given):
    """A contiguous, aligned float64 array."""
    if cnp.PyArray_CheckExact(given) and cnp.PyArray_TYPE(given) == cnp.NPY_FLOAT64 and cnp.PyArray_ISCARRAY_RO(given):
        return given
    return cnp.PyArray_FROM_OTF(given, cnp.NPY_FLOAT64, cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST)


cdef inline int* integers(object array, Py_ssize_t size) except? NULL:
    return <int*>checked(array, cnp.NPY_INT32, size)


cdef inline cnp.ndarray new_vector(cnp.npy_intp size):
    return cnp.PyArray_EMPTY(1, &size, cnp.NPY_FLOAT64, 0)


cdef inline cnp.ndarray new_matrix(cnp.npy_intp n_rows, cnp.npy_intp n_columns):
    cdef cnp.npy_intp[2] shape = [n_rows, n_columns]
    return cnp.PyArray_ZEROS(2, shape, cnp.NPY_FLOAT64, 0)


cdef inline double* data(cnp.ndarray array) noexcept:
    return <double*>cnp.PyArray_DATA(array)


cdef inline void* scratch(list owners, Py_ssize_t n_bytes) except NULL:
    """Zeroed memory on a cache line, which lives as long as `owners`."""
    cdef cnp.npy_intp size = n_bytes + 64
    cdef void* start
    if size < 65536:  # several times as quick as an array, whose pages are only worth leaving untouched if many
        memory = PyByteArray_FromStringAndSize(NULL, size)
        start = memset(PyByteArray_AS_STRING(memory), 0, size)
    else:
        memory = cnp.PyArray_ZEROS(1, &size, cnp.NPY_UINT8, 0)
        start = cnp.PyArray_DATA(memory)
    owners.append(memory)
    return <void*>((<size_t>start + 63) & ~(<size_t>63))


cdef inline void* scratch_apart(list owners, Py_ssize_t n_bytes) except NULL:
    """With margins, for what a thread writes all the time: another's processor reads ahead past its own memory."""
    return <char*>scratch(owners, n_bytes + 2048) + 1024


cdef inline double* new_gram(list owners, Py_ssize_t n_slots) except NULL:
    """Zeroed memory for X'WX, in which positions must fit an int."""
    if n_slots > 46_000:
        raise ValueError(f"The kernel cannot hold X'WX of {n_slots} columns.")
    return <double*>scratch_apart(owners, n_slots * n_slots * sizeof(double))
