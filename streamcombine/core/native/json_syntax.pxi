# JSON in the terms of row_syntax.pxi. All of a line is checked, whether or not it is wanted.

cdef enum:
    LAST_CONTROL = 31
    MOST_DEPTH = 64
    LONGEST_NUMERAL = 100  # with two digits of exponent, no such number is too large for a float
    LONGEST_ESCAPED_NAME = 256


cdef inline const char* after_blanks(const char* text) noexcept nogil:
    while is_blank(text[0]):
        text += 1
    return text


cdef const char* after_escapes(const char* text) noexcept nogil:
    """From a backslash in a JSON string, its closing quote; or NULL."""
    cdef int code
    while text[0] == c"\\":
        if text[1] == c"u":
            code = four_hex_digits(text + 2)
            if code >> 10 == 0xD800 >> 10:  # half of a pair, which the other half must follow
                text += 6
                if text[0] != c"\\" or text[1] != c"u" or four_hex_digits(text + 2) >> 10 != 0xDC00 >> 10:
                    return NULL
            elif code < 0 or code >> 10 == 0xDC00 >> 10:
                return NULL
            text += 4
        elif text[1] not in b'"\\/bfnrt':
            return NULL
        text = sc_next_stop(text + 2, LAST_CONTROL)
    return text if text[0] == c'"' else NULL


cdef inline const char* string_end(const char* text, int* kind) noexcept nogil:
    """From after the opening quote of a JSON string, its closing quote; or NULL."""
    text, kind[0] = sc_next_stop(text, LAST_CONTROL), EXACT
    if text[0] == c'"':
        return text
    kind[0] = ESCAPED
    return after_escapes(text)


cdef inline const char* after_json_number(const char* start) noexcept nogil:
    cdef const char* first = start + (start[0] == c"-")
    cdef const char* text = after_digits(first)
    if text == first or first[0] == c"0" and text > first + 1:
        return NULL
    if text[0] == c".":
        first = text + 1
        text = after_digits(first)
    if sc_unlikely(text[0] | 32 == c"e") and text > first:
        first = text + 1 + (text[1] == c"-" or text[1] == c"+")
        text = after_digits(first)
        if text > first + 2:
            return NULL
    return text if first < text <= start + LONGEST_NUMERAL else NULL


cdef inline int child_named(
    const Branch* branches, int parent, const char* name, Py_ssize_t size
) noexcept nogil:
    cdef int child = branches[parent].first_child
    cdef const Word* known
    cdef Cell mask = SHORT_MASKS[min(size, 15)]
    while child:
        known = &branches[child].name
        if known.size == size and known.text and not (sc_load64(name) ^ sc_load64(known.text)) & mask.low:
            if size <= 8 or memcmp(name, known.text, size) == 0:
                break
        child = branches[child].next_sibling
    return child


cdef int child_with_escapes(const Branch* branches, int parent, Cursor name) noexcept nogil:
    """The child that has this escaped name: 0 if there is none, or -1 if the name is too long to tell."""
    cdef char plain[LONGEST_ESCAPED_NAME + 8]
    if name.end - name.at > LONGEST_ESCAPED_NAME:
        return -1
    cdef char* end = unescaped(name, plain)
    memset(end, 0, 8)
    return child_named(branches, parent, plain, end - plain)


