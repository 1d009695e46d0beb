# A quicker way from the lanes of a key to its row, for a table that a thread folds a million rows into.
#
# A key is summed up in one word, its code, and the code leads to the row in one load. All this only
# remembers what the table's KeyIndex has said, so a key that is missing here is simply looked up there.

cdef enum:
    FEWEST_CODE_BITS = 12
    NEAR_CODE_BITS = 14  # up to here a table is kept sparse, and its used lines are in the processor's cache
    MOST_CODED_PARTS = 5  # of a tuple; each has PART_BITS of its code
    PART_BITS = 12
    CODE_LOOKAHEAD = 16


cdef inline bint find_code(const uint64_t* slots, int bits, uint64_t code, int64_t* row) noexcept nogil:
    """XOR with `rest` leaves a small number, the row + 1, only of the slot that holds this code."""
    cdef uint64_t product = code * GOLDEN_RATIO, rest = product << bits
    cdef const uint64_t* pair = slots + 2 * (product >> 64 - bits)
    row[0] = min((pair[0] ^ rest) - 1, (pair[1] ^ rest) - 1)
    return not sc_unlikely(<uint64_t>row[0] >= (<uint64_t>1 << bits) - 1)


cdef Py_ssize_t find_codes "sc_find_codes"(
    const uint64_t* slots, int bits, const int64_t* codes, Py_ssize_t count, int64_t* rows, int64_t* missed
) noexcept nogil:
    """Write the rows that a CodeRows has, and list and count the lanes that have none."""
    cdef Py_ssize_t start, at, misses = 0, ahead = count - CODE_LOOKAHEAD - 8 if bits > NEAR_CODE_BITS else 0
    for start in range(0, count & ~7, 8):
        sc_prefetch_after(codes + start, 8 * COLUMN_LANES)  # in case they are Arrow's own words
        if start < ahead:
            for at in range(CODE_LOOKAHEAD, CODE_LOOKAHEAD + 8):
                sc_prefetch_near(slots + 2 * (<uint64_t>codes[start + at] * GOLDEN_RATIO >> 64 - bits))
        for at in range(8):
            if not find_code(slots, bits, codes[start + at], rows + start + at):
                missed[misses], misses = start + at, misses + 1
    for at in range(count & ~7, count):
        if not find_code(slots, bits, codes[at], rows + at):
            missed[misses], misses = at, misses + 1
    return misses


cdef Py_ssize_t find_short_texts "sc_find_short_texts"(
    const void* sparse_slots, const void* cells, const void* vector, Py_ssize_t count, int64_t* rows,
    int64_t* missed,
) noexcept nogil:
    """As `find_codes`, for the lanes of a Vector of text, straight from the Slots and Cells of an index."""
    cdef Slots slots = (<const Slots*>sparse_slots)[0]
    cdef Vector keys = (<const Vector*>vector)[0]
    cdef Cell seeds = Cell(SEED_LOW, SEED_HIGH)
    cdef Py_ssize_t at, misses = 0
    for at in range(count):
        if is_short_text(&keys, at):
            rows[at] = sparse_row(&slots, <const Cell*>cells, short_text_cell(&keys, at), seeds)
            if not sc_unlikely(rows[at] < 0):
                continue
        missed[misses], misses = at, misses + 1
    return misses


cdef inline bint has_short_texts_of(KeyIndex index, const Vector* keys) noexcept nogil:
    """Whether `find_short_texts` suits these keys."""
    return are_sparse(&index.slots) and index.keys.arena.size == 0 and keys.tags[0] == TEXT


@cython.final
cdef class CodeRows:
    """Pairs of slots. Multiplying by an odd number loses nothing of a code: the top bits of the product
    choose the pair, and a slot holds the rest, above the row + 1. A third code takes the second's place.
    """

    cdef uint64_t* slots
    cdef int bits

    def __dealloc__(self):
        sc_free(self.slots)

    cdef int make_room(self, uint64_t rows) except -1 nogil:
        cdef uint64_t* old = self.slots
        cdef uint64_t at, row, bits = max(self.bits, FEWEST_CODE_BITS), old_bits = self.bits
        while (8 if bits < NEAR_CODE_BITS else 2) * rows > <uint64_t>1 << bits:
            bits += 1
        if bits > old_bits:
            self.slots, self.bits = <uint64_t*>zeroed(<size_t>16 << bits), bits
            for at in range(<uint64_t>2 << old_bits if old else 0):
                if row := old[at] & (<uint64_t>1 << old_bits) - 1:
                    self.place(at >> 1 << 64 - old_bits | old[at] >> old_bits, row - 1)
            sc_free(old)
        return 0

    cdef inline void place(self, uint64_t product, uint64_t row) noexcept nogil:
        cdef uint64_t* pair = self.slots + 2 * (product >> 64 - self.bits)
        cdef uint64_t slot = product << self.bits | row + 1
        pair[pair[0] != 0 and pair[0] != slot] = slot


