# The column of states that are Python objects.

cdef class ObjectStates(States):
    cdef list states  # it may be shorter than the column; see `pad`
    cdef Py_ssize_t keep
    cdef bint is_container  # whether `fold_builtin` knows the kernel

    def __cinit__(self, kernel):
        self.states = []
        self.keep = kernel.keep
        self.is_container = self.kind in (COLLECT, DISTINCT, TALLY, LARGEST, EXACT_QUANTILE)

    def nbytes(self):
        return 8 * self.length + sampled_size(self.states)

    cdef inline int pad(self) except -1:
        """Rows are added without the GIL, so they get their place in `states` only when it is needed."""
        if len(self.states) < self.length:
            self.states.extend([EMPTY] * (self.length - len(self.states)))
        return 0

    cdef object state(self, int64_t row):
        return self.states[row] if row < len(self.states) else EMPTY

    cdef int fold(self, const BlockPart* part, object key_at) except -1:
        cdef Py_ssize_t at
        self.pad()
        for at in range(part.count):
            self.fold_object(part, at, key_at)
        return 0

    @cython.final
    cdef inline int fold_object(self, const BlockPart* part, Py_ssize_t at, object key_at) except -1:
        cdef int64_t row = part.rows[at]
        state = self.states[row]
        if self.kind == LARGEST and self.falls_short(state, part, at):
            return 0
        value = kernel_value(part, at)
        try:
            if self.is_container and self.fold_builtin(state, value, row):
                return 0
        except Exception as error:  # from a value's own __hash__ or __eq__
            raise self.fold_failure(error, state, key_at(row))
        self.states[row] = self.with_value(state, value, row, key_at)
        return 0

    cdef bint falls_short(self, object state, const BlockPart* part, Py_ssize_t at) except -1:
        """Whether a value is too small to enter a full list of the largest, as nearly every value is."""
        if type(state) is not list or not 0 < self.keep == len(<list>state):
            return False
        least = (<list>state)[self.keep - 1]
        if part.second.tags and (type(least) is not tuple or len(<tuple>least) != 2):  # from a damaged file
            return False
        order = order_against(&part.first, at, least[0] if part.second.tags else least)
        return part.first.tags[at] == NONE or order == IS_LESS or order == IS_EQUAL and not part.second.tags

    cdef bint fold_builtin(self, object state, object value, int64_t row) except -1:
        """False leaves the value to the kernel's Python function."""
        if state is EMPTY and self.kind == TALLY:
            self.states[row] = {value: 1}
        elif state is EMPTY and self.kind == DISTINCT:
            self.states[row] = {value}
        elif type(state) is list and (self.kind == COLLECT or self.kind == EXACT_QUANTILE):
            if self.kind == COLLECT or value is not None:
                (<list>state).append(value)
        elif self.kind == DISTINCT and type(state) is set:
            (<set>state).add(value)
        elif self.kind == TALLY and type(state) is dict:
            (<dict>state)[value] = (<dict>state).get(value, 0) + 1
        else:
            return False
        return True

    cdef int absorb(self, Ints rows, States other, Ints picks, object key_at) except -1:
        cdef ObjectStates source = <ObjectStates?>other
        cdef Py_ssize_t at
        cdef int64_t row
        self.pad()
        for at in range(rows.length):
            row = rows.items()[at]
            self.states[row] = self.merged(self.states[row], source.state(picks.items()[at]), row, key_at)
        return 0

    cdef int release_row(self, int64_t row) except -1:
        if row < len(self.states):
            self.states[row] = EMPTY
        return 0

    cdef Py_ssize_t values_in(self, int64_t row) except -1:
        return values_held(self.kind, self.state(row))

    def detach(self):
        copy = self.kernel.copy
        self.states = [state if state is EMPTY else copy(state) for state in self.states]

    def finish(self, key_at):
        cdef Values results = new_values(self.length)
        cdef Py_ssize_t row
        for row in range(self.length):
            results.put(row, self.finished(self.state(row), row, key_at))
        return results

    def store(self):
        return [], [self.state(row) for row in range(self.length)]

    def load(self, stored):
        self.states = list(stored[1])
        self.length = len(self.states)


cdef int order_against(const ValuesPart* part, Py_ssize_t at, object other) except -1:
    """How a value compares with an object, if that needs none of a user's code; else 0."""
    cdef Lane given = part_lane(part, at)
    if given.tag == OBJECT or type(other) is DATE_TYPE or type(other) is DATETIME_TYPE:
        value = part_object(part, at)
        if type(value) is type(other) and (
            type(value) is DATE_TYPE or type(value) is DATETIME_TYPE and value.tzinfo is other.tzinfo
        ):
            return IS_LESS if value < other else IS_GREATER if value > other else IS_EQUAL
        return order_of(lane_of(value, None), lane_of(other, None))
    return order_of(given, lane_of(other, None))
