# The unboxed loops of the kernels that take two values of each record. Each does the arithmetic of
# core/paired.py or core/ranking.py, in its order.

cdef inline void add_weighted(int64_t* cell, const int64_t* incoming) noexcept nogil:
    """Cells of (head, total, error, weight, error)."""
    cdef int at
    for at in range(0, 4, 2):
        cell[at + 2] = sc_word(sc_real(cell[at + 2]) + sc_real(incoming[at + 2]))
        add_real(cell + at, sc_real(incoming[at + 1]))


cdef inline void add_comoments(int64_t* cell, const int64_t* incoming) noexcept nogil:
    """Cells of (head, two means, two sums of squared distances, the sum of the distances' products)."""
    cdef double held = cell[0] >> 3, added = incoming[0] >> 3
    cdef double share = added / (held + added), weight = share * held
    cdef double x = sc_real(incoming[1]) - sc_real(cell[1]), y = sc_real(incoming[2]) - sc_real(cell[2])
    cell[0] = counted(cell[0], incoming[0])
    cell[1], cell[2] = sc_word(sc_real(cell[1]) + x * share), sc_word(sc_real(cell[2]) + y * share)
    cell[3] = sc_word(sc_real(cell[3]) + sc_real(incoming[3]) + x * x * weight)
    cell[4] = sc_word(sc_real(cell[4]) + sc_real(incoming[4]) + y * y * weight)
    cell[5] = sc_word(sc_real(cell[5]) + sc_real(incoming[5]) + x * y * weight)


cdef inline void add_weighted_pair(int64_t* cell, double value, double weight) noexcept nogil:
    cdef int64_t[5] alone = [8, sc_word(value * weight), 0, sc_word(weight), 0]
    if cell[0]:
        add_weighted(cell, alone)
    else:
        cell[0], cell[1], cell[3] = 8, alone[1], alone[3]


cdef inline void add_correlated_pair(int64_t* cell, double x, double y) noexcept nogil:
    cdef int64_t[6] alone = [8, sc_word(x), sc_word(y), sc_word(x - x), sc_word(y - y), 0]
    if cell[0]:
        add_comoments(cell, alone)
    else:
        cell[0], cell[1], cell[2], cell[3], cell[4] = 8, alone[1], alone[2], alone[3], alone[4]


@cython.final
cdef class PairedSumStates(CellStates):
    """A weighted Mean, and Correlation."""

    cdef Py_ssize_t fold_cached(self, BlockPart part, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef int64_t* cells = self.cell(0)
        cdef int64_t* cell
        cdef Py_ssize_t at, width = self.width
        cdef bint correlates = self.kind == CORRELATION
        cdef int first, second
        cdef double x, y
        for at in range(start, stop):
            cell, first, second = cells + width * part.rows[at], part.first.tags[at], part.second.tags[at]
            if first == NONE or second == NONE:
                continue
            if sc_unlikely(cell[0] == BOXED or not (
                is_real(first, part.first.words[at]) and is_real(second, part.second.words[at])
            )):
                return at
            x, y = as_real(first, part.first.words[at]), as_real(second, part.second.words[at])
            if correlates:
                add_correlated_pair(cell, x, y)
            else:
                add_weighted_pair(cell, x, y)
        return stop

    cdef inline bint merge_cell(self, int64_t* cell, const int64_t* incoming) noexcept nogil:
        if self.kind == CORRELATION:
            add_comoments(cell, incoming)
        else:
            add_weighted(cell, incoming)
        return True

    cdef int finish_cell(self, const int64_t* cell, int64_t* word) noexcept nogil:
        cdef double result
        word[0] = 0
        if self.kind == WEIGHTED_MEAN:
            if cell[0] == 0 or settled_real(cell + 2) == 0:
                return NONE
            result = settled_real(cell) / settled_real(cell + 2)
        else:
            if cell[0] >> 3 < 2 or sc_real(cell[3]) == 0 or sc_real(cell[4]) == 0:
                return NONE
            result = sc_real(cell[5]) / sqrt(sc_real(cell[3])) / sqrt(sc_real(cell[4]))
            result = 1 if result > 1 else -1 if result < -1 else result
        word[0] = sc_word(result)
        return FLOAT


@cython.final
cdef class RankedStates(CellStates):
    """Min(by=) and Max(by=), in cells of (head with the tag of `by`, `by`, the value's tag, the value).

    A boxed cell caches `by` as (BOXED, word, tag or BOXED), so most losers are turned away without Python.
    """

    cdef inline int verdict(self, Lane by, Lane best) noexcept nogil:
        """IS_GREATER if `by` wins, IS_LESS if it loses, IS_EQUAL for a tie, and 0 if only Python can tell."""
        cdef bint is_reversed = self.kind == MIN_BY and not is_nan(by) and not is_nan(best)
        return rank_order(best, by) if is_reversed else rank_order(by, best)

    cdef inline bint keep_best(self, int64_t* cell, Lane by, Lane value) noexcept nogil:
        cdef int verdict = IS_GREATER
        if cell[0] == BOXED:
            return is_word(cell[2]) and self.verdict(by, lane(cell[2], cell[1])) == IS_LESS
        if cell[0]:
            verdict = self.verdict(by, lane(tag_of(cell), cell[1]))
        if verdict == IS_EQUAL:
            verdict = tie_order(lane(cell[2] & 7, cell[3]), value)
        if verdict == IS_GREATER and is_word(by.tag) and is_word(value.tag):
            cell[0], cell[1], cell[2], cell[3] = 8 | by.tag, by.word, value.tag, value.word
            return True
        return verdict == IS_LESS or verdict == IS_EQUAL

    cdef Py_ssize_t fold_cached(self, BlockPart part, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t at
        for at in range(start, stop):
            if part.first.tags[at] != NONE and not self.keep_best(
                self.cell(part.rows[at]), part_lane(&part.first, at), part_lane(&part.second, at)
            ):
                return at
        return stop

    cdef int fold_boxed(self, const BlockPart* part, Py_ssize_t at, object key_at) except -1:
        cdef int64_t row = part.rows[at]
        cdef int wanted = IS_LESS if self.kind == MIN_BY else IS_GREATER, order = wanted
        cdef int opposite = IS_LESS + IS_GREATER - wanted
        cdef int64_t* cell = self.cell(row)
        if cell[0]:
            best, value = self.state(row)
            order = order_against(&part.first, at, best)
            if order == IS_EQUAL and type(value) is str:  # of two texts, the lesser wins a tie
                order = order_against(&part.second, at, value)
                order = wanted if order == IS_LESS else opposite if order == IS_GREATER else 0
        if order == wanted:
            self.set_boxed(row, kernel_value(part, at))
        elif order != opposite:
            CellStates.fold_boxed(self, part, at, key_at)
        if cell[0] == BOXED:
            cell[2] = unbox_number(self.boxed[row][0], cell + 1)
            cell[2] = BOXED if cell[2] == NONE else cell[2]
        return 0

    cdef bint merge_cell(self, int64_t* cell, const int64_t* incoming) noexcept nogil:
        return self.keep_best(cell, lane(tag_of(incoming), incoming[1]), lane(incoming[2] & 7, incoming[3]))

    cdef int finish_cell(self, const int64_t* cell, int64_t* word) noexcept nogil:
        word[0] = cell[3]
        return cell[2] & 7
