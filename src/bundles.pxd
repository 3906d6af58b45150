# Small factors read as one. A row then adds to one cell of X'WX for each pair of bundles, not each pair of factors.
#
# Each joint level has a slot after the design's own. Coefficients are summed into those before a pass, and the score
# and X'WX are shared out from them after it.

from libc.string cimport memset

from arrays cimport scratch
from block cimport Block, Bundle, Factor
from vectors cimport add_multiple

cdef enum:
    MOST_JOINT_LEVELS = 32  # larger tables cost more in cache misses than they save


cdef inline list plan_bundles(list pieces, Py_ssize_t n_slots, Py_ssize_t n_rows):
    """Plain factors in lists, packed largest first. Each stays alone if the rows are too few to repay a wider X'WX."""
    cdef list bundles = [], sizes = []
    cdef Py_ssize_t b, n_levels, position
    for n_levels, position in sorted([(len(pieces[b].columns), b) for b in range(len(pieces))], reverse=True):
        for b in range(len(bundles) if n_levels > 1 else 0):
            if sizes[b] * n_levels <= MOST_JOINT_LEVELS:
                bundles[b].append(pieces[position])
                sizes[b] *= n_levels
                break
        else:
            bundles.append([pieces[position]])
            sizes.append(n_levels)
    n_slots += sum([sizes[b] for b in range(len(bundles)) if len(bundles[b]) > 1])
    return bundles if n_slots * n_slots <= 4 * n_rows else [[piece] for piece in pieces]


cdef inline void add_bundle(Block* block, Py_ssize_t count, list owners) except *:
    """Of the last `count` factors, of which the last varies fastest in the joint level."""
    cdef Bundle* bundle = &block.bundles[block.n_bundles]
    cdef const Factor* factor
    cdef Py_ssize_t joint, k, rest
    bundle.factors, bundle.count = block.factors + block.n_factors - count, count
    block.n_bundles += 1
    if count == 1:
        return
    bundle.first, bundle.n_joint = block.n_all_slots, 1
    for k in range(count):
        bundle.n_joint *= bundle.factors[k].codes.n_levels
    block.n_all_slots += bundle.n_joint
    bundle.slots = <int*>scratch(owners, bundle.n_joint * count * sizeof(int))
    for joint in range(bundle.n_joint):
        rest = joint
        for k in range(count - 1, -1, -1):
            factor = &bundle.factors[k]
            bundle.slots[joint * count + k] = factor.slots[rest % factor.codes.n_levels]
            rest //= factor.codes.n_levels


cdef inline void join_coef(const Block* block, double* coef) noexcept nogil:
    cdef Py_ssize_t b, joint, k
    cdef const Bundle* bundle
    cdef double total
    for b in range(block.n_bundles):
        bundle = &block.bundles[b]
        for joint in range(bundle.n_joint):
            total = 0
            for k in range(bundle.count):
                total += coef[bundle.slots[joint * bundle.count + k]]
            coef[bundle.first + joint] = total


cdef inline void share_score(const Block* block, double* score) noexcept nogil:
    cdef Py_ssize_t b, joint, k
    cdef const Bundle* bundle
    for b in range(block.n_bundles):
        bundle = &block.bundles[b]
        for joint in range(bundle.n_joint):
            for k in range(bundle.count):
                score[bundle.slots[joint * bundle.count + k]] += score[bundle.first + joint]


cdef inline void share_slot(
    double* gram, Py_ssize_t size, Py_ssize_t slot, const int* levels, Py_ssize_t count
) noexcept nogil:
    """Move all of a joint level's products to its own levels. A pair of slots may be on either side of the diagonal."""
    cdef double* row = gram + slot * size
    cdef double weight = row[slot]
    cdef Py_ssize_t j, k
    for j in range(size):
        row[j] += gram[j * size + slot]
        gram[j * size + slot] = 0
    for k in range(count):
        add_multiple(gram + levels[k] * size, 1.0, row, size)
        for j in range(k + 1):
            gram[levels[k] * size + levels[j]] += weight
    memset(row, 0, size * sizeof(double))


cdef inline void share_gram(const Block* block, double* gram) noexcept nogil:
    cdef Py_ssize_t b, joint
    cdef const Bundle* bundle
    for b in range(block.n_bundles):
        bundle = &block.bundles[b]
        for joint in range(bundle.n_joint):
            share_slot(gram, block.n_all_slots, bundle.first + joint, bundle.slots + joint * bundle.count, bundle.count)
