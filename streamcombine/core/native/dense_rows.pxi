# Integer keys that lie close together, such as ids and codes, need no hashing: each has its own place.

cdef enum:
    DENSE_RANGE_PER_KEY = 4  # with its margins, the array then takes no more memory than hash slots can

cdef uint64_t INT_FORM = <uint64_t>(SCALAR + INT) << 56


@cython.final
cdef class DenseRows:
    cdef uint32_t* rows  # one more than the row of the key `first + at`, or 0
    cdef uint64_t first, span  # unsigned, so that they wrap around together

    def __dealloc__(self):
        sc_free(self.rows)

    cdef int cover(self, Keys keys, const Cell* extra) except -1 nogil:
        """Make places for these keys and one more, with margins; or none, if they are not dense."""
        cdef const Cell* cells = keys.cells()
        cdef int64_t least = extra.low, most = extra.low
        cdef Py_ssize_t at
        sc_free(self.rows)
        self.rows, self.span = NULL, 0
        if extra.high != INT_FORM or keys.length >> 28:
            return False
        for at in range(keys.length):
            if cells[at].high != INT_FORM:
                return False
            least, most = min(least, <int64_t>cells[at].low), max(most, <int64_t>cells[at].low)
        cdef uint64_t width = <uint64_t>most - <uint64_t>least
        if width >= <uint64_t>(DENSE_RANGE_PER_KEY * keys.length):
            return False
        self.rows = <uint32_t*>zeroed(4 * (2 * width + 2))
        self.first, self.span = <uint64_t>least - width // 2, 2 * width + 2
        for at in range(keys.length):
            self.rows[cells[at].low - self.first] = at + 1
        return True

    cdef void find(self, const Cell* cells, Py_ssize_t count, int64_t* rows) noexcept nogil:
        """A key that is not here gets -1."""
        cdef const uint32_t* known = self.rows
        cdef uint64_t first = self.first, span = self.span, place
        cdef Py_ssize_t at
        for at in range(count):
            if at + LOOKAHEAD < count and span:
                sc_prefetch(known + min(cells[at + LOOKAHEAD].low - first, span))
            place = cells[at].low - first
            rows[at] = <int64_t>known[place] - 1 if cells[at].high == INT_FORM and place < span else -1

    cdef bint knows_all(self, WordRun run, int64_t* rows) noexcept nogil:
        """Look up these keys, if it has them all."""
        cdef const uint32_t* known = self.rows
        cdef uint64_t first = self.first, span = self.span, place
        cdef Py_ssize_t at
        if run.form != INT_FORM:
            return False
        for at in range(run.count):
            place = <uint64_t>run.words[at] - first
            if sc_unlikely(place >= span or known[place] == 0):
                return False
            rows[at] = known[place] - 1
        return True

    cdef Py_ssize_t lookup(
        self, Keys keys, const Cell* cells, Py_ssize_t count, Py_ssize_t limit, int64_t* rows
    ) except -1 nogil:
        """Stops at a key that has no place, or that is new and past the limit."""
        cdef uint32_t* known = self.rows
        cdef uint64_t first = self.first, span = self.span, place
        cdef Py_ssize_t at, prefetch_until = count - LOOKAHEAD if keys.length >= CACHED_KEYS else 0
        for at in range(count):
            if at < prefetch_until:
                sc_prefetch(known + min(cells[at + LOOKAHEAD].low - first, span))
            place = cells[at].low - first
            if place >= span or cells[at].high != INT_FORM:
                return at
            if known[place] == 0:
                if keys.length >= limit:
                    return at
                reserve(&keys.cell_buffer, sizeof(Cell) * (keys.length + 1))
                keys.append_cell(cells + at, NULL)
                known[place] = keys.length
            rows[at] = known[place] - 1
        return count
