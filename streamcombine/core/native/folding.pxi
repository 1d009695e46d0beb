# Folding each run of rows as soon as it is read, while it is in the processor's first cache.

@cython.final
cdef class SlotFeed:
    """One kernel's states, and the columns of the intake that it takes."""

    cdef States states
    cdef Values first, second


@cython.final
cdef class Folding:
    """Empties an intake's block into a ShareTable of core/shares.py. It lasts for one call of `read_unboxed`."""

    cdef Intake intake
    cdef KeyIndex index, pairs  # `pairs` is None unless time is cut into slices
    cdef Ints owners, starts, rows
    cdef tuple feeds
    cdef Py_ssize_t feed_count
    cdef object key_at

    def __cinit__(self, Intake intake not None, table):
        cdef SlotFeed feed
        self.intake, self.key_at, self.rows = intake, table.key_at, new_ints(COLUMN_LANES)
        self.index, self.pairs, self.owners, self.starts = table.index, table.pairs, table.owners, table.starts
        if intake.keys.length or self.index is None or self.owners is None or self.starts is None:
            raise ValueError("this table cannot take the intake's rows")
        if (self.pairs is None) != (intake.grid is None):
            raise ValueError("the table and the intake must agree on slices")
        self.feeds = tuple([SlotFeed() for _ in table.slots])
        self.feed_count = len(self.feeds)
        for feed, states, slot in zip(self.feeds, table.columns, table.slots, strict=True):
            feed.states = <States?>states
            feed.first, feed.second = intake.values_of(slot.column), intake.values_of(slot.second)
            feed.states.check_columns(feed.first, feed.second, intake.numbered)

    cdef inline Py_ssize_t held(self) noexcept nogil:
        return self.index.keys.length if self.pairs is None else self.pairs.keys.length

    cdef int fold_block(self) except -1 nogil:
        """The block has at most COLUMN_LANES rows."""
        cdef Py_ssize_t number, count = self.intake.keys.length
        if count:
            self.index.lookup_all(self.intake.keys, self.rows.items())
            if self.pairs is not None:
                self.pair_with_slices(count)
            for number in range(self.feed_count):
                self.fold_slot(<SlotFeed>PyTuple_GET_ITEM(<PyObject*>self.feeds, number), count)
        self.intake.forget_rows()
        return 0

    cdef int pair_with_slices(self, Py_ssize_t count) except -1 nogil:
        """Replace the row of each key with the row of that key in its slice. The keys' cells are reused."""
        cdef Cell* cells = self.intake.keys.cells()
        cdef const int64_t* times = self.intake.times.items()
        cdef int64_t* rows = self.rows.items()
        cdef int64_t start = 0, end = 0
        cdef Py_ssize_t at
        for at in range(count):
            if not start <= times[at] < end:
                self.intake.grid.move_to(times[at])
                start, end = self.intake.grid.start, self.intake.grid.end
            cells[at] = Cell(start, rows[at])
        self.pairs.lookup_cells(cells, NULL, count, ANY_NUMBER, rows)
        for at in range(self.owners.length, self.pairs.keys.length):
            self.starts.append(self.pairs.keys.cells()[at].low)
            self.owners.append(self.pairs.keys.cells()[at].high)
        return 0

    cdef int fold_slot(self, SlotFeed feed, Py_ssize_t count) except -1 nogil:
        cdef BlockPart part = self.part_from(feed, 0, count)
        if feed.states.length < self.held():
            feed.states.grow(self.held())
        cdef Py_ssize_t done = feed.states.fold_unboxed(&part, 0)
        if done < count:
            part = self.part_from(feed, done, count)
            with gil:
                feed.states.fold(&part, self.key_at)
        return 0

    cdef inline BlockPart part_from(self, SlotFeed feed, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef BlockPart part = BlockPart(
            self.rows.items() + start, stop - start, part_of(feed.first, start), part_of(feed.second, start),
            NULL, NULL,
        )
        if self.intake.timed:
            part.times = self.intake.times.items() + start
        if self.intake.numbered:
            part.places = self.intake.places.items() + start
        return part
