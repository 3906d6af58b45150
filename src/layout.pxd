# Lay a design out in slots, for the columns that a basis uses. See data/design.py and data/basis.py.

cimport numpy as cnp
from libc.math cimport NAN
from libc.string cimport memset

from ahead cimport Ahead, Stream, add_stream
from arrays cimport checked, doubles, integers, scratch, scratch_apart
from block cimport BLOCK, TILE_STRIDE, Block, Bundle, Codes, DenseColumn, Entry, Factor, SplineInputs
from bundles cimport add_bundle, join_coef, plan_bundles
from observations cimport parse_numbers
from simd cimport TILE_COLUMNS
from splines cimport MOST_MARGINS, RUN, Margin, Spline, carry_rows, carry_values
from untiled cimport Lines, allocate_lines, can_read_untiled

cdef struct Layout:
    Block block
    Lines lines
    Py_ssize_t n_coef
    int* slots  # of each coefficient

cdef struct Choice:  # the design's columns against the basis
    Py_ssize_t n_columns
    int* coef_of  # per design column, or -1
    const double* shift


cdef inline int coefficient_of(const Choice* choice, int column) except -2:
    if column >= choice.n_columns:
        raise ValueError(f"A piece fills column {column} of a design that has {choice.n_columns}.")
    return -1 if column < 0 else choice.coef_of[column]


cdef inline Codes parse_codes(cnp.ndarray codes, object values, Py_ssize_t n_rows, Py_ssize_t n_levels) except *:
    cdef Codes out
    if codes is None or not cnp.PyArray_ISINTEGER(codes) or cnp.PyArray_ITEMSIZE(codes) > 4:
        raise ValueError("The kernel needs a factor's codes as integers of at most 4 bytes.")
    out.data, out.size = checked(codes, cnp.PyArray_TYPE(codes), n_rows), cnp.PyArray_ITEMSIZE(codes)
    out.n_levels, out.values = n_levels, doubles(values, n_rows)
    return out


cdef inline void add_dense_piece(Layout* layout, const Choice* choice, object piece, bint contrasts) except *:
    cdef Block* block = &layout.block
    cdef Py_ssize_t j, width = len(piece.columns)
    cdef const int* columns = integers(piece.columns, width)
    cdef cnp.ndarray values = piece.table if contrasts else piece.values
    cdef DenseColumn first
    cdef DenseColumn* column
    cdef int coef
    if values is None or values.ndim != 2 or values.shape[1] != width:
        raise ValueError(f"A piece that fills {width} columns needs an array that wide.")
    memset(&first, 0, sizeof(first))
    if contrasts:
        first.codes = parse_codes(piece.codes, piece.values, block.n_rows, values.shape[0])
        first.table, first.table_stride = doubles(values, values.shape[0] * width), width
    else:
        first.numbers = parse_numbers(values, block.n_rows)
    for j in range(width):
        coef = coefficient_of(choice, columns[j])
        if coef >= 0 and layout.slots[coef] < 0:
            column = &block.dense[block.n_read]
            column[0] = first
            if contrasts:
                column.table += j
            else:
                column.numbers.data += j * values.strides[1]
            column.shift = choice.shift[coef] if choice.shift else 0
            layout.slots[coef] = block.n_read
            block.n_read += 1


cdef inline int* entry_slots(Layout* layout, const Choice* choice, object columns, list owners) except NULL:
    """The slot of each level or sparse column, then that of a bad one."""
    cdef Py_ssize_t j, count = len(columns)
    cdef const int* wanted = integers(columns, count)
    cdef int* slots = <int*>scratch(owners, (count + 1) * sizeof(int))
    cdef int coef
    for j in range(count):
        coef = coefficient_of(choice, wanted[j])
        slots[j] = layout.block.n_slots - 2 if coef < 0 else layout.slots[coef]
        if coef >= 0 and (slots[j] < layout.block.n_dense or choice.shift and choice.shift[coef] != 0):
            raise ValueError("An indicator, sparse or spline column cannot be centred, or filled twice.")
    slots[count] = layout.block.n_slots - 1
    return slots


