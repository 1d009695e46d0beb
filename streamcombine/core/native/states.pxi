# What all columns of states have in common.

cdef object EMPTY = object()


cdef struct ValuesPart:  # a column of a block, from the first row that is being folded
    const uint8_t* tags  # NULL if the kernel takes no such column
    const int64_t* words
    const char* texts
    PyObject* values  # the caller keeps it alive
    Py_ssize_t start

cdef struct BlockPart:  # the part of a block that one call of `update` folds
    const int64_t* rows
    Py_ssize_t count
    ValuesPart first, second
    const int64_t* times  # NULL if records have none
    const int64_t* places


cdef inline ValuesPart part_of(Values values, Py_ssize_t start) noexcept nogil:
    cdef ValuesPart part = ValuesPart(NULL, NULL, NULL, <PyObject*>values, start)
    if values is not None:
        part.tags, part.words = values.tags() + start, values.words() + start
        part.texts = values.texts.buffer.data
    return part


cdef inline Lane part_lane(const ValuesPart* part, Py_ssize_t at) noexcept nogil:
    return value_lane(part.tags[at], part.words[at], part.texts)


cdef inline object part_object(const ValuesPart* part, Py_ssize_t at):
    return (<Values>part.values).get(part.start + at)


cdef inline object kernel_value(const BlockPart* part, Py_ssize_t at):
    """What a kernel's Python functions are given."""
    if part.second.tags:
        return part_object(&part.first, at), part_object(&part.second, at)
    return part_object(&part.first, at) if part.first.tags else 1


cdef class States:
    cdef readonly object kernel
    cdef object create, merge_value, merge_combiners, last_step
    cdef int kind
    cdef Py_ssize_t length

    def __cinit__(self, kernel):
        self.kernel = kernel
        self.kind = kernel.kind
        self.create, self.merge_value = kernel.create, kernel.merge_value
        self.merge_combiners, self.last_step = kernel.merge_combiners, kernel.finish

    def __len__(self):
        return self.length

    def resize(self, Py_ssize_t length):
        if length > self.length + 2 * LONG_LOOP:  # new memory is slow to touch
            with nogil:
                self.grow(length)
        elif length > self.length:
            self.grow(length)

    cdef int grow(self, Py_ssize_t length) except -1 nogil:
        """Add empty rows."""
        self.length = length
        return 0

    cdef Py_ssize_t fold_unboxed(self, const BlockPart* part, Py_ssize_t start) except -1 nogil:
        """Returns the index of the first value that needs Python. It touches only the rows that it folds."""
        return start

    cdef void prepare(self, Py_ssize_t count) noexcept nogil:
        """So many values are about to be folded."""

    cdef int fold_boxed(self, const BlockPart* part, Py_ssize_t at, object key_at) except -1:
        raise NotImplementedError

    cdef int fold(self, const BlockPart* part, object key_at) except -1:
        cdef Py_ssize_t at = 0
        # Python objects would stop the loop at once, so giving up the GIL would only cost.
        if part.count >= LONG_LOOP and not (part.first.tags and part_lane(&part.first, 0).tag == OBJECT):
            with nogil:
                self.prepare(part.count)
                at = self.fold_unboxed(part, 0)
        while (at := self.fold_unboxed(part, at)) < part.count:
            self.fold_boxed(part, at, key_at)
            at += 1
        return 0

    cdef int absorb(self, Ints rows, States other, Ints picks, object key_at) except -1:
        raise NotImplementedError

    @cython.final
    cdef int check_columns(self, Values values, Values seconds, bint has_places) except -1:
        if (
            values is None and self.kind != COUNT or not has_places and self.kind in (FIRST, LAST)
            or (seconds is not None) != bool(self.kernel.pair_names)
        ):
            raise ValueError(f"these are not the columns that {self.kernel.name} needs")
        return 0

    def update(self, Ints rows not None, Values values, block, Py_ssize_t start, key_at, Values seconds=None):
        cdef Ints times = block.times, places = block.places
        rows.check_rows(self.length)
        self.check_columns(values, seconds, places is not None)
        if not rows.length:
            return
        for column in (values, seconds, times, places):
            if column is not None:
                check_range(start, start + rows.length, len(column))
        cdef BlockPart part = BlockPart(
            rows.items(), rows.length, part_of(values, start), part_of(seconds, start), NULL, NULL
        )
        if times is not None:
            part.times = times.items() + start
        if places is not None:
            part.places = places.items() + start
        self.fold(&part, key_at)

    def merge(self, Ints rows not None, States other not None, Ints picks not None, key_at):
        if other.kind != self.kind or rows.length != picks.length:
            raise ValueError("these columns cannot be merged")
        rows.check_rows(self.length)
        picks.check_rows(other.length)
        self.absorb(rows, other, picks, key_at)

    cdef int release_row(self, int64_t row) except -1:
        return 0

    def release(self, Ints rows not None):
        cdef Py_ssize_t at
        rows.check_rows(self.length)
        for at in range(rows.length):
            self.release_row(rows.items()[at])

    cdef Py_ssize_t values_in(self, int64_t row) except -1:
        return 0

    def reach(self, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t items):
        cdef Py_ssize_t row
        check_range(start, stop, self.length)
        for row in range(start, start if isinstance(self, CellStates) else stop):
            items -= self.values_in(row)
            if items < 0:
                return max(row, start + 1)
        return stop

    def take(self, Ints picks not None):
        cdef States taken = type(self)(self.kernel)
        taken.resize(picks.length)
        taken.merge(counting(0, picks.length), self, picks, None)
        return taken

    # The kernel's Python functions. EMPTY is a row with no state yet. An exception gets a note with the key.
    cdef inline object with_value(self, object state, object value, int64_t row, object key_at):
        try:
            return self.create(value) if state is EMPTY else self.merge_value(state, value)
        except Exception as error:
            raise self.fold_failure(error, state, key_at(row))

    cdef object fold_failure(self, object error, object state, object key):
        return records.kernel_failure(error, self.kernel, "create" if state is EMPTY else "merge_value", key)

    cdef inline object merged(self, object state, object incoming, int64_t row, object key_at):
        if state is EMPTY or incoming is EMPTY:
            return incoming if state is EMPTY else state
        try:
            return self.merge_combiners(state, incoming)
        except Exception as error:
            raise records.kernel_failure(error, self.kernel, "merge_combiners", key_at(row))

    cdef object finished(self, object state, int64_t row, object key_at):
        try:
            return state if self.last_step is None else self.last_step(state)
        except Exception as error:
            raise records.kernel_failure(error, self.kernel, "finish", key_at(row))
