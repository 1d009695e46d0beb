# Folding each run of rows as soon as it is read, while it is in the processor's first cache.

@cython.final
cdef class SlotFeed:
    """One kernel's states, and the columns of the intake that it takes."""

    cdef States states
    cdef Values first, second
    cdef Py_ssize_t first_input, second_input  # their numbers


@cython.final
cdef class Folding:
    """Empties an intake's block into a ShareTable of core/shares.py. The table keeps this until a `cut`."""

    cdef Intake intake
    cdef KeyIndex index, pairs  # `pairs` is None unless time is cut into slices
    cdef Ints owners, starts, rows, found
    cdef Shortcuts shortcuts
    cdef CodedRows coded_rows
    cdef tuple feeds
    cdef Py_ssize_t feed_count
    cdef Keys block_keys
    cdef object key_at

    def __cinit__(self, Intake intake not None, table):
        cdef SlotFeed feed
        self.intake, self.key_at, self.rows = intake, table.key_at, new_ints(COLUMN_LANES)
        self.block_keys, self.found = intake.keys, new_ints(COLUMN_LANES)
        self.shortcuts = Shortcuts(len(intake.column_reader.key_parts or ()))
        self.index, self.pairs = table.index, table.pairs
        self.owners, self.starts = table.owners, table.starts
        if intake.keys.length or self.index is None or self.owners is None or self.starts is None:
            raise ValueError("this table cannot take the intake's rows")
        if (self.pairs is None) != (intake.grid is None):
            raise ValueError("the table and the intake must agree on slices")
        self.coded_rows = CodedRows(self.index)
        self.feeds = tuple([SlotFeed() for _ in table.slots])
        self.feed_count = len(self.feeds)
        for feed, states, slot in zip(self.feeds, table.columns, table.slots, strict=True):
            feed.states = <States?>states
            feed.first, feed.second = intake.values_of(slot.column), intake.values_of(slot.second)
            feed.first_input, feed.second_input = slot.column or 0, slot.second or 0
            feed.states.check_columns(feed.first, feed.second, intake.numbered)

    cdef inline Py_ssize_t held(self) noexcept nogil:
        return self.index.keys.length if self.pairs is None else self.pairs.keys.length

    cdef bint fold_vectors(self, ProgramReader reader, Py_ssize_t count) except -1 nogil:
        """Fold a run of rows from where the program left them, if all are kept and hold only numbers.

        False leaves the run to the intake's block.
        """
        cdef Picks picks = Picks(reader.picks.items(), reader.picks.length)
        cdef Py_ssize_t number
        cdef const Vector* vector
        cdef int role
        if self.intake.timed or self.intake.numbered or picks.count < count:
            return False
        for number in range(self.intake.input_count):
            vector = reader.output(FIRST_INPUT + number)
            role = (<InputColumn>self.intake.input_at(number)).role
            if not (vector and holds_numbers_for(role, vector, picks)):
                return False
        if reader.output(VERDICT).tag != BOOL or not self.look_up_lanes(reader, picks):
            return False
        for number in range(self.feed_count):
            self.fold_lanes(<SlotFeed>PyTuple_GET_ITEM(<PyObject*>self.feeds, number), reader, picks)
        return True

    cdef bint look_up_lanes(self, ProgramReader reader, Picks picks) except -1 nogil:
        cdef int64_t* rows = self.rows.items()
        cdef int64_t* found = self.found.items()
        cdef Py_ssize_t at
        if reader.has_coded_keys():
            return self.coded_rows.look_up(reader.output(KEY_OUTPUT), picks, rows) == picks.count
        if reader.key_parts is None:
            if self.index.dense.knows_all(word_keys(reader.output(KEY_OUTPUT), picks), rows):
                return True
        cdef Picks missed = picks
        self.shortcuts.find(self.index, reader, &missed, rows)
        self.intake.keys.length = reader.put_key_lanes(self.intake.keys, missed)
        cdef bint has_all = self.intake.keys.length == missed.count
        if has_all and missed.count:
            self.index.lookup_all(self.intake.keys, rows if missed.count == picks.count else found)
            for at in range(missed.count if missed.count < picks.count else 0):
                rows[missed.lanes[at]] = found[at]
            if not self.index.dense.span:
                self.shortcuts.learn(reader, missed, rows, self.index.keys.length)
        self.intake.forget_rows()
        return has_all

    cdef int fold_lanes(self, SlotFeed feed, ProgramReader reader, Picks picks) except -1 nogil:
        cdef const Vector* first = NULL
        cdef const Vector* second = NULL
        cdef BlockPart part = self.part_from(feed, 0, picks.count)
        if feed.first is not None:
            first = reader.output(FIRST_INPUT + feed.first_input)
            part.first.tags, part.first.words = first.tags, first.words
        if feed.second is not None:
            second = reader.output(FIRST_INPUT + feed.second_input)
            part.second.tags, part.second.words = second.tags, second.words
        cdef Py_ssize_t done = self.fold_leading(feed, &part)
        if done < picks.count:  # Python takes its values from the block's columns
            if first:
                put_values(feed.first, 0, AS_ANY, first, picks)
            if second:
                put_values(feed.second, 0, AS_ANY, second, picks)
        return self.fold_rest(feed, done, picks.count)

    cdef int fold_block(self, bint has_rows) except -1 nogil:
        """The block has at most COLUMN_LANES rows. With `has_rows`, its cells hold the rows of their keys."""
        cdef Py_ssize_t number, count = self.intake.keys.length
        if count:
            for number in range(count if has_rows else 0):
                self.rows.items()[number] = self.intake.keys.cells()[number].low
            if not has_rows:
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
        self.pairs.lookup_cells(KeyRun(cells, NULL, count), ANY_NUMBER, rows)
        for at in range(self.owners.length, self.pairs.keys.length):
            self.starts.append(self.pairs.keys.cells()[at].low)
            self.owners.append(self.pairs.keys.cells()[at].high)
        return 0

    cdef int fold_slot(self, SlotFeed feed, Py_ssize_t count) except -1 nogil:
        cdef BlockPart part = self.part_from(feed, 0, count)
        return self.fold_rest(feed, self.fold_leading(feed, &part), count)

    cdef Py_ssize_t fold_leading(self, SlotFeed feed, const BlockPart* part) except -1 nogil:
        if feed.states.length < self.held():
            feed.states.grow(self.held())
        return feed.states.fold_unboxed(part, 0)

    cdef int fold_rest(self, SlotFeed feed, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
        cdef BlockPart part
        if start < stop:
            part = self.part_from(feed, start, stop)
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


cdef Folding folding_into(table, Intake intake):
    cdef Folding folding = table.folding
    if folding is None or folding.block_keys is not intake.keys or intake.keys.length:
        folding = table.folding = Folding(intake, table)
    return folding