cdef inline Py_ssize_t add_sparse_piece(Layout* layout, const Choice* choice, object piece, list owners) except -1:
    """Returns the most entries in any BLOCK rows."""
    cdef Block* block = &layout.block
    cdef Py_ssize_t r, most = 0, n_values = len(piece.values)
    cdef const cnp.int64_t* starts = <cnp.int64_t*>checked(piece.row_starts, cnp.NPY_INT64, block.n_rows + 1)
    if block.sparse.row_starts:
        raise ValueError("A design may have one sparse piece.")
    for r in range(block.n_rows):
        if not 0 <= starts[r] <= starts[r + 1] <= n_values:
            raise ValueError(f"The sparse matrix is corrupt: the index pointer of row {r} is out of order.")
        most = max(most, starts[min(r + BLOCK, block.n_rows)] - starts[r])
    block.sparse.row_starts, block.sparse.values = starts, doubles(piece.values, n_values)
    block.sparse.indices, block.sparse.n_columns = <unsigned*>integers(piece.indices, n_values), len(piece.columns)
    block.sparse.slots = entry_slots(layout, choice, piece.columns, owners)
    return most


cdef inline void note_regularity(Factor* factor, int unused) noexcept:
    cdef unsigned k, n_levels = factor.codes.n_levels
    factor.gap = 0
    while factor.gap < n_levels and factor.slots[factor.gap] != unused:
        factor.gap += 1
    factor.first, factor.regular = factor.slots[factor.gap == 0], n_levels > 1
    for k in range(n_levels):
        factor.regular &= k == factor.gap or factor.slots[k] == factor.first + <int>k - (k > factor.gap)


cdef inline void claim_slots(Layout* layout, const Choice* choice, object columns) except *:
    """Give a piece's columns slots in the order of its levels."""
    cdef Py_ssize_t j, count = len(columns)
    cdef const int* wanted = integers(columns, count)
    cdef int coef
    for j in range(count):
        coef = coefficient_of(choice, wanted[j])
        if coef >= 0 and layout.slots[coef] < 0:
            layout.slots[coef] = layout.block.n_slots
            layout.block.n_slots += 1


cdef inline void add_factor(Layout* layout, const Choice* choice, object piece, list owners) except *:
    cdef Block* block = &layout.block
    cdef Factor* factor = &block.factors[block.n_factors]
    factor.codes = parse_codes(piece.codes, piece.values, block.n_rows, len(piece.columns))
    factor.slots = entry_slots(layout, choice, piece.columns, owners)
    note_regularity(factor, block.n_slots - 2)
    block.n_factors += 1


cdef inline void add_plain_factors(Layout* layout, const Choice* choice, list pieces, list owners) except *:
    cdef Block* block = &layout.block
    block.bundles = <Bundle*>scratch(owners, len(pieces) * sizeof(Bundle))
    for bundle in plan_bundles(pieces, block.n_slots, block.n_rows):
        for piece in bundle:
            add_factor(layout, choice, piece, owners)
        add_bundle(block, len(bundle), owners)
    block.levels = <int*>scratch(owners, block.n_bundles * BLOCK * sizeof(int))


cdef inline void copy_scores(Block* block, list owners) except *:
    """Give plain factors and splines several copies of the score, once every slot is known."""
    cdef Py_ssize_t r
    if (block.plain_factors or block.n_splines) and block.n_rows > 8 * BLOCK and block.n_all_slots <= 512:
        block.n_scores, block.score_starts = 8, <int*>scratch(owners, BLOCK * sizeof(int))
        for r in range(BLOCK):
            block.score_starts[r] = r % 8 * block.n_all_slots


cdef inline void add_entry_pieces(Layout* layout, const Choice* choice, list pieces, list owners) except *:
    cdef Block* block = &layout.block
    cdef Py_ssize_t capacity = 0
    block.factors = <Factor*>scratch(owners, len(pieces) * sizeof(Factor))
    block.has_entries, block.plain_factors = True, all([piece.values is None for piece in pieces])
    if block.plain_factors:
        add_plain_factors(layout, choice, pieces, owners)
    else:
        for piece in pieces:
            if hasattr(piece, "row_starts"):
                capacity += add_sparse_piece(layout, choice, piece, owners)
            else:
                add_factor(layout, choice, piece, owners)
    block.entries = <Entry*>scratch(owners, (capacity + block.n_factors * BLOCK) * sizeof(Entry))


cdef inline Margin parse_margin(object basis, list owners) except *:
    cdef Py_ssize_t n_knots = len(basis.knots)
    if n_knots < 2:
        raise ValueError("The kernel needs a spline to have two knots or more.")
    owners.append(1 / basis.widths)
    return Margin(doubles(basis.knots, n_knots), doubles(owners[len(owners) - 1], n_knots + 1),
                  doubles(basis.polynomials, (n_knots + 1) * RUN * RUN), n_knots)