cdef inline const char* after_value(
    const Branch* branches, RowRun* run, const char* text, int branch, int depth
) noexcept nogil:
    """The end of a JSON value, or NULL. With a `branch` other than 0, its spot is noted."""
    cdef const char* start = text
    cdef const char* end
    cdef uint64_t* noted = run.spots + branch * RUN_ROWS + run.count
    cdef int kind = NUMERAL
    if text[0] == c'"':
        start += 1
        end = string_end(start, &kind)
        text = end + 1 if end else NULL
    elif text[0] <= c"9":
        text = end = after_json_number(text)
    elif text[0] == c"{":
        kind = AN_EMPTY_OBJECT if after_blanks(text + 1)[0] == c"}" else AN_OBJECT
        text = end = after_object(branches, run, text, branch if branch else -1, depth + 1)
    elif text[0] == c"[":
        kind = AN_ARRAY
        text = end = after_array(branches, run, text, branch, depth + 1)
    elif memcmp(text, b"false", 5) == 0:
        kind, end, text = FALSE_WORD, text, text + 5
    elif memcmp(text, b"true", 4) == 0 or memcmp(text, b"null", 4) == 0:
        kind, end, text = TRUE_WORD if text[0] == c"t" else NULL_WORD, text, text + 4
    else:
        return NULL
    if branch and text:
        if noted[0] != NO_SPOT:  # the object has this name twice
            return NULL
        noted[0] = spot(start - run.text, end - run.text, kind)
    return text


cdef const char* after_object(
    const Branch* branches, RowRun* run, const char* text, int parent, int depth
) noexcept nogil:
    """`parent` is -1 if nothing in it is wanted."""
    cdef const char* end
    cdef int kind, child = 0
    text = after_blanks(text + 1)
    if text[0] == c"}":
        return text + 1
    while text[0] == c'"' and depth < MOST_DEPTH:
        end = string_end(text + 1, &kind)
        if end == NULL:
            break
        if parent >= 0 and kind == EXACT:
            child = child_named(branches, parent, text + 1, end - text - 1)
        elif parent >= 0:
            child = child_with_escapes(branches, parent, Cursor(text + 1, end))
        text = end + 1 if end[1] == c":" else after_blanks(end + 1)
        if text[0] != c":" or child < 0:
            break
        text = after_value(branches, run, after_blanks(text + 1), child, depth)
        if text == NULL:
            break
        if text[0] != c",":
            text = after_blanks(text)
            if text[0] != c",":
                return text + 1 if text[0] == c"}" else NULL
        text = after_blanks(text + 1)
    return NULL


cdef const char* after_array(
    const Branch* branches, RowRun* run, const char* text, int parent, int depth
) noexcept nogil:
    cdef Py_ssize_t index = 0
    cdef int child
    text = after_blanks(text + 1)
    if text[0] == c"]":
        return text + 1
    while depth < MOST_DEPTH:
        child = branches[parent].first_child if parent else 0
        while child and (branches[child].name.text or branches[child].name.size != index):
            child = branches[child].next_sibling
        text = after_value(branches, run, text, child, depth)
        if text == NULL:
            break
        text = after_blanks(text)
        if text[0] != c",":
            return text + 1 if text[0] == c"]" else NULL
        text, index = after_blanks(text + 1), index + 1
    return NULL


cdef const char* after_json_line(const Layout* layout, RowRun* run, const char* text) noexcept nogil:
    text = after_blanks(text)
    text = after_object(layout.branches, run, text, 0, 0) if text[0] == c"{" else NULL
    return after_blanks(text) if text else NULL


def array_as_lines(text):
    cdef HeldText held = HeldText(text)
    cdef const char* given = held.text
    cdef Py_ssize_t size = held.size, at = 0, depth = 0
    cdef bytes lines = PyBytes_FromStringAndSize(NULL, size)
    cdef uint8_t* out = <uint8_t*>PyBytes_AS_STRING(lines)
    cdef bint is_quoted = False, is_escaped = False
    cdef uint8_t byte
    with nogil:
        depth = size > 0 and given[0] == c","
        for at in range(size):
            byte = out[at] = given[at]
            if is_quoted:
                is_quoted, is_escaped = is_escaped or byte != c'"', not is_escaped and byte == c"\\"
                if is_line_end(byte):
                    out[at] = 1
            elif byte == c'"':
                is_quoted = True
            elif is_line_end(byte):
                out[at] = c" "
            elif byte == c"," and depth == 1 or byte == c"[" and depth == 0:
                out[at], depth = c"\n", 1
            elif byte == c"]" and depth == 1:
                out[at], depth = c"\r", 0
            elif depth:
                depth += (byte | 32 == c"{") - (byte | 32 == c"}" and depth > 1)
    return lines
