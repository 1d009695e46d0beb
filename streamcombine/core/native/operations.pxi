# The operations of core/program.py on single values. Each gives exactly what Python would, or FAILED, or
# UNSETTLED to have the step's Python function called.

cpdef enum:  # Op of core/program.py
    OP_ARGUMENT, OP_CONSTANT, OP_FAIL, OP_GLOBAL, OP_CELL, OP_ITEM, OP_GET, OP_ATTRIBUTE, OP_FIELD, OP_PATH
    OP_DEFAULT, OP_AFTER, OP_SELECT, OP_IS_SEQUENCE, OP_IS, OP_TRUTH, OP_NOT, OP_BOTH, OP_EITHER, OP_LESS
    OP_AT_MOST, OP_EQUAL, OP_UNEQUAL, OP_AT_LEAST, OP_GREATER, OP_LEAST, OP_GREATEST, OP_ADD
    OP_SUBTRACT, OP_MULTIPLY, OP_DIVIDE, OP_FLOOR_DIVIDE, OP_MODULO, OP_POWER, OP_BIT_AND, OP_BIT_OR
    OP_BIT_XOR, OP_SHIFT_LEFT, OP_SHIFT_RIGHT, OP_NEGATE, OP_PLUS, OP_INVERT, OP_ABS, OP_TO_INT
    OP_TO_FLOAT, OP_ROUND, OP_FLOOR, OP_CEIL, OP_FABS, OP_SQRT, OP_LOG, OP_EXP, OP_LEN, OP_CONTAINS
    OP_STARTS_WITH, OP_ENDS_WITH, OP_LOWER, OP_UPPER, OP_STRIP, OP_SPLIT_AT, OP_CALL, OP_LOOK_UP

cdef enum:  # tags that only programs have
    ABSENT = 11
    STRUCT = 12  # a row, a struct cell of Arrow or a scanned JSON container, which exists only as its columns
    FAILED = 13
    UNSETTLED = 14

cdef enum:  # how two values compare
    IS_LESS = 1
    IS_EQUAL = 2
    IS_GREATER = 4
    IS_UNORDERED = 8  # one is a NaN
    IS_UNLIKE = 16  # they are unequal, and ordering them would raise

cdef struct Scratch:  # room for the text that operations make
    char* free
    char* end

cdef struct Instruction:  # a Step of core/program.py
    int op, operand_count
    int operands[3]
    bint skips_none, by_name, has_path
    PyObject* detail  # the program keeps it alive

cdef object EMPTY_DICT = programs.EMPTY_DICT
cdef Lane FAILED_LANE = Lane(FAILED, 0, NULL)
cdef double WORD_LIMIT = 9223372036854775808.0


cdef inline Lane lane(int tag, int64_t word) noexcept nogil:
    return Lane(tag, word, NULL)


cdef inline Lane real_lane(double real) noexcept nogil:
    return Lane(FLOAT, sc_word(real), NULL)


cdef inline Lane whole_lane(double real) noexcept nogil:
    return lane(INT, <int64_t>real) if -WORD_LIMIT <= real < WORD_LIMIT else FAILED_LANE


cdef inline bint is_whole(int tag) noexcept nogil:
    return tag == INT or tag == BOOL


cdef inline bint is_number(int tag) noexcept nogil:
    return tag == INT or tag == FLOAT or tag == BOOL


cdef inline bint is_comparison(int op) noexcept nogil:
    return op in (OP_LESS, OP_AT_MOST, OP_EQUAL, OP_UNEQUAL, OP_AT_LEAST, OP_GREATER)


cdef inline int truth_of(Lane a) noexcept nogil:
    """1 or 0; or -1 if it takes more than the lane to tell."""
    if a.tag == FLOAT:
        return sc_real(a.word) != 0
    if is_whole(a.tag) or a.tag == TEXT:
        return a.word != 0
    return 0 if a.tag == NONE else 1 if a.tag in (DATE, NAIVE, UTC, STRUCT) else -1