cdef inline void add_spline(Layout* layout, const Choice* choice, object piece, list owners) except *:
    cdef Block* block = &layout.block
    cdef Spline* spline = block.splines + block.n_splines
    cdef SplineInputs* inputs = block.spline_inputs + block.n_splines
    cdef Py_ssize_t axis
    spline.n_margins, spline.n_functions, spline.width = len(piece.bases), 1, piece.table.shape[1]
    if not (0 < spline.n_margins <= MOST_MARGINS and spline.width and len(piece.columns) >= spline.width):
        raise ValueError(f"The kernel needs a spline to have columns, and 1 to {<int>MOST_MARGINS} variables.")
    for axis in range(spline.n_margins):
        spline.margins[axis] = parse_margin(piece.bases[axis], owners)
        spline.n_functions *= spline.margins[axis].n_knots + 2
        spline.n_runs = spline.n_runs * RUN if axis else 1
        inputs.x[axis] = parse_numbers(piece.x[axis], block.n_rows)
    spline.n_levels = len(piece.columns) // spline.width
    spline.table = doubles(piece.table, spline.n_functions * spline.width)
    spline.slots = entry_slots(layout, choice, piece.columns, owners)
    if piece.codes is not None:
        inputs.codes = parse_codes(piece.codes, None, block.n_rows, spline.n_levels)
    inputs.codes.values = doubles(piece.values, block.n_rows)
    spline.first, spline.first_run = block.n_all_slots, block.runs.count
    block.n_all_slots += spline.n_levels * spline.n_functions
    block.runs.count += spline.n_runs
    block.n_splines += 1


cdef inline void add_splines(Layout* layout, const Choice* choice, list pieces, list owners) except *:
    cdef Block* block = &layout.block
    block.splines = <Spline*>scratch(owners, len(pieces) * sizeof(Spline))
    block.spline_inputs = <SplineInputs*>scratch(owners, len(pieces) * sizeof(SplineInputs))
    for piece in pieces:
        add_spline(layout, choice, piece, owners)
    block.runs.slots = <int*>scratch(owners, BLOCK * block.runs.count * sizeof(int))
    block.runs.values = <double*>scratch(owners, BLOCK * block.runs.count * RUN * sizeof(double))


cdef inline void place(const Layout* layout, const double* coef, double* by_slot) noexcept nogil:
    """In the design's own slots."""
    cdef Py_ssize_t j
    for j in range(layout.n_coef):
        by_slot[layout.slots[j]] = coef[j]
    by_slot[layout.block.n_slots - 1] = NAN


cdef inline void spread(const Layout* layout, const double* coef, double* by_slot) noexcept nogil:
    """In all the slots, for predict_block."""
    place(layout, coef, by_slot)
    join_coef(&layout.block, by_slot)
    carry_values(layout.block.splines, layout.block.n_splines, by_slot)


cdef inline void spread_matrix(const Layout* layout, const double* matrix, double* by_slot) noexcept nogil:
    """A symmetric matrix over the coefficients, in all the slots, for quadratic_form."""
    cdef Py_ssize_t j, size = layout.block.n_all_slots, bad = layout.block.n_slots - 1
    memset(by_slot, 0, size * size * sizeof(double))
    for j in range(layout.n_coef):
        spread(layout, matrix + j * layout.n_coef, by_slot + layout.slots[j] * size)
    by_slot[bad * (size + 1)] = NAN
    carry_rows(layout.block.splines, layout.block.n_splines, size, by_slot)


cdef inline void add_derived(Layout* layout, object basis, list owners) except *:
    """Move the coefficients that the basis replaces to dense slots of their own."""
    cdef Block* block = &layout.block
    cdef Py_ssize_t k, count = block.n_dense - block.n_read
    cdef const double* combinations = doubles(basis.combinations, count * layout.n_coef)
    cdef const int* replaced = integers(basis.replaced, count)
    cdef double* derived = <double*>scratch(owners, count * block.n_all_slots * sizeof(double))
    for k in range(count):
        spread(layout, combinations + k * layout.n_coef, derived + k * block.n_all_slots)
    for k in range(count):
        if not 0 <= replaced[k] < layout.n_coef:
            raise ValueError("The basis replaces a column that it does not have.")
        layout.slots[replaced[k]] = block.n_read + k
    block.derived = derived


