# Columns of states: what all have in common, and the one whose states are Python objects.

cdef object EMPTY = object()


cdef struct BlockPart:  # the part of a block that one call of `update` folds
    const int64_t* rows
    const uint8_t* tags  # NULL if the kernel takes no input
    const int64_t* words
    const int64_t* times  # NULL if records have none
    const int64_t* places
    Py_ssize_t count


cdef class States:
    cdef readonly object kernel
    cdef object create, merge_value, merge_combiners
    cdef int kind
    cdef Py_ssize_t length

    def __cinit__(self, kernel):
        self.kernel = kernel
        self.kind = kernel.kind
        self.create, self.merge_value = kernel.create, kernel.merge_value
        self.merge_combiners = kernel.merge_combiners

    def __len__(self):
        return self.length

    cdef int fold(self, const BlockPart* part, Values values, Py_ssize_t start, object key_at) except -1:
        raise NotImplementedError

    cdef int absorb(self, Ints rows, States other, Ints picks, object key_at) except -1:
        raise NotImplementedError

    def update(self, Ints rows not None, Values values, block, Py_ssize_t start, key_at):
        cdef BlockPart part = BlockPart(rows.items(), NULL, NULL, NULL, NULL, rows.length)
        cdef Ints times = block.times, places = block.places
        rows.check_rows(self.length)
        if values is None and self.kind != COUNT or places is None and self.kind in (FIRST, LAST):
            raise ValueError(f"the block lacks a column that {self.kernel.name} needs")
        if not rows.length:
            return
        if values is not None:
            check_range(start, start + rows.length, values.length)
            part.tags, part.words = values.tags() + start, values.words() + start
        if times is not None:
            check_range(start, start + rows.length, times.length)
            part.times = times.items() + start
        if places is not None:
            check_range(start, start + rows.length, places.length)
            part.places = places.items() + start
        self.fold(&part, values, start, key_at)

    def merge(self, Ints rows not None, States other not None, Ints picks not None, key_at):
        if other.kind != self.kind or rows.length != picks.length:
            raise ValueError("these columns cannot be merged")
        rows.check_rows(self.length)
        picks.check_rows(other.length)
        self.absorb(rows, other, picks, key_at)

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
        finish = self.kernel.finish
        try:
            return state if finish is None else finish(state)
        except Exception as error:
            raise records.kernel_failure(error, self.kernel, "finish", key_at(row))


@cython.final
cdef class ObjectStates(States):
    cdef list states
    cdef Py_ssize_t keep

    def __cinit__(self, kernel):
        self.states = []
        self.keep = kernel.keep

    def nbytes(self):
        return 8 * self.length + sampled_size(self.states)

    def resize(self, Py_ssize_t length):
        self.states.extend([EMPTY] * (length - self.length))
        self.length = len(self.states)

    cdef int fold(self, const BlockPart* part, Values values, Py_ssize_t start, object key_at) except -1:
        cdef Py_ssize_t at
        cdef int64_t row
        for at in range(part.count):
            row = part.rows[at]
            state, value = self.states[row], values.get(start + at)
            try:
                if self.kind != CUSTOM and self.fold_builtin(state, value, row):
                    continue
            except Exception as error:  # from a value's own __hash__ or __eq__
                raise self.fold_failure(error, state, key_at(row))
            self.states[row] = self.with_value(state, value, row, key_at)
        return 0

    cdef bint fold_builtin(self, object state, object value, int64_t row) except -1:
        """False leaves the value to the kernel's Python function."""
        if state is EMPTY and self.kind == TALLY:
            self.states[row] = {value: 1}
        elif state is EMPTY and self.kind != LARGEST:
            self.states[row] = [value] if self.kind == COLLECT else {value}
        elif self.kind == COLLECT and type(state) is list:
            (<list>state).append(value)
        elif self.kind == DISTINCT and type(state) is set:
            (<set>state).add(value)
        elif self.kind == TALLY and type(state) is dict:
            (<dict>state)[value] = (<dict>state).get(value, 0) + 1
        elif self.kind == LARGEST and type(state) is list and 0 < self.keep == len(<list>state):
            least = (<list>state)[self.keep - 1]  # nearly every value is smaller than this
            if type(value) is type(least) and type(value) in (int, float, str):
                return value <= least
            return value is None
        else:
            return False
        return True

    cdef int absorb(self, Ints rows, States other, Ints picks, object key_at) except -1:
        cdef list incoming = (<ObjectStates?>other).states
        cdef Py_ssize_t at
        cdef int64_t row
        for at in range(rows.length):
            row = rows.items()[at]
            self.states[row] = self.merged(self.states[row], incoming[picks.items()[at]], row, key_at)
        return 0

    def detach(self):
        copy = self.kernel.copy
        self.states = [copy(state) for state in self.states]

    def finish(self, key_at):
        cdef Values results = new_values(self.length)
        cdef bint as_is = self.kernel.finish is None
        cdef Py_ssize_t row
        for row in range(self.length):
            results.put(row, self.states[row] if as_is else self.finished(self.states[row], row, key_at))
        return results

    def store(self):
        return [], list(self.states)

    def load(self, stored):
        self.states = list(stored[1])
        self.length = len(self.states)
