# States held as a few words a row. The first is `count << 3 | tag`: 0 in an empty row, and BOXED
# in a row whose state has outgrown its words and is left to the kernel's Python functions.

cpdef enum:  # from core/encoding.py
    BOXED = -1

cdef enum:
    FOLD_RUN = 32
    BOXED_RUN = 512  # steps on boxed states that take up to a millisecond
    NEAR_CELLS = 2048  # fewer are in the processor's first cache
    CELL_LOOKAHEAD = 24

cdef extern from *:
    const uint64_t EVERY_BYTE "0x0101010101010101ULL"


cdef inline void prefetch_eight(
    const int64_t* cells, Py_ssize_t width, const int64_t* rows, const int64_t* words, Py_ssize_t at,
    Py_ssize_t until,
) noexcept nogil:
    """The cells of eight later values; and the next run's words, in case they are Arrow's own."""
    cdef Py_ssize_t step
    sc_prefetch_after(words + at, 8 * COLUMN_LANES)
    if at < until:
        for step in range(8):
            sc_prefetch_near(cells + width * rows[at + CELL_LOOKAHEAD + step])
            sc_prefetch_near(cells + width * rows[at + CELL_LOOKAHEAD + step] + width - 1)


cdef inline int tag_of(const int64_t* cell) noexcept nogil:
    return cell[0] & 7


cdef inline int64_t counted(int64_t head, int64_t more) noexcept nogil:
    """The sum of the counts of two first words, without a tag. A damaged count wraps harmlessly."""
    return <int64_t>((<uint64_t>head >> 3) + (<uint64_t>more >> 3) << 3)


