# The usual operations on whole vectors, in loops that the C compiler can vectorize.

cdef const int64_t* as_reals(const Vector* vector, int64_t* spare, Py_ssize_t count) noexcept nogil:
    """The words of the numbers as floats; NULL if one would be rounded."""
    cdef const int64_t* words = vector.words
    cdef uint64_t large = 0
    cdef double offset = 3LL << 51  # a float of this size has an integer below 2**51 as its last bits
    cdef Py_ssize_t at
    if vector.tag == FLOAT:
        return words
    for at in range(count):  # unlike a cast, this is vectorized
        large |= (<uint64_t>words[at] + (1ULL << 51)) >> 52
        spare[at] = sc_word(sc_real(<int64_t>(<uint64_t>words[at] + <uint64_t>sc_word(offset))) - offset)
    for at in range(count if large else 0):
        if not fits_float(words[at]):
            return NULL
        spare[at] = sc_word(<double>words[at])
    return spare


cdef bint on_word_vectors(
    int op, const int64_t* a, const int64_t* b, int64_t* out, Py_ssize_t count
) noexcept nogil:
    cdef bint overflows = False
    cdef Py_ssize_t at
    if op == OP_ADD:
        for at in range(count):
            overflows |= sc_add_overflows(a[at], b[at], out + at)
    elif op == OP_SUBTRACT:
        for at in range(count):
            overflows |= sc_subtract_overflows(a[at], b[at], out + at)
    else:
        for at in range(count):
            overflows |= sc_multiply_overflows(a[at], b[at], out + at)
    return not overflows


cdef bint on_real_vectors(
    int op, const int64_t* a, const int64_t* b, int64_t* out, Py_ssize_t count
) noexcept nogil:
    cdef bint divides_by_zero = False
    cdef Py_ssize_t at
    if op == OP_ADD:
        for at in range(count):
            out[at] = sc_word(sc_real(a[at]) + sc_real(b[at]))
    elif op == OP_SUBTRACT:
        for at in range(count):
            out[at] = sc_word(sc_real(a[at]) - sc_real(b[at]))
    elif op == OP_MULTIPLY:
        for at in range(count):
            out[at] = sc_word(sc_real(a[at]) * sc_real(b[at]))
    else:
        for at in range(count):
            divides_by_zero |= sc_real(b[at]) == 0
            out[at] = sc_word(sc_real(a[at]) / sc_real(b[at]))
    return not divides_by_zero


cdef void compare_vectors "sc_compare_vectors"(
    int op, bint are_reals, const int64_t* a, const int64_t* b, int64_t* out, Py_ssize_t count
) noexcept nogil:
    cdef int wanted = wanted_order(op)
    cdef Py_ssize_t at
    if op == OP_GREATER or op == OP_LESS:
        a, b = (b, a) if op == OP_GREATER else (a, b)
        for at in range(count if are_reals else 0):
            out[at] = sc_real(a[at]) < sc_real(b[at])
        for at in range(0 if are_reals else count):
            out[at] = a[at] < b[at]
        return
    for at in range(count if are_reals else 0):
        out[at] = order_of_reals(sc_real(a[at]), sc_real(b[at])) & wanted != 0
    for at in range(0 if are_reals else count):
        out[at] = order_of_words(a[at], b[at]) & wanted != 0


cdef bint on_uniform_numbers(
    int op, const Vector* a, const Vector* b, Vector* out, int64_t* spare, Py_ssize_t count
) noexcept nogil:
    """The usual operations on vectors that are all integers or all floats. False if it does not apply."""
    cdef bint compares = is_comparison(op)
    cdef bint are_reals = a.tag == FLOAT or b.tag == FLOAT or op == OP_DIVIDE
    if not (compares or op in (OP_ADD, OP_SUBTRACT, OP_MULTIPLY, OP_DIVIDE)):
        return False
    cdef const int64_t* left = as_reals(a, spare, count) if are_reals else a.words
    cdef const int64_t* right = as_reals(b, spare + count, count) if are_reals else b.words
    if left == NULL or right == NULL:
        return False
    set_tag(out, BOOL if compares else FLOAT if are_reals else INT, count)
    if compares:
        compare_vectors(op, are_reals, left, right, out.words, count)
        return True
    if are_reals:
        return on_real_vectors(op, left, right, out.words, count)
    return on_word_vectors(op, left, right, out.words, count)


