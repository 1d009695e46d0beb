# The states of a kernel whose three functions were translated.
#
# A row is a few words of tags, one byte for the row and one for each part of its state, and then a word for
# each part. A part that is text is held in `objects`, as is a state of another shape.

cdef enum:  # the first byte of a row
    ROW_EMPTY, ROW_OF_WORDS, ROW_WITH_OBJECTS, ROW_BOXED


@cython.final
cdef class ProgramStates(States):
    cdef Buffer buffer
    cdef Routine creating, adding, merging
    cdef object container
    cdef Py_ssize_t width, tag_words
    cdef list objects  # `width` for each row, from when one is first needed

    def __cinit__(self, kernel):
        create, merge_value, merge_combiners, self.container, self.width = kernel.translation.programs
        self.creating, self.adding = routine_of(create), routine_of(merge_value)
        self.merging = routine_of(merge_combiners)
        check_range(1, self.width, MAX_STATE_WIDTH)
        self.tag_words = self.width // 8 + 1
        self.objects = []

    def __dealloc__(self):
        sc_free(self.buffer.data)

    cdef inline uint8_t* tags(self, int64_t row) noexcept nogil:
        return <uint8_t*>self.buffer.data + 8 * row * (self.tag_words + self.width)

    cdef inline int64_t* words(self, int64_t row) noexcept nogil:
        return <int64_t*>self.tags(row) + self.tag_words

    def nbytes(self):
        return (
            8 * (self.length * (self.tag_words + self.width) + len(self.objects)) + sampled_size(self.objects)
        )

    cdef int grow(self, Py_ssize_t length) except -1 nogil:
        reserve(&self.buffer, 8 * length * (self.tag_words + self.width))
        memset(self.tags(self.length), 0, self.tags(length) - self.tags(self.length))
        self.length = length
        return 0

    cdef int hold(self, int64_t row, Py_ssize_t part, object value) except -1:
        if len(self.objects) < self.length * self.width:
            self.objects.extend([None] * (self.length * self.width - len(self.objects)))
        self.objects[row * self.width + part] = value
        return 0

    cdef object state(self, int64_t row):
        cdef const uint8_t* tags = self.tags(row)
        if tags[0] == ROW_EMPTY or tags[0] == ROW_BOXED:
            return EMPTY if tags[0] == ROW_EMPTY else self.objects[row * self.width]
        parts = [
            object_of(lane(tags[1 + at], self.words(row)[at])) if is_word(tags[1 + at])
            else self.objects[row * self.width + at]
            for at in range(self.width)
        ]
        return parts[0] if self.container is None else parts if self.container is list else tuple(parts)

    cdef int set_state(self, int64_t row, object state, bint is_ours) except -1:
        """A list is split into parts only if it `is_ours`. One from a user's function may be shared."""
        cdef Lane parts[MAX_STATE_WIDTH]
        cdef Py_ssize_t at
        cdef bint fits = self.container is None or (
            type(state) is self.container and len(state) == self.width
            and (is_ours or self.container is tuple)
        )
        for at in range(self.width if fits else 0):
            parts[at] = lane_of(state if self.container is None else state[at], None)
            fits &= parts[at].tag != OBJECT
        if not fits:
            self.hold(row, 0, state)
            self.tags(row)[0] = ROW_BOXED
            return 0
        self.tags(row)[0] = ROW_OF_WORDS
        for at in range(self.width):
            self.set_part(row, at, parts[at], state if self.container is None else state[at])
        return 0

    cdef inline int set_part(self, int64_t row, Py_ssize_t at, Lane part, object value) except -1:
        self.tags(row)[1 + at], self.words(row)[at] = part.tag, part.word
        if not is_word(part.tag):
            self.hold(row, at, value)
            self.tags(row)[0] = ROW_WITH_OBJECTS
        return 0

    cdef inline void load_words(self, int64_t row, Lane* registers) noexcept nogil:
        cdef const uint8_t* tags = self.tags(row)
        cdef const int64_t* words = self.words(row)
        cdef Py_ssize_t at
        for at in range(self.width):
            registers[at].tag, registers[at].word = tags[1 + at], words[at]

    cdef int load_parts(self, int64_t row, Lane* registers, list pins) except -1:
        cdef Py_ssize_t at
        self.load_words(row, registers)
        for at in range(self.width):
            if not is_word(registers[at].tag):
                registers[at] = lane_of(self.objects[row * self.width + at], pins)
        return 0

    cdef inline bint store_words(self, int64_t row, Routine routine, const Lane* registers) noexcept nogil:
        """False, with the row as it was, unless the routine succeeded and gave only words."""
        cdef const int64_t* outputs = routine.outputs.items()
        cdef uint8_t* tags = self.tags(row)
        cdef int64_t* words = self.words(row)
        cdef Py_ssize_t at, width = self.width
        for at in range(width + 1):
            if not is_word(registers[outputs[at]].tag):
                return False
        tags[0] = ROW_OF_WORDS
        for at in range(width):
            tags[1 + at], words[at] = registers[outputs[1 + at]].tag, registers[outputs[1 + at]].word
        return True

    cdef bint run_on(self, int64_t row, Routine routine, Lane* registers, list pins) except -1:
        """Run a routine whose arguments are set, and store what it gives. False leaves the row as it was."""
        cdef const int64_t* outputs = routine.outputs.items()
        cdef Py_ssize_t at
        cdef Lane part
        routine.run(registers, routine.globals_end, routine.count, pins)
        for at in range(self.width + 1):
            part = registers[outputs[at]]
            if not has_value(part) or part.tag == OBJECT:
                return False
        cdef bint had_parts = self.tags(row)[0] != ROW_EMPTY
        self.tags(row)[0] = ROW_OF_WORDS
        for at in range(self.width):
            part = registers[outputs[1 + at]]
            if is_word(part.tag):
                self.set_part(row, at, part, None)
            elif had_parts and is_same_lane(part, registers[at]):
                self.tags(row)[0] = ROW_WITH_OBJECTS  # the part is unchanged, so no object is made
            else:
                self.set_part(row, at, part, object_of(part))
        return True

    cdef Py_ssize_t fold_words(
        self, const BlockPart* part, Py_ssize_t start, Lane* creating, Lane* adding
    ) noexcept nogil:
        """Returns where it met something that needs Python."""
        cdef Py_ssize_t at, prefetch_until = part.count - LOOKAHEAD if self.length >= CACHED_KEYS else 0
        cdef int64_t row
        cdef Lane* values
        cdef int form
        for at in range(start, part.count):
            if at < prefetch_until:
                sc_prefetch(self.tags(part.rows[at + LOOKAHEAD]))
            row = part.rows[at]
            form = self.tags(row)[0]
            values = creating if form == ROW_EMPTY else adding + self.width
            values.tag, values.word = part.first.tags[at], part.first.words[at]
            if values.tag == OBJECT:
                return at
            if form == ROW_OF_WORDS:
                self.load_words(row, adding)
                if not (self.adding.run_unboxed(adding) and self.store_words(row, self.adding, adding)):
                    return at
            elif form != ROW_EMPTY or not self.creating.run_unboxed(creating):
                return at
            elif not self.store_words(row, self.creating, creating):
                return at
        return part.count

    cdef bint fold_objects(
        self, const BlockPart* part, Py_ssize_t at, Lane* creating, Lane* adding
    ) except -1:
        cdef int64_t row = part.rows[at]
        cdef bint is_new = self.tags(row)[0] == ROW_EMPTY
        cdef Lane* given = creating if is_new else adding + self.width
        cdef list pins = []
        given[0] = part_lane(&part.first, at)
        if given.tag == OBJECT:
            given[0] = lane_of(part_object(&part.first, at), pins)
        if is_new:
            return self.run_on(row, self.creating, creating, pins)
        self.load_parts(row, adding, pins)
        return self.run_on(row, self.adding, adding, pins)

    cdef int fold(self, const BlockPart* part, object key_at) except -1:
        cdef Lane creating[MAX_STEPS]
        cdef Lane adding[MAX_STEPS]
        cdef Py_ssize_t at = 0
        cdef int64_t row
        cdef list globals_read = None  # until they are read, and again once Python code may have rebound them
        while at < part.count:
            row = part.rows[at]
            if self.tags(row)[0] != ROW_BOXED:
                if globals_read is None:
                    globals_read = []
                    self.creating.prepare(creating, globals_read)
                    self.adding.prepare(adding, globals_read)
                if at == 0 and part.count >= LONG_LOOP and part.first.tags[0] != OBJECT:
                    with nogil:
                        at = self.fold_words(part, at, creating, adding)
                at = self.fold_words(part, at, creating, adding)
                if at == part.count:
                    break
                row = part.rows[at]
            if self.tags(row)[0] == ROW_BOXED or not self.fold_objects(part, at, creating, adding):
                value = kernel_value(part, at)
                self.set_state(row, self.with_value(self.state(row), value, row, key_at), False)
                globals_read = None
            at += 1
        return 0

    cdef int absorb(self, Ints rows, States other, Ints picks, object key_at) except -1:
        cdef ProgramStates source = <ProgramStates?>other
        cdef Lane registers[MAX_STEPS]
        cdef Py_ssize_t at
        cdef int64_t row, pick
        cdef int form, incoming
        cdef list globals_read = None, pins
        if source.width != self.width:
            raise ValueError("these columns cannot be merged")
        for at in range(rows.length):
            row, pick = rows.items()[at], picks.items()[at]
            form, incoming = self.tags(row)[0], source.tags(pick)[0]
            if incoming == ROW_EMPTY:
                continue
            if form == ROW_EMPTY:
                if incoming == ROW_OF_WORDS:
                    memcpy(self.tags(row), source.tags(pick), 8 * (self.tag_words + self.width))
                else:
                    self.set_state(row, source.state(pick), incoming != ROW_BOXED)
                continue
            if form != ROW_BOXED and incoming != ROW_BOXED:
                if globals_read is None:
                    globals_read = []
                    self.merging.prepare(registers, globals_read)
                pins = None if form == ROW_OF_WORDS and incoming == ROW_OF_WORDS else []
                self.load_parts(row, registers, pins)
                source.load_parts(pick, registers + self.width, pins)
                if pins is None and self.merging.run_unboxed(registers):
                    if self.store_words(row, self.merging, registers):
                        continue
                if self.run_on(row, self.merging, registers, pins or []):
                    continue
            self.set_state(row, self.merged(self.state(row), source.state(pick), row, key_at), False)
            globals_read = None
        return 0

    def detach(self):
        cdef Py_ssize_t row
        for row in range(self.length if self.objects else 0):
            if self.tags(row)[0] == ROW_BOXED:
                self.hold(row, 0, self.kernel.copy(self.state(row)))

    def finish(self, key_at):
        cdef Values results = new_values(self.length)
        cdef Py_ssize_t row
        for row in range(self.length):
            results.put(row, self.finished(self.state(row), row, key_at))
        return results

    def store(self):
        """As objects, so that states are stored alike whether or not the functions were translated."""
        return [], [self.state(row) for row in range(self.length)]

    def load(self, stored):
        cdef Py_ssize_t row
        states = list(stored[1])
        self.length, self.objects = 0, []
        self.resize(len(states))
        for row in range(self.length):
            self.set_state(row, states[row], True)