cdef class CellStates(States):
    cdef Buffer buffer
    cdef Py_ssize_t width  # words in a cell
    cdef dict boxed  # by row
    cdef size_t boxed_steps

    def __cinit__(self, kernel):
        self.width = spec.CELL_WORDS[kernel.kind]
        self.boxed = {}

    def __dealloc__(self):
        sc_free(self.buffer.data)

    @cython.final
    cdef inline int64_t* cell(self, int64_t row) noexcept nogil:
        return <int64_t*>self.buffer.data + row * self.width

    # What each kernel supplies.
    cdef Py_ssize_t fold_cached(self, BlockPart part, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        """As `fold_unboxed`, for values whose cells are in the processor's cache or on their way."""
        return start

    cdef bint merge_cell(self, int64_t* cell, const int64_t* incoming) noexcept nogil:
        """Neither cell is empty or boxed."""
        return False

    cdef int finish_cell(self, const int64_t* cell, int64_t* word) noexcept nogil:
        word[0] = cell[1]
        return tag_of(cell)

    @cython.final
    cdef inline Py_ssize_t prefetch_until(self, Py_ssize_t count) noexcept nogil:
        return count - CELL_LOOKAHEAD - 8 if self.length >= NEAR_CELLS else 0

    cdef Py_ssize_t fold_unboxed(self, const BlockPart* part, Py_ssize_t start) except -1 nogil:
        """Each run of values is folded while the cells of the next are loaded."""
        cdef const int64_t* words = part.first.words if part.first.tags else part.rows
        cdef Py_ssize_t stop, at, ahead = self.prefetch_until(part.count), run = 8
        while start < part.count:
            stop = min(start + run, part.count)
            for at in range(start, stop, 8):
                prefetch_eight(self.cell(0), self.width, part.rows, words, at, ahead)
            if (start := self.fold_cached(part[0], start, stop)) < stop:
                break
            run = FOLD_RUN  # the first is short, since every value may need Python
        return start

    cdef void prepare(self, Py_ssize_t count) noexcept nogil:
        warm(self.buffer.data, 8 * self.width * self.length, count)

    cdef int fold_boxed(self, const BlockPart* part, Py_ssize_t at, object key_at) except -1:
        cdef int64_t row = part.rows[at]
        return self.set_boxed(row, self.with_value(self.state(row), kernel_value(part, at), row, key_at))

    @cython.final
    cdef inline int share_gil(self) except -1:
        """A compiled loop keeps the GIL, so on another thread it would stall the event loop."""
        self.boxed_steps += 1
        if self.boxed_steps % BOXED_RUN == 0:
            sleep(0)
        return 0

    @cython.final
    cdef object state(self, int64_t row):
        self.share_gil()
        cdef const int64_t* cell = self.cell(row)
        if cell[0] == BOXED:
            return self.boxed[row]
        if cell[0] == 0 and self.kind in (FIRST, LAST):
            return EMPTY
        return encoding.cell_state(self.kind, [cell[at] for at in range(self.width)])

    @cython.final
    cdef int set_boxed(self, int64_t row, object state) except -1:
        self.share_gil()
        if type(state) is tuple:  # or each full collection would stop the event loop to visit it
            sc_untrack_if_acyclic(state)
        self.boxed[row] = state
        memset(self.cell(row), BOXED, 8 * self.width)
        return 0

    def nbytes(self):
        boxed = 100 * len(self.boxed) + sampled_size(list(self.boxed.values())) if self.boxed else 0
        return 8 * self.width * self.length + boxed

    cdef int grow(self, Py_ssize_t length) except -1 nogil:
        reserve(&self.buffer, 8 * self.width * length)
        memset(self.cell(self.length), 0, 8 * self.width * (length - self.length))
        self.length = length
        return 0

    @cython.final
    cdef Py_ssize_t merge_unboxed(
        self, Ints rows, CellStates other, Ints picks, Py_ssize_t start
    ) noexcept nogil:
        cdef Py_ssize_t at, word
        cdef int64_t* cell
        cdef const int64_t* incoming
        for at in range(start, rows.length):
            if at + LOOKAHEAD < rows.length:
                sc_prefetch(self.cell(rows.items()[at + LOOKAHEAD]))
            cell, incoming = self.cell(rows.items()[at]), other.cell(picks.items()[at])
            if cell[0] == BOXED or incoming[0] == BOXED:
                return at
            if cell[0] == 0:
                for word in range(self.width):
                    cell[word] = incoming[word]
            elif incoming[0] != 0 and not self.merge_cell(cell, incoming):
                return at
        return rows.length

    cdef int absorb(self, Ints rows, States other, Ints picks, object key_at) except -1:
        cdef CellStates source = <CellStates?>other
        cdef Py_ssize_t at = 0
        cdef int64_t row
        if rows.length >= LONG_LOOP:
            with nogil:
                at = self.merge_unboxed(rows, source, picks, 0)
        while True:
            at = self.merge_unboxed(rows, source, picks, at)
            if at == rows.length:
                return 0
            row = rows.items()[at]
            state = EMPTY if self.cell(row)[0] == 0 else self.state(row)
            self.set_boxed(row, self.merged(state, source.state(picks.items()[at]), row, key_at))
            at += 1

    def detach(self):
        """The Python functions of these kernels never mutate a state."""

    @cython.final
    cdef Py_ssize_t finish_unboxed(self, Values results, Py_ssize_t start) noexcept nogil:
        """Up to the first row that needs Python."""
        cdef Py_ssize_t row
        cdef const int64_t* cell
        cdef int tag
        for row in range(start, self.length):
            cell = self.cell(row)
            tag = UNFIT if cell[0] == BOXED else self.finish_cell(cell, results.words() + row)
            if tag == UNFIT or tag == OBJECT:
                return row
            results.tags()[row] = tag
        return self.length

    def finish(self, key_at):
        cdef Values results = new_values(self.length)
        cdef Py_ssize_t row = 0
        if self.length > 4 * LONG_LOOP:
            with nogil:
                row = self.finish_unboxed(results, 0)
        while (row := self.finish_unboxed(results, row)) < self.length:
            results.put(row, self.finished(self.state(row), row, key_at))
            row += 1
        return results

    def store(self):
        boxed = [self.boxed[row] for row in range(self.length) if self.cell(row)[0] == BOXED]
        return [to_bytes(self.buffer.data, 8 * self.width * self.length)], boxed

    def load(self, stored):
        (data,), objects = stored
        cdef Py_ssize_t row
        self.length = fill(&self.buffer, data, 8 * self.width)
        rows = [row for row in range(self.length) if self.cell(row)[0] == BOXED]
        self.boxed = dict(zip(rows, objects, strict=True))
        for row in rows:
            memset(self.cell(row), BOXED, 8 * self.width)