cdef void blend(
    const int64_t* chosen, const int64_t* yes, const int64_t* no, int64_t* out, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(count):
        out[at] = no[at] ^ (no[at] ^ yes[at]) & -chosen[at]


cdef void select_vectors(
    const Vector* test, const Vector* a, const Vector* b, Vector* out, Py_ssize_t count
) noexcept nogil:
    """With no branch for each lane, since a test's outcomes are often as good as random."""
    cdef const int64_t* chosen = test.words
    cdef const uint8_t* yes = a.tags
    cdef const uint8_t* no = b.tags
    cdef uint8_t* tags = out.tags
    cdef Py_ssize_t at
    blend(chosen, a.words, b.words, out.words, count)
    if a.tag == b.tag and is_word(a.tag):
        set_tag(out, a.tag, count)
        return
    for at in range(count):
        tags[at] = no[at] ^ (no[at] ^ yes[at]) & -<uint8_t>chosen[at]
    find_tag(out, count)
    for at in range(0 if is_word(out.tag) else count):
        out.texts[at] = (a.texts if chosen[at] else b.texts)[at]


cdef void compare_with_text(const Vector* texts, Lane wanted, Vector* out, Py_ssize_t count) noexcept nogil:
    """Whether each lane, a text or None, equals `wanted`, which has fewer than 16 bytes."""
    cdef Vector given = texts[0]
    cdef int64_t* words = out.words
    cdef Cell cell, wanted_cell
    cdef Py_ssize_t at
    set_short(&wanted_cell, wanted.text, wanted.word, 0)
    for at in range(count):
        if is_short_text(&given, at):
            cell = short_text_cell(&given, at)
            words[at] = (cell.low ^ wanted_cell.low | cell.high ^ wanted_cell.high) == 0
        else:
            words[at] = given.tags[at] == TEXT and given.words[at] == wanted.word and holds_at(
                lane_at(&given, at), 0, wanted
            )


cdef bint on_nullable(
    int op, const Vector* a, const Vector* b, bint is_b_fixed, Vector* out, Py_ssize_t count
) noexcept nogil:
    """The usual tests of a column that may hold Nones, for a step that takes None as a value."""
    if op not in (OP_IS, OP_TRUTH, OP_NOT, OP_EQUAL, OP_UNEQUAL):
        return False
    cdef int tag = only_tag(a, count) if a.tag == MIXED else a.tag
    cdef const uint8_t* tags = a.tags
    cdef const int64_t* given = a.words
    cdef int64_t* words = out.words
    cdef uint64_t mask = ~(<uint64_t>(tag == FLOAT) << 63)  # -0.0 is false
    cdef Py_ssize_t at
    if op == OP_IS and b.tag == NONE and is_item(tag):
        for at in range(count):
            words[at] = tags[at] == NONE
    elif op in (OP_TRUTH, OP_NOT) and (is_number(tag) or tag == TEXT):
        for at in range(count):
            words[at] = given[at] & mask != 0
    elif op in (OP_EQUAL, OP_UNEQUAL) and is_b_fixed and tag == b.tag == TEXT and b.words[0] < 16:
        compare_with_text(a, lane_at(b, 0), out, count)
    else:
        return False
    for at in range(count if op in (OP_NOT, OP_UNEQUAL) else 0):
        words[at] ^= 1
    set_tag(out, BOOL, count)
    return True


cdef bint on_uniform(
    int op, const Vector* a, const Vector* b, const Vector* c, Vector* out, int64_t* spare, Py_ssize_t count
) noexcept nogil:
    """A step for all lanes in one tight loop, or by sharing an operand's memory. False if neither applies."""
    cdef Py_ssize_t at
    if (
        op == OP_AFTER and not may_hold(b, FAILED, count)
        or op == OP_DEFAULT and not may_hold(a, ABSENT, count)
    ):
        out[0] = a[0]
    elif op == OP_DEFAULT and a.tag == ABSENT:
        out[0] = b[0]
    elif op == OP_TRUTH and a.tag == BOOL:
        out[0] = a[0]
    elif op == OP_SELECT and a.tag == BOOL:
        select_vectors(a, b, c, out, count)
    elif a.tag == BOOL and b.tag == BOOL and op in (OP_BOTH, OP_BIT_AND, OP_EITHER, OP_BIT_OR):
        if op == OP_BOTH or op == OP_BIT_AND:
            blend(a.words, b.words, a.words, out.words, count)
        else:
            blend(a.words, a.words, b.words, out.words, count)
        set_tag(out, BOOL, count)
    elif a.tag == TEXT and b.tag == TEXT and (op == OP_EQUAL or op == OP_UNEQUAL):
        for at in range(count):
            out.words[at] = (op == OP_UNEQUAL) ^ (
                a.words[at] == b.words[at] and holds_at(lane_at(a, at), 0, lane_at(b, at))
            )
        set_tag(out, BOOL, count)
    else:
        return is_number(a.tag) and is_number(b.tag) and on_uniform_numbers(op, a, b, out, spare, count)
    return True
