# Drop the rows that a level fits exactly whatever the other coefficients are, until there are none.

cdef enum Fate:  # effects.kernels.Fate
    KEPT, ABSENT, SINGLETON, SEPARATED

cdef struct Level:  # its rows that are still kept
    int n_rows
    int n_not_down, n_not_up  # those that do not pull eta that way
    int mixed  # the exclusive or of their numbers, which is the row itself once only one is left

cdef struct Peeling:
    Py_ssize_t n_rows, n_factors
    const int** codes
    Level** levels
    const Py_ssize_t* n_levels
    const signed char* pulls  # NULL for none
    const unsigned char* lone  # whether a row occurs just once; NULL if all do
    unsigned char* fates
    unsigned char* marks  # room for the levels of any factor. Unlike those, they stay in cache while rows are read


cdef inline void count_row(const Peeling* peeling, Py_ssize_t factor, Py_ssize_t row, int change) noexcept nogil:
    cdef Level* level = peeling.levels[factor] + peeling.codes[factor][row]
    cdef int pull = peeling.pulls[row] if peeling.pulls else 0
    level.n_rows += change
    level.n_not_down += change * (pull >= 0)
    level.n_not_up += change * (pull <= 0)
    level.mixed ^= <int>row


cdef inline void drop_row(const Peeling* peeling, Py_ssize_t row, Fate fate) noexcept nogil:
    cdef Py_ssize_t factor
    peeling.fates[row] = fate
    for factor in range(peeling.n_factors):
        count_row(peeling, factor, row, -1)


cdef inline bint is_singleton(const Peeling* peeling, const Level* level) noexcept nogil:
    return level.n_rows == 1 and (peeling.lone == NULL or peeling.lone[level.mixed])


cdef inline bint drop_singletons(const Peeling* peeling) noexcept nogil:
    """One round. It follows a chain of them to its end, which would otherwise take a round for each link."""
    cdef Py_ssize_t factor, code, other, row
    cdef const Level* level
    cdef bint found = False
    for factor in range(peeling.n_factors):
        for code in range(peeling.n_levels[factor]):
            level = peeling.levels[factor] + code
            while is_singleton(peeling, level):
                row, found = level.mixed, True
                drop_row(peeling, row, SINGLETON)
                for other in range(peeling.n_factors):
                    level = peeling.levels[other] + peeling.codes[other][row]
                    if is_singleton(peeling, level):
                        break
    return found


cdef inline bint is_separated(const Level* level) noexcept nogil:
    return (level.n_rows > 0) & ((level.n_not_down == 0) | (level.n_not_up == 0))


cdef inline bint drop_separated(const Peeling* peeling) noexcept nogil:
    """One round, of the levels whose rows all pull one way."""
    cdef Py_ssize_t factor, code, row
    cdef bint found = False, here
    for factor in range(peeling.n_factors if peeling.pulls else 0):
        here = False
        for code in range(peeling.n_levels[factor]):
            peeling.marks[code] = is_separated(peeling.levels[factor] + code)
            here |= peeling.marks[code]
        for row in range(peeling.n_rows if here else 0):
            if peeling.marks[peeling.codes[factor][row]] and peeling.fates[row] == KEPT:
                drop_row(peeling, row, SEPARATED)
        found |= here
    return found


cdef inline void peel_rows(const Peeling* peeling, bint singletons) noexcept nogil:
    cdef Py_ssize_t factor, row
    for factor in range(peeling.n_factors):
        for row in range(peeling.n_rows):
            if peeling.fates[row] == KEPT:
                count_row(peeling, factor, row, 1)
    while singletons and drop_singletons(peeling) or drop_separated(peeling):
        pass