cdef inline int wanted_order(int op) noexcept nogil:
    if op == OP_LESS:
        return IS_LESS
    if op == OP_UNEQUAL:
        return IS_LESS | IS_GREATER | IS_UNORDERED | IS_UNLIKE
    if op == OP_AT_MOST or op == OP_AT_LEAST:
        return IS_EQUAL | (IS_LESS if op == OP_AT_MOST else IS_GREATER)
    return IS_EQUAL if op == OP_EQUAL else IS_GREATER


cdef inline int order_of_words(int64_t a, int64_t b) noexcept nogil:
    return IS_LESS * (a < b) | IS_EQUAL * (a == b) | IS_GREATER * (a > b)


cdef inline int order_of_reals(double a, double b) noexcept nogil:
    cdef int order = IS_LESS * (a < b) | IS_EQUAL * (a == b) | IS_GREATER * (a > b)
    return order | IS_UNORDERED * (order == 0)


cdef inline int order_of(Lane a, Lane b) noexcept nogil:
    """0 if only Python can tell. UTF-8 sorts as its code points do."""
    cdef int difference
    if a.tag == b.tag and a.tag in (INT, DATE, NAIVE, UTC) or is_whole(a.tag) and is_whole(b.tag):
        return order_of_words(a.word, b.word)
    if is_number(a.tag) and is_number(b.tag):
        if not ((a.tag == FLOAT or fits_float(a.word)) and (b.tag == FLOAT or fits_float(b.word))):
            return 0
        return order_of_reals(as_real(a.tag, a.word), as_real(b.tag, b.word))
    if a.tag == TEXT and b.tag == TEXT:
        difference = memcmp(a.text, b.text, min(a.word, b.word)) if a.word and b.word else 0
        return order_of_words(difference, 0) if difference else order_of_words(a.word, b.word)
    if a.tag != b.tag and (is_word(a.tag) or a.tag == TEXT) and (is_word(b.tag) or b.tag == TEXT):
        return IS_UNLIKE
    return 0


cdef inline Lane compared(int op, Lane a, Lane b) noexcept nogil:
    cdef int order = order_of(a, b)
    if order == 0:
        return lane(UNSETTLED, 0)
    if order == IS_UNLIKE and op != OP_EQUAL and op != OP_UNEQUAL:
        return FAILED_LANE
    if op == OP_LEAST or op == OP_GREATEST:
        return b if order == (IS_GREATER if op == OP_LEAST else IS_LESS) else a
    return lane(BOOL, order & wanted_order(op) != 0)


cdef Lane whole_power(int64_t base, int64_t exponent) noexcept nogil:
    cdef int64_t result = 1
    while exponent:
        if exponent & 1 and sc_multiply_overflows(result, base, &result):
            return FAILED_LANE
        exponent >>= 1
        if exponent and sc_multiply_overflows(base, base, &base):
            return FAILED_LANE
    return lane(INT, result)


