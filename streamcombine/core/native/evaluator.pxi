# A program run over many records at once: each register is a vector, with a lane for each record.

cdef extern from "portable.h":
    PyObject* sc_plain_item(PyObject* owner, PyObject* key, Py_ssize_t* place)

cdef enum:
    SCRATCH_PER_LANE = 256


@cython.final
cdef class Evaluator:
    cdef Routine routine
    cdef Py_ssize_t capacity  # lanes in each vector
    cdef Vector* vectors  # a step may point its own at an operand's memory
    cdef Vector* homes  # each step's own memory
    cdef Lane* fixed  # the constants and globals, as they were last spread over the vectors
    cdef Py_ssize_t* places  # for each step, where its name stood in the last dict
    cdef int64_t* spare  # two vectors' worth of words
    cdef char* memory
    cdef char* text_memory
    cdef Scratch scratch
    cdef list pins, globals_read
    cdef bint has_pins
    cdef int coded_step  # one whose text may be left unloaded if it has codes; else 0
    cdef const ArrayView* views  # those of the Columns being read; NULL for Python records

    def __cinit__(self, Routine routine not None, Py_ssize_t capacity):
        cdef Py_ssize_t steps = routine.count, number, size = (capacity + 7) & ~7
        self.routine, self.capacity, self.pins = routine, capacity, []
        self.vectors = <Vector*>zeroed(2 * sizeof(Vector) * steps)
        self.homes = self.vectors + steps
        self.fixed = <Lane*>zeroed(sizeof(Lane) * steps)
        self.places = <Py_ssize_t*>zeroed(sizeof(Py_ssize_t) * steps)
        # A lane is a word, a pointer and a tag: 17 bytes. `spare` takes 16 more.
        self.memory = <char*>zeroed(size * (17 * steps + 16))
        if routine.makes_text:
            self.text_memory = <char*>sc_grown(NULL, 0, SCRATCH_PER_LANE * capacity)
        self.spare = <int64_t*>(self.memory + 17 * size * steps)
        for number in range(steps):
            self.homes[number].words = <int64_t*>(self.memory + 17 * size * number)
            self.homes[number].texts = <const char**>(self.homes[number].words + size)
            self.homes[number].tags = <uint8_t*>(self.homes[number].words + 2 * size)
            self.vectors[number] = self.homes[number]
            self.fixed[number].tag = UNSETTLED

    def __dealloc__(self):
        sc_free(self.vectors)
        sc_free(self.fixed)
        sc_free(self.places)
        sc_free(self.memory)
        sc_free(self.text_memory)

    cdef bint read_globals(self, bint for_columns) except -1:
        """True if any has changed. The earlier values stay alive meanwhile, so one address is one object."""
        cdef Routine routine = self.routine
        cdef Lane registers[MAX_STEPS]
        cdef Py_ssize_t number, at
        cdef bint has_changed = False
        if self.globals_read is not None and routine.constants_end == routine.globals_end:
            return False
        cdef list pins = []
        routine.prepare(registers, pins)
        for number in range(routine.arguments, routine.globals_end):
            if for_columns and registers[number].tag == OBJECT:
                unbox_plain_moment(registers + number)
            if not is_same_lane(registers[number], self.fixed[number]):
                has_changed, self.fixed[number] = True, registers[number]
                self.vectors[number].tag = registers[number].tag
                for at in range(self.capacity):
                    set_lane(self.vectors + number, at, registers[number])
        self.globals_read = pins
        return has_changed

    cdef inline bint is_fixed(self, const Vector* vector) noexcept nogil:
        """Whether its words are those of a constant or a global, and so all the same."""
        cdef Py_ssize_t number
        for number in range(self.routine.arguments, self.routine.globals_end):
            if vector.words == self.homes[number].words:
                return True
        return False

    cdef int only_output(self, Py_ssize_t number) noexcept:
        """The step of this output, if it is a field of the record itself that nothing else reads; else 0."""
        cdef const Instruction* steps = self.routine.steps
        cdef int64_t step = self.routine.outputs.items()[number], uses = 0
        cdef Py_ssize_t at
        if step < self.routine.globals_end or not steps[step].has_path or steps[step].operands[0] != 0:
            return 0
        for at in range(self.routine.outputs.length):
            uses += self.routine.outputs.items()[at] == step or self.routine.outputs.items()[at] < 0
        for at in range(self.routine.globals_end, self.routine.count):
            uses += step in (steps[at].operands[0], steps[at].operands[1], steps[at].operands[2])
        return step if uses == 1 else 0

    cdef inline int drop_pins(self) except -1 nogil:
        if self.has_pins:
            with gil:
                del self.pins[:]
                self.has_pins = False
        return 0

    cdef int run_on_records(self, list records) except -1:
        """`records` is the caller's own list, and outlives its use of the vectors."""
        cdef Py_ssize_t at, count = len(records)
        check_range(1, count, self.capacity)
        for at in range(count):
            record = records[at]
            if type(record) is dict or type(record) is tuple:
                set_lane(self.vectors, at, Lane(OBJECT, 0, <const char*><PyObject*>record))
            elif type(record) is MALFORMED:
                set_lane(self.vectors, at, FAILED_LANE)
            else:
                set_lane(self.vectors, at, lane_of(record, None))
        find_tag(self.vectors, count)
        self.views = NULL
        return self.run(0, count)

    cdef int run_on_columns(self, Columns columns, int64_t start, Py_ssize_t count) except -1 nogil:
        set_tag(self.vectors, STRUCT, count)
        if columns.views[0].form == SCANNED:
            memcpy(self.vectors.tags, columns.views[0].tags + start, count)
            find_tag(self.vectors, count)
        self.views = columns.views
        return self.run(start, count)

    cdef int run(self, int64_t start, Py_ssize_t count) except -1 nogil:
        cdef const Instruction* step
        cdef const Vector* a
        cdef Vector* out
        cdef int number
        self.scratch.free = self.scratch.end = self.text_memory
        if self.text_memory:
            self.scratch.end += SCRATCH_PER_LANE * self.capacity
        for number in range(self.routine.globals_end, self.routine.count):
            step, out = self.routine.steps + number, self.vectors + number
            a, out[0] = self.vectors + step.operands[0], self.homes[number]
            if step.has_path and self.views:
                self.reach_into_columns(number, start, count)
            elif step.has_path and a.tag == OBJECT and self.reach_into_plain(number, count):
                pass
            elif count > 1 and self.run_test(number, count):
                pass
            elif count == 1 or not on_uniform(
                step.op, a, self.vectors + step.operands[1], self.vectors + step.operands[2], out,
                self.spare, count
            ) and not self.run_around_nulls(number, count):
                self.run_lanes(number, count, -1)
        return 0

    cdef inline bint run_test(self, int number, Py_ssize_t count) noexcept nogil:
        cdef const Instruction* step = self.routine.steps + number
        cdef const Vector* a = self.vectors + step.operands[0]
        cdef const Vector* b = self.vectors + step.operands[1]
        if step.op == OP_TRUTH and a.tag == BOOL or step.skips_none and (
            b.tag == NONE or may_hold(a, NONE, count)
        ):
            return False
        return on_nullable(step.op, a, b, self.is_fixed(b), self.vectors + number, count)

    cdef bint run_around_nulls(self, int number, Py_ssize_t count) except -1 nogil:
        """Arithmetic on numbers among which some are None: all lanes in one loop, and then those again."""
        cdef const Instruction* step = self.routine.steps + number
        cdef Vector a = self.vectors[step.operands[0]], b = self.vectors[step.operands[1]]
        cdef Vector* out = self.vectors + number
        cdef Py_ssize_t at
        cdef Lane result
        if step.operand_count != 2 or a.tag != MIXED and b.tag != MIXED:
            return False
        a.tag, b.tag = only_tag(&a, count), only_tag(&b, count)
        if not (is_number(a.tag) and is_number(b.tag)):
            return False
        if not on_uniform_numbers(step.op, &a, &b, out, self.spare, count):
            return False
        for at in range(count):
            if sc_unlikely((a.tags[at] == NONE) | (b.tags[at] == NONE)):
                result = operate(step, lane_at(&a, at), lane_at(&b, at), lane_at(&a, at), &self.scratch)
                if result.tag == UNSETTLED:
                    return False
                set_lane(out, at, result)
        find_tag(out, count)
        return True

    cdef int run_lanes(self, int number, Py_ssize_t count, int done_tag) except -1 nogil:
        """Run a step lane by lane, skipping those whose first operand has `done_tag` (-1 skips none)."""
        cdef const Instruction* step = self.routine.steps + number
        cdef const Vector* a = self.vectors + step.operands[0]
        cdef const Vector* b = self.vectors + step.operands[1]
        cdef const Vector* c = self.vectors + step.operands[2]
        cdef Vector* out = self.vectors + number
        cdef Py_ssize_t at
        for at in range(count):
            if a.tags[at] != done_tag:
                set_lane(
                    out, at, operate(step, lane_at(a, at), lane_at(b, at), lane_at(c, at), &self.scratch)
                )
        if memchr(out.tags, UNSETTLED, max(count, 0)):
            with gil:
                self.has_pins = True
                for at in range(count):
                    if out.tags[at] == UNSETTLED:
                        set_lane(
                            out, at, settle(step, lane_at(a, at), lane_at(b, at), lane_at(c, at), self.pins)
                        )
        find_tag(out, count)
        return 0

    cdef bint is_folded_in_place(self, int number) noexcept nogil:
        """Whether a column goes straight to the loops of a table, which prefetch it as they go."""
        cdef const ArrayView* column = self.views + number
        cdef Py_ssize_t at
        for at in range(self.routine.outputs.length):
            if self.routine.outputs.items()[at] == number:
                return column.width == 8 and column.tag != TEXT and not column.validity
        return False

    cdef int reach_into_columns(self, int number, int64_t start, Py_ssize_t count) except -1 nogil:
        cdef const Instruction* step = self.routine.steps + number
        cdef bint may_be_absent = step.op == OP_GET or step.op == OP_PATH
        if self.views[number].form == SCANNED:
            load_scanned(self.views + number, start, self.vectors + number, count, not may_be_absent)
        elif self.views[number].form != NO_COLUMN:
            if not self.is_folded_in_place(number):
                prefetch_rows(self.views + number, start + count, count)
            if not (
                number == self.coded_step
                and load_codes(self.views + number, start, self.vectors + number, count)
            ):
                load_column(self.views + number, start, self.vectors + number, count)
        else:
            set_tag(self.vectors + number, ABSENT if may_be_absent else FAILED, count)
        if self.vectors[step.operands[0]].tag != STRUCT:
            memmove(self.homes[number].words, self.vectors[number].words, 8 * count)  # Arrow's are only read
            self.vectors[number].words = self.homes[number].words
            self.run_lanes(number, count, STRUCT)
            if may_hold(self.vectors + step.operands[0], OBJECT, count) or may_hold(
                self.vectors + step.operands[0], TEXT, count
            ):  # some lanes may now hold other text than their codes say
                self.vectors[number].codes = NULL
        return 0

    cdef bint reach_into_plain(self, int number, Py_ssize_t count) except -1 with gil:
        """Items of dicts and tuples, in two passes so that fetching them from memory overlaps.

        No Python code runs between the passes, so the first can borrow its references. Text that is not
        ASCII is encoded last, once every item is pinned.
        """
        cdef const Instruction* step = self.routine.steps + number
        cdef const char** owners = self.vectors[step.operands[0]].texts
        cdef Vector local = self.vectors[number]  # a copy, which stores to its lanes cannot change
        cdef Vector* out = &local
        cdef Py_ssize_t at
        cdef PyObject* item
        cdef PyObject* key = step.detail
        cdef Py_ssize_t place = self.places[number]
        cdef size_t size = 0
        if not SC_CAN_BORROW or step.op == OP_ATTRIBUTE or step.op == OP_GET and not step.by_name:
            return False
        for at in range(count):
            item = sc_plain_item(<PyObject*>owners[at], key, &place)
            if item == NULL:
                return False
            sc_prefetch(item)
            sc_prefetch(<char*>item + 56)  # the characters of a short text
            out.texts[at] = <const char*>item
        self.places[number] = place
        for at in range(count):
            item = <PyObject*>out.texts[at]
            out.tags[at] = plain_number(item, out.words + at)
            if out.tags[at] == OBJECT:
                if sc_is_ascii(item):
                    out.texts[at] = sc_ascii(item, &size)
                    out.tags[at], out.words[at] = TEXT, size
                    self.pins.append(<object>item)
                elif PyUnicode_CheckExact(<object>item):
                    out.tags[at] = UNSETTLED  # encoding it may raise, and so run the garbage collector
                    self.pins.append(<object>item)
                else:
                    set_lane(out, at, lane_of(<object>item, self.pins))
        for at in range(count if count > 0 and memchr(out.tags, UNSETTLED, count) else 0):
            if out.tags[at] == UNSETTLED:
                set_lane(out, at, lane_of(<object><PyObject*>out.texts[at], None))
        find_tag(self.vectors + number, count)
        return True


cdef inline bint is_same_lane(Lane a, Lane b) noexcept nogil:
    return a.tag == b.tag and a.word == b.word and (is_word(a.tag) or a.text == b.text)


cdef int unbox_plain_moment(Lane* given) except -1:
    """Columns hold dates and times as words, so one that is compared with them must be a word too."""
    moment = object_of(given[0])
    if type(moment) is DATE_TYPE or type(moment) is DATETIME_TYPE:
        tag, word = encoding.unbox(moment)
        if tag != OBJECT:
            given[0] = lane(tag, word)
    return 0
