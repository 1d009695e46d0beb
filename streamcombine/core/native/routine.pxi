# A program as C instructions, and the steps that need Python's objects.
#
# `pins` is a list that keeps alive each object, and so each text, that a lane points to. Nothing here calls
# a user's function, but a dict or set may call a key's __eq__, so every reference is an owned one.

cdef extern from "portable.h":
    int sc_plain_attribute(object owner, object name, PyObject** found)
    bint sc_is_mapping_like(object owner)

cpdef enum:
    MAX_STEPS = 512
    MAX_STATE_WIDTH = 32

cdef tuple PLAIN_ZONES = (type(None), timezone, ZoneInfo)


cdef inline Lane lane_of(object value, list pins) except *:
    cdef Lane made = Lane(OBJECT, 0, NULL)
    cdef Py_ssize_t size = 0
    made.tag = unbox_number(value, &made.word)
    if made.tag != OBJECT:
        return made
    if value is True or value is False:
        return lane(BOOL, value is True)
    if pins is not None:
        pins.append(value)
    made.text = sc_utf8(value, &size) if type(value) is str else NULL
    return Lane(TEXT, size, made.text) if made.text else Lane(OBJECT, 0, <const char*><PyObject*>value)


cdef inline bint has_value(Lane a) noexcept nogil:
    """Whether `object_of` may make a result of it."""
    return is_word(a.tag) or a.tag == TEXT or a.tag == OBJECT and a.text != <const char*><PyObject*>EMPTY_DICT


cdef inline object object_of(Lane a):
    if a.tag == OBJECT:
        return <object><PyObject*>a.text
    if a.tag == BOOL:
        return a.word != 0
    return PyUnicode_DecodeUTF8(a.text, a.word, NULL) if a.tag == TEXT else box(a.tag, a.word)


cdef Lane reach(const Instruction* step, object owner, list pins) except *:
    cdef int op = step.op, outcome
    cdef PyObject* attribute = NULL
    cdef Lane missing = lane(ABSENT, 0) if op == OP_GET or op == OP_PATH else FAILED_LANE
    key = <object>step.detail
    if type(owner) is dict and op != OP_ATTRIBUTE:
        found = sc_dict_item(owner, key, EMPTY)
        return missing if found is EMPTY else lane_of(found, pins)
    if op == OP_GET or op == OP_ITEM and step.by_name:
        return FAILED_LANE
    if not step.by_name:
        if type(owner) is not tuple and type(owner) is not list and type(owner) is not str:
            return FAILED_LANE
        return lane_of(owner[key], pins) if -len(owner) <= key < len(owner) else missing
    if op != OP_ATTRIBUTE and sc_is_mapping_like(owner) or op == OP_PATH and key.startswith("__"):
        return FAILED_LANE
    outcome = sc_plain_attribute(owner, key, &attribute)
    if outcome <= 0:
        return missing if outcome == 0 else FAILED_LANE
    found = <object>attribute
    Py_DECREF(found)
    return lane_of(found, pins)


cdef inline bint is_container(object value):
    return type(value) in (dict, set, frozenset, tuple, list)


cdef bint may_call_eq(object container) except -1:
    """Whether a search of it would compare with a member whose __eq__ may be a user's."""
    if type(container) is list or type(container) is tuple:
        for member in container:
            if not (type(member) in (str, int, float, bool) or member is None):
                return True
    return False


cdef bint is_plain_moment(object value) except -1:
    """Whether it is a date or a datetime whose zone runs none of a user's code."""
    return type(value) is DATE_TYPE or type(value) is DATETIME_TYPE and type(value.tzinfo) in PLAIN_ZONES


cdef Lane settle_or_raise(const Instruction* step, const Lane* operands, list pins) except *:
    cdef int op = step.op, at
    cdef Lane a = operands[0], given
    detail = <object>step.detail
    if op == OP_CONSTANT:
        return lane_of(detail, None)
    if op == OP_CELL:
        return lane_of(detail.cell_contents, pins)
    if op == OP_GLOBAL:
        found = sc_dict_item((<tuple>detail)[0], (<tuple>detail)[2], EMPTY)
        return lane_of((<tuple>detail)[1][(<tuple>detail)[2]] if found is EMPTY else found, pins)
    if op in (OP_ITEM, OP_GET, OP_ATTRIBUTE, OP_FIELD, OP_PATH):
        return reach(step, object_of(a), pins)
    if op == OP_IS_SEQUENCE:
        owner = object_of(a)
        is_right_type = type(owner) is tuple or type(owner) is list and not operands[2].word
        return lane(BOOL, is_right_type and (operands[1].tag == NONE or len(owner) == operands[1].word))
    # Only built-in functions are called, and only on built-in types, so that nothing has an effect.
    cdef bint takes_containers = op in (OP_LOOK_UP, OP_CONTAINS, OP_LEN, OP_TRUTH, OP_NOT)
    arguments = []
    for at in range(step.operand_count):
        given = operands[at]
        if given.tag == OBJECT and not (is_comparison(op) and is_plain_moment(object_of(given))):
            if not is_container(object_of(given)) or not (
                takes_containers if at == 0 else op == OP_STARTS_WITH or op == OP_ENDS_WITH
            ) or op == OP_CONTAINS and may_call_eq(object_of(given)):
                return FAILED_LANE
        elif not has_value(given) or takes_containers and given.tag == FLOAT and isnan(sc_real(given.word)):
            return FAILED_LANE  # a container finds a NaN by identity
        arguments.append(object_of(given))
    return lane_of(detail(*arguments), pins)


