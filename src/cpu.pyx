"""Which instruction-set levels this processor offers. glmfast._native drops those that the system has off."""

cdef extern from "xsimd/xsimd.hpp" namespace "xsimd" nogil:
    cdef cppclass Supported "xsimd::detail::supported_arch":
        unsigned fma3_avx2, avx512cd, avx512dq
    Supported available_architectures()


def levels():
    """The processor's levels, fastest first."""
    cdef Supported cpu = available_architectures()
    found = ["avx512"] if cpu.avx512cd and cpu.avx512dq and cpu.fma3_avx2 else []
    return found + (["avx2"] if cpu.fma3_avx2 else []) + ["baseline"]
