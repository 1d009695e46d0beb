# From the codes of a column of text to the rows of its keys, in the table that a thread folds into.

cdef inline Py_ssize_t rows_of_known(
    const uint32_t* known, uint32_t code_count, const uint32_t* codes, Py_ssize_t count, int64_t* rows
) noexcept nogil:
    """Stops at the first code that has no row. A loop without that exit is vectorized, and slower."""
    cdef Py_ssize_t at
    for at in range(count):
        if sc_unlikely(codes[at] >= code_count or known[codes[at]] == 0):
            return at
        rows[at] = known[codes[at]] - 1
    return count


@cython.final
cdef class CodedRows:
    cdef KeyIndex index
    cdef object coding  # stands for the codes that `known` is for
    cdef Buffer known  # for each code, its row + 1, or 0
    cdef Keys missing
    cdef Ints missed, places, found

    def __cinit__(self, KeyIndex index not None):
        self.index, self.missing = index, new_keys(COLUMN_LANES)
        self.missed, self.places, self.found = [new_ints(COLUMN_LANES) for _ in range(3)]

    def __dealloc__(self):
        sc_free(self.known.data)

    cdef void move_to(self, Columns columns) noexcept:
        coding = columns if columns.coding is None else columns.coding
        if coding is not self.coding:
            self.coding, self.known.size = coding, 0

    cdef Py_ssize_t look_up(self, Vector* keys, Picks picks, int64_t* rows) except -1 nogil:
        """Adds new keys to the index. Gives how many picks in a row it could take."""
        cdef uint32_t code, code_count = keys.code_count
        cdef size_t size = 4 * <size_t>code_count + 4
        if self.known.size < size:
            reserve(&self.known, size)
            memset(self.known.data + self.known.size, 0, size - self.known.size)
            self.known.size = size
        cdef uint32_t* known = <uint32_t*>self.known.data
        cdef const uint32_t* codes = keys.codes
        cdef int64_t* missed = self.missed.items()
        cdef int64_t* places = self.places.items()
        cdef Py_ssize_t at, lane, taken, misses = 0
        cdef Py_ssize_t first_miss = 0
        if keys.tag == TEXT and are_consecutive(picks):
            first_miss = rows_of_known(known, code_count, codes + picks.lanes[0], picks.count, rows)
        if first_miss == picks.count:
            return picks.count
        for at in range(first_miss, picks.count):
            lane = picks.lanes[at]
            code = min(codes[lane], code_count) if keys.tags[lane] == TEXT else code_count
            rows[at], missed[misses], places[misses] = <int64_t>known[code] - 1, lane, at
            misses += rows[at] < 0
        if misses and keys.unloaded:
            load_column(keys.unloaded, keys.first_row, keys, missed[misses - 1] + 1)
        self.missing.arena.size = self.missing.length = 0
        taken = self.missing.length = put_keys(self.missing, keys, Picks(missed, misses))
        self.index.lookup_all(self.missing, self.found.items())
        for at in range(taken):
            rows[places[at]], code = self.found.items()[at], codes[missed[at]]
            if keys.tags[missed[at]] == TEXT and code < code_count and code != keys.no_code:
                known[code] = rows[places[at]] + 1
        return picks.count if taken == misses else places[taken]