@cython.final
cdef class Shortcuts:
    """A number, date or time is its own code. That of a tuple is made of the rows of its items, in an
    index for each position, for as long as those are small.
    """

    cdef CodeRows known
    cdef int tag  # of the keys that are their own codes; NONE until one is seen
    cdef tuple parts  # a KeyIndex for each position in a tuple
    cdef Keys items
    cdef Ints tuple_codes, item_rows, missed
    cdef const int64_t* codes  # of the last lanes; NULL if they have none
    cdef int64_t null_row  # -1 until a key is None
    cdef bint is_exhausted

    def __cinit__(self, Py_ssize_t width):
        self.known, self.items, self.null_row = CodeRows(), new_keys(0), -1
        reserve(&self.items.cell_buffer, sizeof(Cell) * COLUMN_LANES)
        self.is_exhausted = width > MOST_CODED_PARTS
        self.parts = tuple([KeyIndex() for _ in range(min(width, MOST_CODED_PARTS))])
        self.tuple_codes, self.item_rows, self.missed = [new_ints(COLUMN_LANES) for _ in range(3)]

    cdef int find(self, KeyIndex index, ProgramReader reader, Picks* picks, int64_t* rows) except -1 nogil:
        """`picks` are the first so many lanes. On return it holds those whose rows are not written."""
        cdef const Vector* keys = reader.output(KEY_OUTPUT)
        cdef int64_t* missed = self.missed.items()
        cdef Py_ssize_t misses
        if keys and has_short_texts_of(index, keys):
            self.codes = NULL
            misses = find_short_texts(&index.slots, index.keys.cells(), keys, picks.count, rows, missed)
            picks[0] = Picks(missed, misses)
            return 0
        if keys:
            self.codes = self.own_codes(keys, picks[0])
        else:
            self.codes = self.tuple_codes.items() if self.code_tuples(reader, picks[0]) else NULL
        if self.codes == NULL or self.known.slots == NULL or keys and keys.tag == MIXED and self.null_row < 0:
            return 0
        misses = find_codes(self.known.slots, self.known.bits, self.codes, picks.count, rows, missed)
        if keys and keys.tag == MIXED:
            misses = self.set_nulls(keys, picks.count, rows, misses)
        picks[0] = Picks(missed, misses)
        return 0

    cdef Py_ssize_t set_nulls(
        self, const Vector* keys, Py_ssize_t count, int64_t* rows, Py_ssize_t misses
    ) noexcept nogil:
        """A None has the code of 0, but its own row. Gives how many misses are left."""
        cdef const uint8_t* tags = keys.tags
        cdef int64_t* missed = self.missed.items()
        cdef int64_t null_row = self.null_row
        cdef Py_ssize_t at, left = 0
        for at in range(count):
            rows[at] ^= (rows[at] ^ null_row) & -<int64_t>(tags[at] == NONE)
        for at in range(misses):
            missed[left] = missed[at]
            left += tags[missed[at]] != NONE
        return left

    cdef int learn(
        self, ProgramReader reader, Picks missed, const int64_t* rows, int64_t held
    ) except -1 nogil:
        """Remember the rows of the lanes that `find` left. The table has `held` rows."""
        cdef const Vector* keys = reader.output(KEY_OUTPUT)
        cdef Py_ssize_t at, lane
        if self.codes:
            self.known.make_room(held)
            for at in range(missed.count):
                lane = missed.lanes[at]
                if keys and keys.tags[lane] == NONE:
                    self.null_row = rows[lane]
                else:
                    self.known.place(<uint64_t>self.codes[lane] * GOLDEN_RATIO, rows[lane])
        return 0

    cdef const int64_t* own_codes(self, const Vector* keys, Picks picks) noexcept nogil:
        cdef int tag = only_tag(keys, picks.count) if keys.tag == MIXED else keys.tag
        if self.tag == NONE and is_word(tag):
            self.tag = tag
        return keys.words if tag == self.tag and tag != NONE else NULL

    cdef bint code_tuples(self, ProgramReader reader, Picks picks) except -1 nogil:
        cdef int64_t* codes = self.tuple_codes.items()
        cdef int64_t* rows = self.item_rows.items()
        cdef Py_ssize_t place, at
        cdef const Vector* items
        memset(codes, 0, 8 * picks.count)
        for place in range(0 if self.is_exhausted else reader.key_parts.length):
            items = reader.evaluator.vectors + reader.key_parts.items()[place]
            if not self.look_up_items(<KeyIndex>PyTuple_GET_ITEM(<PyObject*>self.parts, place), items, picks):
                return False
            for at in range(picks.count):
                codes[at] = codes[at] << PART_BITS | rows[at]
        return not self.is_exhausted

    cdef bint look_up_items(self, KeyIndex index, const Vector* items, Picks picks) except -1 nogil:
        cdef int64_t* rows = self.item_rows.items()
        if index.dense.knows_all(word_keys(items, picks), rows):
            return True
        if items.tag == TEXT and has_short_texts_of(index, items) and not find_short_texts(
            &index.slots, index.keys.cells(), items, picks.count, rows, self.missed.items()
        ):
            return True
        self.items.arena.size = 0
        if put_keys(self.items, items, picks) < picks.count:
            return False
        self.is_exhausted = (
            index.lookup_cells(self.items.run(0, picks.count), 1 << PART_BITS, rows) < picks.count
        )
        return not self.is_exhausted
