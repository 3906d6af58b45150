# The part of xsimd that the kernels use. A Vec holds LANES doubles, and a double converts to one.

cdef extern from "xsimd/xsimd.hpp" namespace "xsimd" nogil:
    enum:
        LANES "((int) xsimd::batch<double>::size)"

    cdef cppclass Mask "xsimd::batch_bool<double>":
        Mask operator&(Mask)
        Mask operator|(Mask)
        Mask operator~()

    cdef cppclass Vec "xsimd::batch<double>":
        Vec()
        Vec(double)
        Vec operator-()
        Vec operator+(Vec)
        Vec operator+(double)
        Vec operator-(Vec)
        Vec operator-(double)
        Vec operator*(Vec)
        Vec operator*(double)
        Vec operator/(Vec)
        Vec operator/(double)
        Mask operator<(Vec)
        Mask operator<(double)
        Mask operator<=(double)
        Mask operator>(Vec)
        Mask operator>(double)
        Mask operator>=(double)
        Mask operator==(double)

    cdef cppclass Bits "xsimd::batch<uint64_t>":
        Bits operator+(Bits)
        Bits operator-(Bits)
        Bits operator<<(int)
        Bits operator>>(int)

    Bits bits_of "xsimd::bitwise_cast<uint64_t>"(Vec)
    Vec from_bits "xsimd::bitwise_cast<double>"(Bits)
    Vec load "xsimd::batch<double>::load_unaligned"(const double*)
    void store "xsimd::store_unaligned"(double*, Vec)
    Vec select(Mask, Vec, Vec)
    bint any_lane "xsimd::any"(Mask)
    bint all_lanes "xsimd::all"(Mask)
    double reduce_add(Vec)
    double reduce_min(Vec)
    double reduce_max(Vec)
    Vec lane_sums "xsimd::haddp"(const Vec*)

    Vec fma(Vec, Vec, Vec)
    Vec lesser "xsimd::min"(Vec, Vec)
    Vec greater "xsimd::max"(Vec, Vec)
    Vec fabs(Vec)
    Vec sqrt(Vec)
    Vec trunc(Vec)
    Vec atan(Vec)
    Vec tan(Vec)

cdef extern from * nogil:
    # The register tile of X'WX, set per instruction set in setup.py.
    enum:
        TILE_ROWS
        TILE_COLUMNS