cdef inline Lane on_wholes(int op, int64_t a, int64_t b, bint are_bools) noexcept nogil:
    cdef int64_t result
    if op == OP_ADD:
        return FAILED_LANE if sc_add_overflows(a, b, &result) else lane(INT, result)
    if op == OP_SUBTRACT:
        return FAILED_LANE if sc_subtract_overflows(a, b, &result) else lane(INT, result)
    if op == OP_MULTIPLY:
        return FAILED_LANE if sc_multiply_overflows(a, b, &result) else lane(INT, result)
    if op == OP_BIT_AND or op == OP_BIT_OR or op == OP_BIT_XOR:
        return lane(
            BOOL if are_bools else INT, a & b if op == OP_BIT_AND else a | b if op == OP_BIT_OR else a ^ b
        )
    if op == OP_POWER:
        return whole_power(a, b) if b >= 0 else on_reals(op, a, b)
    if op == OP_SHIFT_LEFT:
        return on_wholes(OP_MULTIPLY, a, <int64_t>1 << b, False) if 0 <= b < 63 else FAILED_LANE
    if op == OP_SHIFT_RIGHT:
        return lane(INT, a >> min(b, 63)) if b >= 0 else FAILED_LANE
    if b == 0 or b == -1 and a == INT64_MIN:
        return FAILED_LANE
    if op == OP_DIVIDE:
        return real_lane(<double>a / <double>b) if fits_float(a) and fits_float(b) else lane(UNSETTLED, 0)
    result = a % b  # C rounds toward zero, and Python down
    cdef bint is_off = result != 0 and (result < 0) != (b < 0)
    return lane(INT, result + b * is_off if op == OP_MODULO else a // b - is_off)


cdef Lane floored(int op, double a, double b) noexcept nogil:
    """Python's // and % of floats. The remainder is exact, and the quotient is made to agree with it."""
    cdef double remainder = fmod(a, b), quotient = (a - remainder) / b
    if remainder == 0:
        remainder = copysign(0, b)
    elif (b < 0) != (remainder < 0):
        remainder, quotient = remainder + b, quotient - 1
    if op == OP_MODULO:
        return real_lane(remainder)
    if quotient == 0:
        return real_lane(copysign(0, a / b))
    return real_lane(floor(quotient) + 1 if quotient - floor(quotient) > 0.5 else floor(quotient))


cdef inline Lane on_reals(int op, double a, double b) noexcept nogil:
    if op == OP_ADD or op == OP_SUBTRACT or op == OP_MULTIPLY:
        return real_lane(a + b if op == OP_ADD else a - b if op == OP_SUBTRACT else a * b)
    if op == OP_POWER:
        if isfinite(a) and isfinite(b) and (a >= 0 or b == floor(b)) and isfinite(pow(a, b)):
            return real_lane(pow(a, b))
    elif b != 0 and op == OP_DIVIDE:
        return real_lane(a / b)
    elif b != 0 and (op == OP_FLOOR_DIVIDE or op == OP_MODULO):
        return floored(op, a, b)
    return FAILED_LANE


cdef Lane on_number(int op, Lane a) noexcept nogil:
    cdef double real = as_real(a.tag, a.word)
    if op == OP_TO_FLOAT or op == OP_FABS:
        return real_lane(fabs(real) if op == OP_FABS else real)
    if op == OP_SQRT or op == OP_LOG or op == OP_EXP:
        real = sqrt(real) if op == OP_SQRT else log(real) if op == OP_LOG else exp(real)
        return real_lane(real) if isfinite(real) else lane(UNSETTLED, 0)
    if a.tag != FLOAT:
        if op == OP_NEGATE or op == OP_ABS and a.word < 0:
            return on_wholes(OP_SUBTRACT, 0, a.word, False)
        if op == OP_INVERT:
            return FAILED_LANE if a.tag == BOOL else lane(INT, ~a.word)  # Python warns of ~True
        return lane(INT, a.word)
    if op == OP_NEGATE or op == OP_PLUS or op == OP_ABS:
        return real_lane(-real if op == OP_NEGATE else real if op == OP_PLUS else fabs(real))
    if op == OP_FLOOR or op == OP_CEIL:
        return whole_lane(floor(real) if op == OP_FLOOR else ceil(real))
    return FAILED_LANE if op == OP_INVERT else whole_lane(rint(real) if op == OP_ROUND else real)


cdef inline Lane junction(int op, Lane a, Lane b) noexcept nogil:
    cdef int decisive = op == OP_EITHER
    if a.tag != NONE and truth_of(a) == decisive:
        return a
    if truth_of(a) < 0 or a.tag == NONE and truth_of(b) < 0:
        return FAILED_LANE
    return b if a.tag != NONE or b.tag != NONE and truth_of(b) == decisive else a


cdef inline Lane identical(Lane a, Lane b) noexcept nogil:
    if a.tag == OBJECT and b.tag in (DATE, NAIVE, UTC) or b.tag == OBJECT and a.tag in (DATE, NAIVE, UTC):
        return FAILED_LANE  # the word may stand for that very object
    if a.tag != b.tag:
        return lane(BOOL, False)
    if a.tag == OBJECT and a.text != <const char*><PyObject*>EMPTY_DICT:
        return lane(BOOL, a.text == b.text)
    return lane(BOOL, a.word == b.word) if a.tag == NONE or a.tag == BOOL else FAILED_LANE


cdef inline Lane reached_nothing(int op, Lane a, bint by_name) noexcept nogil:
    """For a step that reaches into something other than an object."""
    cdef bint leads_nowhere = (
        a.tag == NONE or a.tag == ABSENT or is_number(a.tag) or a.tag == TEXT and by_name
    )
    return lane(ABSENT, 0) if op == OP_PATH and leads_nowhere else FAILED_LANE


cdef Lane operate(const Instruction* step, Lane a, Lane b, Lane c, Scratch* scratch) noexcept nogil:
    """An operand that the step lacks repeats `a`."""
    cdef int op = step.op
    if op == OP_SELECT:
        return FAILED_LANE if a.tag != BOOL else b if a.word else c
    if op == OP_DEFAULT:
        return b if a.tag == ABSENT else a
    if op == OP_BOTH or op == OP_EITHER:
        return junction(op, a, b)
    if a.tag == FAILED or b.tag == FAILED or c.tag == FAILED:
        return FAILED_LANE
    if step.skips_none and (a.tag == NONE or b.tag == NONE or c.tag == NONE):
        return lane(NONE, 0)
    if op in (OP_ITEM, OP_GET, OP_ATTRIBUTE, OP_FIELD, OP_PATH):
        if a.tag == TEXT and op != OP_GET and op != OP_ATTRIBUTE and not step.by_name:
            return lane(UNSETTLED, 0)
        return lane(UNSETTLED, 0) if a.tag == OBJECT else reached_nothing(op, a, step.by_name)
    if is_comparison(op) or op == OP_LEAST or op == OP_GREATEST:
        return compared(op, a, b)
    if op in (
        OP_ADD, OP_SUBTRACT, OP_MULTIPLY, OP_DIVIDE, OP_FLOOR_DIVIDE, OP_MODULO, OP_POWER,
        OP_BIT_AND, OP_BIT_OR, OP_BIT_XOR, OP_SHIFT_LEFT, OP_SHIFT_RIGHT,
    ):
        if is_whole(a.tag) and is_whole(b.tag):
            return on_wholes(op, a.word, b.word, a.tag == BOOL and b.tag == BOOL)
        if is_number(a.tag) and is_number(b.tag):
            return on_reals(op, as_real(a.tag, a.word), as_real(b.tag, b.word))
        return joined(a, b, scratch) if op == OP_ADD and a.tag == TEXT and b.tag == TEXT else FAILED_LANE
    if op in (
        OP_NEGATE, OP_PLUS, OP_INVERT, OP_ABS, OP_TO_INT, OP_TO_FLOAT, OP_ROUND, OP_FLOOR, OP_CEIL,
        OP_FABS, OP_SQRT, OP_LOG, OP_EXP,
    ):
        if a.tag == TEXT and (op == OP_TO_INT or op == OP_TO_FLOAT):
            return parsed(op, a)
        return on_number(op, a) if is_number(a.tag) else FAILED_LANE
    if op == OP_TRUTH or op == OP_NOT:
        return lane(UNSETTLED, 0) if truth_of(a) < 0 else lane(BOOL, truth_of(a) == (op == OP_TRUTH))
    if op == OP_AFTER or op == OP_IS:
        return a if op == OP_AFTER else identical(a, b)
    if op == OP_IS_SEQUENCE:  # of structs only an Arrow row, whose length `Router` has checked, is one
        return lane(UNSETTLED, 0) if a.tag == OBJECT else lane(
            BOOL, a.tag == STRUCT and step.operands[0] == 0
        )
    if op in (OP_LEN, OP_CONTAINS, OP_STARTS_WITH, OP_ENDS_WITH, OP_LOWER, OP_UPPER, OP_STRIP, OP_SPLIT_AT):
        if a.tag == TEXT and b.tag == TEXT:
            return on_text(op, a, b, c, scratch)
        return FAILED_LANE if op == OP_SPLIT_AT else lane(UNSETTLED, 0)
    return FAILED_LANE if op == OP_FAIL else lane(UNSETTLED, 0)