cdef inline bint interleaved(const Block* block) noexcept:
    """Whether all dense columns are floats of one row-major array."""
    cdef Py_ssize_t j, first = block.intercept
    cdef const DenseColumn* lead = &block.dense[first]
    for j in range(first, block.n_read):
        if block.dense[j].numbers.stride != lead.numbers.stride or block.dense[j].numbers.kind != lead.numbers.kind:
            return False
    return block.n_read > first and (lead.numbers.kind == cnp.NPY_FLOAT64 and lead.numbers.stride > 8
                                     or lead.numbers.kind == cnp.NPY_FLOAT32 and lead.numbers.stride > 4)


cdef inline void note_adjacency(Block* block) noexcept:
    cdef Py_ssize_t j, size = 8 if block.dense[block.n_read - 1].numbers.kind == cnp.NPY_FLOAT64 else 4
    cdef DenseColumn* column
    for j in range(block.n_read - 1, block.intercept - 1, -1):
        column = &block.dense[j]
        column.n_adjacent = 1 + (column[1].n_adjacent if column[1].numbers.data == column.numbers.data + size else 0)


cdef inline void list_streams(Block* block, list owners) except *:
    """The arrays worth fetching ahead, with room for four more. Those whose bytes are mostly unwanted are not."""
    cdef Py_ssize_t j, stride, room = block.n_read + block.n_factors + 4
    block.ahead = <Ahead*>scratch_apart(owners, sizeof(Ahead) + room * sizeof(Stream))
    block.ahead.streams = <Stream*>(block.ahead + 1)
    for j in range(block.intercept, block.n_read):
        stride = block.dense[j].numbers.stride
        if stride <= 8 or block.by_rows and j == block.intercept and stride <= 16 * block.n_read:
            add_stream(block.ahead, block.dense[j].numbers.data, stride)
    for j in range(block.n_factors):
        add_stream(block.ahead, block.factors[j].codes.data, block.factors[j].codes.size)


cdef inline void lay_out(Layout* layout, object design, object basis, list owners) except *:
    cdef Block* block = &layout.block
    cdef Py_ssize_t j, n_coef = len(basis.columns)
    cdef const int* columns = integers(basis.columns, n_coef)
    cdef Choice choice
    cdef list entry_pieces = [], splines = []
    memset(layout, 0, sizeof(Layout))
    layout.n_coef, block.n_rows, block.n_scores = n_coef, design.n_rows, 1
    choice.n_columns, choice.shift = design.n_columns, doubles(basis.shift, n_coef)
    layout.slots = <int*>scratch(owners, (n_coef + choice.n_columns) * sizeof(int))
    memset(layout.slots, -1, (n_coef + choice.n_columns) * sizeof(int))
    choice.coef_of = layout.slots + n_coef
    for j in range(n_coef):
        if not 0 <= columns[j] < choice.n_columns:
            raise ValueError(f"The basis uses column {columns[j]} of a design that has {choice.n_columns}.")
        choice.coef_of[columns[j]] = j

    block.dense = <DenseColumn*>scratch(owners, (n_coef + 1) * sizeof(DenseColumn))
    if design.intercept and choice.n_columns and choice.coef_of[0] >= 0:
        layout.slots[choice.coef_of[0]] = 0
        block.n_read = block.intercept = 1
    for piece in design.pieces:
        if piece.dense:
            add_dense_piece(layout, &choice, piece, hasattr(piece, "table"))
        else:
            (splines if hasattr(piece, "bases") else entry_pieces).append(piece)
    block.n_slots = block.n_dense = block.n_read + (0 if basis.replaced is None else len(basis.replaced))
    for piece in entry_pieces:
        claim_slots(layout, &choice, piece.columns)
    claim_slots(layout, &choice, basis.columns)  # those of splines, and any that no piece fills
    block.n_slots += 2
    block.n_all_slots = block.n_slots
    if entry_pieces:
        add_entry_pieces(layout, &choice, entry_pieces, owners)
    if splines:
        add_splines(layout, &choice, splines, owners)
    copy_scores(block, owners)
    if block.n_dense > block.n_read:
        add_derived(layout, basis, owners)
    block.by_rows = interleaved(block)
    if block.by_rows:
        note_adjacency(block)
        block.plain_rows = (choice.shift == NULL and block.dense[block.intercept].numbers.kind == cnp.NPY_FLOAT64
                            and block.dense[block.intercept].n_adjacent == block.n_slots - 2 - block.intercept)
    list_streams(block, owners)
    if can_read_untiled(block):
        allocate_lines(&layout.lines, block, owners)
    block.tile = <double*>scratch_apart(owners, (block.n_dense + TILE_COLUMNS) * TILE_STRIDE * sizeof(double))
    for j in range(BLOCK * block.intercept):
        block.tile[j] = 1
