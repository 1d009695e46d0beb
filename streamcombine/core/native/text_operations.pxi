# Operations on UTF-8 text. What needs Unicode's tables, or more room than there is, is left UNSETTLED.

cdef double POWERS_OF_TEN[16]
for _power in range(16):
    POWERS_OF_TEN[<int>_power] = 10 ** <object>_power


cdef inline char* text_room(Scratch* scratch, int64_t size) noexcept nogil:
    if scratch == NULL or scratch.end - scratch.free < size:
        return NULL
    scratch.free += size
    return scratch.free - size


cdef Lane joined(Lane a, Lane b, Scratch* scratch) noexcept nogil:
    if a.word == 0 or b.word == 0:
        return b if a.word == 0 else a
    cdef char* text = text_room(scratch, a.word + b.word)
    if text == NULL:
        return lane(UNSETTLED, 0)
    memcpy(text, a.text, a.word)
    memcpy(text + a.word, b.text, b.word)
    return Lane(TEXT, a.word + b.word, text)


cdef Lane parsed(int op, Lane a) noexcept nogil:
    """Up to 15 digits are exact in a float, as is the power of ten, so their quotient is rounded once."""
    cdef bint is_negative = a.word > 0 and a.text[0] == b"-"
    cdef int64_t at, digits = 0, count = 0, point = -1
    for at in range(is_negative, a.word):
        if a.text[at] == b"." and point < 0 and op == OP_TO_FLOAT:
            point = count
        elif b"0" <= a.text[at] <= b"9" and count < 15:
            digits, count = 10 * digits + (a.text[at] - 48), count + 1
        else:
            return lane(UNSETTLED, 0)
    if count == 0:
        return FAILED_LANE
    if op == OP_TO_INT:
        return lane(INT, -digits if is_negative else digits)
    cdef double real = digits / POWERS_OF_TEN[count - point if point >= 0 else 0]
    return real_lane(-real if is_negative else real)


cdef inline bint holds_at(Lane a, int64_t at, Lane part) noexcept nogil:
    return 0 <= at <= a.word - part.word and (
        part.word == 0 or memcmp(a.text + at, part.text, part.word) == 0
    )


cdef int64_t find_text(Lane a, Lane part, int64_t start) noexcept nogil:
    """Where `part`, which is not empty, next begins; or -1."""
    cdef const char* found
    while start <= a.word - part.word:
        found = <const char*>memchr(a.text + start, part.text[0], a.word - part.word + 1 - start)
        if found == NULL:
            break
        if holds_at(a, found - a.text, part):
            return found - a.text
        start = found - a.text + 1
    return -1


cdef Lane split_at(Lane a, Lane separator, int64_t position) noexcept nogil:
    cdef int64_t start = 0, end = find_text(a, separator, 0)
    if position < 0:
        position += 1
        while end >= 0:
            position, end = position + 1, find_text(a, separator, end + separator.word)
        end = find_text(a, separator, 0)
    while position > 0 and end >= 0:
        position, start = position - 1, end + separator.word
        end = find_text(a, separator, start)
    if position != 0:
        return lane(ABSENT, 0)
    return Lane(TEXT, (a.word if end < 0 else end) - start, a.text + start)


cdef inline bint is_space(char character) noexcept nogil:
    return 9 <= character <= 13 or 28 <= character <= 32


cdef Lane stripped(Lane a) noexcept nogil:
    while a.word and is_space(a.text[0]):
        a.word, a.text = a.word - 1, a.text + 1
    while a.word and is_space(a.text[a.word - 1]):
        a.word -= 1
    return (
        a if a.word == 0 or (<uint8_t>a.text[0] | <uint8_t>a.text[a.word - 1]) < 0x80 else lane(UNSETTLED, 0)
    )


cdef Lane on_text(int op, Lane a, Lane b, Lane c, Scratch* scratch) noexcept nogil:
    cdef int64_t at, count = 0
    if op == OP_STARTS_WITH or op == OP_ENDS_WITH:
        return lane(BOOL, holds_at(a, 0 if op == OP_STARTS_WITH else a.word - b.word, b))
    if op == OP_CONTAINS:
        return lane(BOOL, b.word == 0 or find_text(a, b, 0) >= 0)
    if op == OP_SPLIT_AT:
        return split_at(a, b, c.word) if b.word and c.tag == INT else FAILED_LANE
    if op == OP_STRIP:
        return stripped(a)
    if op == OP_LEN:
        for at in range(a.word):
            count += a.text[at] & 0xC0 != 0x80
        return lane(INT, count)
    cdef char* text = text_room(scratch, a.word) if is_ascii(a.text, a.word) else NULL
    cdef char first = 65 if op == OP_LOWER else 97  # A or a
    if text == NULL:
        return lane(UNSETTLED, 0)
    for at in range(a.word):
        text[at] = a.text[at] ^ 32 * (first <= a.text[at] < first + 26)
    return Lane(TEXT, a.word, text)
