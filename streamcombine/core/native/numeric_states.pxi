# The unboxed loops of the exact built-ins. Each does the arithmetic of core/folds.py, in its order.

@cython.final
cdef class CountStates(CellStates):
    cdef Py_ssize_t fold_cached(self, BlockPart part, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef int64_t* cells = self.cell(0)
        cdef int64_t* cell
        cdef Py_ssize_t at
        for at in range(start, stop):
            cell = cells + part.rows[at]
            if sc_unlikely(cell[0] == BOXED):
                return at
            cell[0] = counted(cell[0], 8 * (not part.first.tags or part.first.tags[at] != NONE))
        return stop

    cdef bint merge_cell(self, int64_t* cell, const int64_t* incoming) noexcept nogil:
        cell[0] = counted(cell[0], incoming[0])
        return True

    cdef int finish_cell(self, const int64_t* cell, int64_t* word) noexcept nogil:
        word[0] = cell[0] >> 3
        return INT


cdef inline void add_real(int64_t* cell, double number) noexcept nogil:
    """Add to the float total of a cell of (head, total, error), as FloatTotal does."""
    cdef double total = sc_real(cell[1]), rounded = total + number, taken = rounded - total
    cell[1] = sc_word(rounded)
    cell[2] = sc_word(sc_real(cell[2]) + ((total - (rounded - taken)) + (number - taken)))


cdef inline double settled_real(const int64_t* cell) noexcept nogil:
    cdef double error = sc_real(cell[2])
    return sc_real(cell[1]) + error if error != 0 and isfinite(error) else sc_real(cell[1])


cdef inline bint add_total(int64_t* cell, int64_t head, int64_t word, int64_t error) noexcept nogil:
    """Add one total, given as the three words of its cell, to another."""
    cdef int tag = tag_of(cell), other = head & 7
    cdef int64_t total
    if tag == NONE:
        tag, cell[1], cell[2] = other, word, error
    elif not is_addable(tag) or not is_addable(other):
        return False
    elif tag == INT and other == INT:
        if sc_add_overflows(cell[1], word, &total):
            return False
        cell[1] = total
    else:
        cell[1], cell[2] = sc_word(as_real(tag, cell[1])), sc_word(sc_real(cell[2]) + sc_real(error))
        add_real(cell, as_real(other, word))
        tag = FLOAT
    cell[0] = counted(cell[0], head) | tag
    return True


cdef bint add_value(int64_t* cell, int tag, int64_t word) noexcept nogil:
    """False leaves the value to Python."""
    return tag == NONE or is_addable(tag) and add_total(cell, 8 | tag, word, 0)


cdef inline bint add_float(int64_t* cell, int64_t word) noexcept nogil:
    if sc_unlikely(tag_of(cell) != FLOAT):
        return add_value(cell, FLOAT, word)
    cell[0] = <int64_t>(<uint64_t>cell[0] + 8)
    add_real(cell, sc_real(word))
    return True


cdef inline bint add_integer(int64_t* cell, int tag, int64_t word) noexcept nogil:
    """`tag` is INT, which is 1, or NONE, which is 0 and has the word 0; so a None needs no branch."""
    cdef int64_t total
    if sc_unlikely(tag_of(cell) != INT or sc_one_add_overflows(cell[1], word, &total)):
        return add_value(cell, tag, word)
    cell[0], cell[1] = <int64_t>(<uint64_t>cell[0] + 8 * tag), total
    return True


cdef Py_ssize_t add_by_eights "sc_add_by_eights"(
    int64_t* cells, const int64_t* rows, const uint8_t* tags, const int64_t* words, Py_ssize_t start,
    Py_ssize_t stop, Py_ssize_t ahead,
) noexcept nogil:
    """Up to the first value that needs Python. The tags of eight values are checked as one word."""
    cdef Py_ssize_t at
    cdef uint64_t eight
    while start < stop:
        eight = sc_load64(tags + start) if start + 8 <= stop else ~0
        prefetch_eight(cells, 3, rows, words, start, ahead)
        if eight == FLOAT * EVERY_BYTE:
            for at in range(8):
                if not add_float(cells + 3 * rows[start + at], words[start + at]):
                    return start + at
        elif not eight & ~(INT * EVERY_BYTE):
            for at in range(8):
                if not add_integer(cells + 3 * rows[start + at], tags[start + at], words[start + at]):
                    return start + at
        else:
            for at in range(start, min(start + 8, stop)):
                if tags[at] == FLOAT:
                    if not add_float(cells + 3 * rows[at], words[at]):
                        return at
                elif not add_value(cells + 3 * rows[at], tags[at], words[at]):
                    return at
        start += 8
    return stop


@cython.final
cdef class TotalStates(CellStates):
    """Sum and Mean."""

    cdef Py_ssize_t fold_unboxed(self, const BlockPart* part, Py_ssize_t start) except -1 nogil:
        return add_by_eights(
            self.cell(0), part.rows, part.first.tags, part.first.words, start, part.count,
            self.prefetch_until(part.count),
        )

    cdef bint merge_cell(self, int64_t* cell, const int64_t* incoming) noexcept nogil:
        return add_total(cell, incoming[0], incoming[1], incoming[2])

    cdef int finish_cell(self, const int64_t* cell, int64_t* word) noexcept nogil:
        word[0] = sc_word(settled_real(cell)) if tag_of(cell) == FLOAT else cell[1]
        if self.kind == SUM or tag_of(cell) == NONE:
            return tag_of(cell)
        if tag_of(cell) != FLOAT and not fits_float(cell[1]):
            return UNFIT
        word[0] = sc_word(as_real(tag_of(cell), word[0]) / (cell[0] >> 3))
        return FLOAT


cdef inline bint keep_extreme(int64_t* cell, int tag, int64_t word, bint lowest) noexcept nogil:
    cdef int held = tag_of(cell)
    cdef double best, real
    cdef bint wins
    if tag == OBJECT or held == OBJECT:
        return False
    if held == NONE:
        wins = True
    elif tag == held and tag != FLOAT:
        wins = word < cell[1] if lowest else word > cell[1]
    elif is_real(tag, word) and is_real(held, cell[1]):
        best, real = as_real(held, cell[1]), as_real(tag, word)
        wins = best == best and not (real >= best if lowest else real <= best)  # a NaN wins, and stays
    else:
        return False
    if wins:
        cell[0], cell[1] = tag, word
    return True


@cython.final
cdef class ExtremeStates(CellStates):
    """Min and Max."""

    cdef Py_ssize_t fold_cached(self, BlockPart part, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef int64_t* cells = self.cell(0)
        cdef bint lowest = self.kind == MIN
        cdef Py_ssize_t at
        cdef int64_t* cell
        cdef int64_t word
        cdef double real, held
        cdef int tag
        for at in range(start, stop):
            cell, tag, word = cells + 2 * part.rows[at], part.first.tags[at], part.first.words[at]
            if tag == INT and cell[0] == INT:
                cell[1] = min(cell[1], word) if lowest else max(cell[1], word)
                continue
            real, held = sc_real(word), sc_real(cell[1])
            if tag == FLOAT and cell[0] == FLOAT and not sc_unlikely(isunordered(real, held)):
                cell[1] = sc_word(min(held, real) if lowest else max(held, real))  # the first wins a tie
                continue
            if tag != NONE and not keep_extreme(cell, tag, word, lowest):
                return at
        return stop

    cdef int fold_boxed(self, const BlockPart* part, Py_ssize_t at, object key_at) except -1:
        """Text and dates are compared here; the kernel's function takes whatever might raise."""
        cdef int64_t row = part.rows[at]
        cdef int wanted = IS_LESS if self.kind == MIN else IS_GREATER
        cdef int order = wanted if self.cell(row)[0] == 0 else order_against(&part.first, at, self.state(row))
        if order not in (IS_LESS, IS_EQUAL, IS_GREATER):
            return CellStates.fold_boxed(self, part, at, key_at)
        return self.set_boxed(row, part_object(&part.first, at)) if order == wanted else 0

    cdef bint merge_cell(self, int64_t* cell, const int64_t* incoming) noexcept nogil:
        return keep_extreme(cell, tag_of(incoming), incoming[1], self.kind == MIN)


cdef inline void add_moments(int64_t* cell, int64_t head, double mean, double squares) noexcept nogil:
    """Chan's pairwise update, into a cell of (head, mean, sum of squared distances)."""
    cdef double held = cell[0] >> 3, added = head >> 3, distance = mean - sc_real(cell[1])
    cdef double step = distance * added / (held + added)
    if cell[0]:
        mean = sc_real(cell[1]) + step
        squares = sc_real(cell[2]) + squares + distance * step * held
    cell[0], cell[1], cell[2] = counted(cell[0], head), sc_word(mean), sc_word(squares)


@cython.final
cdef class MomentStates(CellStates):
    """Variance and StdDev."""

    cdef Py_ssize_t fold_cached(self, BlockPart part, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef int64_t* cells = self.cell(0)
        cdef Py_ssize_t at
        cdef int64_t* cell
        cdef int tag
        cdef double real
        for at in range(start, stop):
            cell, tag = cells + 3 * part.rows[at], part.first.tags[at]
            if tag == NONE:
                continue
            if sc_unlikely(cell[0] == BOXED or not is_real(tag, part.first.words[at])):
                return at
            real = as_real(tag, part.first.words[at])
            add_moments(cell, 8, real, real - real)
        return stop

    cdef bint merge_cell(self, int64_t* cell, const int64_t* incoming) noexcept nogil:
        add_moments(cell, incoming[0], sc_real(incoming[1]), sc_real(incoming[2]))
        return True

    cdef int finish_cell(self, const int64_t* cell, int64_t* word) noexcept nogil:
        word[0] = 0
        if cell[0] >> 3 < 2:
            return NONE
        cdef double variance = sc_real(cell[2]) / ((cell[0] >> 3) - 1)
        word[0] = sc_word(sqrt(variance) if self.kind == STDDEV else variance)
        return FLOAT


cdef inline bint replaces(const int64_t* cell, int64_t time, int64_t place, bint first) noexcept nogil:
    return cell[0] == 0 or first == (time < cell[2] or time == cell[2] and place < cell[3])


@cython.final
cdef class EdgeStates(CellStates):
    """First and Last, in cells of (head, value, time, place)."""

    cdef Py_ssize_t fold_cached(self, BlockPart part, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t at
        for at in range(start, stop):
            if part.first.tags[at] == OBJECT or self.cell(part.rows[at])[0] == BOXED:
                return at
            self.fold_value(&part, at, part.first.words[at])
        return stop

    cdef inline void fold_value(self, const BlockPart* part, Py_ssize_t at, int64_t word) noexcept nogil:
        cdef int64_t* cell = self.cell(part.rows[at])
        cdef int64_t time = part.times[at] if part.times else 0
        if replaces(cell, time, part.places[at], self.kind == FIRST):
            cell[0], cell[1], cell[2], cell[3] = 8 | part.first.tags[at], word, time, part.places[at]

    cdef int fold(self, const BlockPart* part, object key_at) except -1:
        """The first pass records only the index of an object value. The second boxes the values that won."""
        cdef Py_ssize_t at
        cdef int64_t* cell
        if self.boxed:
            self.unbox_times(part)
        with nogil:
            for at in range(part.count):
                self.fold_value(part, at, at if part.first.tags[at] == OBJECT else part.first.words[at])
        for at in range(part.count):
            cell = self.cell(part.rows[at])
            if cell[0] == 8 | OBJECT and cell[1] == at:
                self.set_boxed(part.rows[at], (cell[2], cell[3], part_object(&part.first, at)))
        return 0

    cdef int unbox_times(self, const BlockPart* part) except -1:
        """Copy the time and place of each boxed state from its tuple into its cell, for comparing."""
        cdef Py_ssize_t at
        cdef int64_t* cell
        for at in range(part.count):
            cell = self.cell(part.rows[at])
            if cell[0] == BOXED:
                cell[2], cell[3], _ = self.state(part.rows[at])
        return 0

    cdef bint merge_cell(self, int64_t* cell, const int64_t* incoming) noexcept nogil:
        if replaces(cell, incoming[2], incoming[3], self.kind == FIRST):
            memmove(cell, incoming, 32)
        return True