cdef Lane settle(const Instruction* step, Lane a, Lane b, Lane c, list pins) except *:
    """The result of a step that `operate` left UNSETTLED."""
    cdef Lane operands[3]
    operands[0], operands[1], operands[2] = a, b, c
    try:
        return settle_or_raise(step, operands, pins)
    except Exception:
        return FAILED_LANE


cdef inline bint on_usual_numbers(int op, const Lane* a, const Lane* b, Lane* out) noexcept nogil:
    """The commonest steps of a fold, for two floats or two integers. False leaves a step to `operate`."""
    cdef double x = sc_real(a.word), y = sc_real(b.word)
    cdef int64_t total = 0
    if a.tag != b.tag or a.tag != FLOAT and a.tag != INT:
        return False
    if op == OP_ADD:
        if a.tag == INT and sc_add_overflows(a.word, b.word, &total):
            return False
        out.tag, out.word = a.tag, sc_word(x + y) if a.tag == FLOAT else total
    elif op == OP_LESS:
        out.tag, out.word = BOOL, x < y if a.tag == FLOAT else a.word < b.word
    elif op == OP_GREATER:
        out.tag, out.word = BOOL, x > y if a.tag == FLOAT else a.word > b.word
    elif op == OP_LEAST:
        out.tag, out.word = a.tag, b.word if (y < x if a.tag == FLOAT else b.word < a.word) else a.word
    elif op == OP_GREATEST:
        out.tag, out.word = a.tag, b.word if (y > x if a.tag == FLOAT else b.word > a.word) else a.word
    else:
        return False
    return True


@cython.final
cdef class Routine:
    """It never changes once made, so threads may share it. Each brings its own registers."""

    cdef Instruction* steps
    cdef Lane* constants  # the registers up to `constants_end`
    cdef int count, arguments, constants_end, globals_end
    cdef Ints outputs  # the registers of the outputs that are no tuples; -1 for those that are
    cdef list kept  # the steps, whose details the instructions borrow, and what `constants` point to
    cdef bint makes_text

    def __cinit__(self, program):
        cdef Instruction* step
        cdef int at, number
        self.kept, self.count, self.arguments = list(program.steps), len(program.steps), program.arguments
        self.constants_end, self.globals_end = program.constants_end, program.globals_end
        check_range(self.arguments, self.constants_end, self.globals_end)
        check_range(self.globals_end, self.count, MAX_STEPS)
        self.steps = <Instruction*>zeroed(sizeof(Instruction) * self.count + 1)
        self.constants = <Lane*>zeroed(sizeof(Lane) * self.constants_end + 1)
        for number in range(self.count):
            op, operands, detail, skips_none, path = self.kept[number]
            step = self.steps + number
            step.op, step.operand_count, step.detail = op, len(operands), <PyObject*>detail
            step.skips_none, step.by_name, step.has_path = skips_none, type(detail) is str, path is not None
            check_range(0, step.operand_count, 3)
            for at in range(3 if operands else 0):
                step.operands[at] = operands[at if at < step.operand_count else 0]
                check_range(0, step.operands[at], number - 1)
            self.makes_text |= step.op in (OP_ADD, OP_LOWER, OP_UPPER)
        self.outputs = Ints.of([output if type(output) is int else -1 for output in program.outputs])
        for output in program.outputs:
            (<Ints>Ints.of([output] if type(output) is int else output)).check_rows(self.count)
        self.run(self.constants, self.arguments, self.constants_end, self.kept)

    def __dealloc__(self):
        sc_free(self.steps)
        sc_free(self.constants)

    cdef int run(self, Lane* registers, int start, int stop, list pins) except -1:
        cdef const Instruction* step
        cdef Lane a = lane(NONE, 0), b = a, c = a
        while start < stop:
            step = self.steps + start
            if step.operand_count:
                a, b, c = (
                    registers[step.operands[0]], registers[step.operands[1]], registers[step.operands[2]]
                )
                registers[start] = operate(step, a, b, c, NULL)
            if not step.operand_count or registers[start].tag == UNSETTLED:
                registers[start] = FAILED_LANE if step.op == OP_FAIL else settle(step, a, b, c, pins)
            start += 1
        return 0

    cdef int prepare(self, Lane* registers, list pins) except -1:
        """Set the constants, and read the globals as they are now."""
        memcpy(registers, self.constants, sizeof(Lane) * self.constants_end)
        return self.run(registers, self.constants_end, self.globals_end, pins)

    cdef inline bint run_unboxed(self, Lane* registers) noexcept nogil:
        """Run the steps that depend on the arguments. False if one needs Python."""
        cdef const Instruction* step = self.steps + self.globals_end
        cdef const Instruction* end = self.steps + self.count
        cdef Lane* out = registers + self.globals_end
        cdef const Lane* a
        cdef const Lane* b
        while step < end:
            a, b = registers + step.operands[0], registers + step.operands[1]
            if step.op == OP_SELECT and a.tag == BOOL:
                a = registers + step.operands[2 - a.word]
                out.tag, out.word, out.text = a.tag, a.word, a.text
            elif not on_usual_numbers(step.op, a, b, out):
                out[0] = operate(step, a[0], b[0], registers[step.operands[2]], NULL)
                if out.tag == UNSETTLED:
                    return False
            step, out = step + 1, out + 1
        return True


cdef Routine routine_of(program):
    if program.loaded is None:
        program.loaded = Routine(program)
    return program.loaded
